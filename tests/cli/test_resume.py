import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from tensorboardX.proto.event_pb2 import Event, SessionLog

import combatrl
from combatrl.algorithms import BatchedPPO
from combatrl.experiments.experiment import CheckpointSettings
from combatrl.experiments.trial_directory import TrialDirectory
from combatrl.storage.checksums import write_manifest

STEPS = "num_env_steps_sampled_lifetime"
SMALL = {"num_envs_per_env_runner": 64, "train_batch_size_per_learner": 2048, "minibatch_size": 512}


def kill_when(argv, should_kill):
    """Ends the command and its Ray as a power cut would."""
    with subprocess.Popen(
        [sys.executable, "-m", "combatrl", *argv], start_new_session=True
    ) as process:
        while not should_kill():
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)


def read_rows(trial):
    path = Path(trial, "result.json")
    return path.read_text().splitlines() if path.exists() else []


def read_purge_steps(trial):
    """TensorBoard drops the earlier events from the step of each session's start on."""
    steps = []
    for path in sorted(Path(trial).glob("events.out.tfevents.*")):
        with path.open("rb") as file:
            while header := file.read(12):
                event = Event.FromString(file.read(int.from_bytes(header[:8], "little")))
                steps += [event.step] * (event.session_log.status == SessionLog.START)
                file.read(4)
    return steps


def read_column(trial, key):
    from_json = [json.loads(row)[key] for row in read_rows(trial)]
    with Path(trial, "progress.csv").open() as file:
        assert [float(row[key]) for row in csv.DictReader(file)] == from_json
    return from_json


def test_a_killed_run_resumes_from_its_checkpoint_and_can_be_extended(run):
    config = SMALL | {
        "lr": [[0, 1e-3], [1e6, 0]],
        "self_play": {"bots": ["kiter"], "snapshot_every": 8192},
    }
    experiment = {
        **{"run": "BatchedPPO", "env": "combatrl/CombatTeams-v0", "seats": {"*": "learner:main"}},
        **{"stop": {"training_iteration": 1000}, "config": config},
        "checkpoint_config": {"checkpoint_frequency": 10, "num_to_keep": 1},
    }
    Path("f.yaml").write_text(yaml.dump({"x": experiment}))
    trial = TrialDirectory(Path("run/trial_0"))
    kill_when(
        ["train", "f.yaml", "--out", "run"], lambda: len(read_rows(trial.path)) in range(13, 1000)
    )
    saved, before = trial.read_latest_checkpoint(), read_rows(trial.path)
    done = saved.metrics["training_iteration"]
    assert done > len(before) - 11
    assert combatrl.load_policy("run").metadata.env_steps == 2048 * done
    # As if the kill had come in the middle of saving.
    (trial.path / "checkpoint_000099").mkdir()

    def read_counters(checkpoint):
        algorithm = BatchedPPO.from_checkpoint(str(checkpoint.resolve()))
        (adam, *_) = algorithm.learner_group._learner.get_optimizer("main").state.values()
        scaler = algorithm.get_module("main").actor.scaler
        return int(adam["step"]), int(scaler.count), len(algorithm.league.get_state()["snapshots"])

    steps, scaled, snapshots = read_counters(saved.path)
    assert (
        "not 0.5"
        in run("train", "f.yaml", "--resume", "--out", "run", "--set", "config.gamma=0.5").err
    )
    for argv, last in ((["f.yaml"], done + 5), ([], done + 8)):
        stop = json.dumps({"training_iteration": last})
        result = run("train", *argv, "--resume", "--out", "run", "--stop", stop, "--json").json
        assert result["env_steps"] == combatrl.load_policy("run").metadata.env_steps == 2048 * last
    assert read_column(trial.path, STEPS) == [2048 * n for n in range(1, done + 9)]
    assert read_rows(trial.path)[:done] == before[:done]
    rate = result["metrics"]["learners/main/default_optimizer_learning_rate"]
    assert rate == pytest.approx(1e-3 * (1 - 2048 * (done + 7) / 1e6))
    (final,) = trial.path.glob("checkpoint_*")
    assert read_counters(final) == (
        pytest.approx(steps * (done + 8) / done, rel=0.1),
        scaled + 8 * 1024,
        snapshots + 2,
    )

    assert read_purge_steps(trial.path) == [1, done + 1, done + 6]

    finished = read_rows(trial.path)
    assert run("train", "--resume", "--out", "run", "--json").json["iterations"] == done + 8
    assert read_rows(trial.path) == finished


def test_a_killed_sweep_skips_what_it_finished(run):
    sweep = {"space": {"gamma": [0.5, 0.6, 0.7]}, "seeds": 2, "episodes": 50, "finalists": 0}
    config = SMALL | {"env_config": {"objective": "SHHandshakeConstraint"}}
    experiment = {"run": "BatchedPPO", "env": "combatrl/StagHunt-v0", "stop": {STEPS: 32768}}
    Path("f.yaml").write_text(yaml.dump({"x": experiment | {"config": config, "sweep": sweep}}))
    trials = [Path(f"s/trial_{number}") for number in range(3)]
    argv = ["sweep", "f.yaml", "--out", "s", "--ray-num-cpus", "1"]
    kill_when(argv, lambda: sum(len(read_rows(trial)) for trial in trials) >= 6)
    before = [read_rows(trial)[: len(TrialDirectory(trial).read_metrics())] for trial in trials]
    assert max(map(len, before)) == 4 > min(map(len, before))

    assert "may grow" in run("sweep", "--resume", "--out", "s", "--set", f"stop.{STEPS}=8").err
    result = run("sweep", "--resume", "--out", "s", "--ray-num-cpus", 1, "--json").json
    assert [row["status"] for row in result["candidates"]] == ["finished"] * 3
    for trial, earlier in zip(trials, before, strict=True):
        assert read_column(trial, STEPS) == [8192, 16384, 24576, 32768]
        assert read_rows(trial)[: len(earlier)] == earlier


def test_the_best_checkpoints_are_kept_with_the_latest():
    trial = TrialDirectory(Path())
    for log in ("result.json", "progress.csv"):
        Path(log).touch()
    for number, score in enumerate([5, float("nan"), 9, 7, 1]):
        Path(f"checkpoint_{number}").mkdir()
        write_manifest(Path(f"checkpoint_{number}"))
        trial.commit(Path(f"checkpoint_{number}"), {"score": score}, False)
    trial.prune(CheckpointSettings(num_to_keep=2, checkpoint_score_attribute="score"))
    assert [saved.number for saved in trial.read_checkpoints()] == [2, 3, 4]
    trial.prune(CheckpointSettings())
    assert [saved.number for saved in trial.read_checkpoints()] == [3, 4]
