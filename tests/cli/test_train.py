import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import combatrl
from combatrl.experiments.trial_directory import TrialDirectory

EXPERIMENT_FILE = "algorithms/ppo_combat.yaml"
TRAIN_COMMAND = [sys.executable, "-m", "combatrl", "train"]


def run_train_process(*arguments):
    completed = subprocess.run(
        [*TRAIN_COMMAND, *arguments, "--json"], capture_output=True, text=True, timeout=300
    )
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout), completed.stderr


def test_a_run_directory_reproduces_the_run():
    directory = Path("my runs [1]/é #1 %41")
    budget = "stop.num_env_steps_sampled_lifetime=2.5e5"
    result, stderr = run_train_process(
        EXPERIMENT_FILE, "--seed", "3", "--out", str(directory), "--set", budget
    )
    assert (result["env_steps"], result["seed"], result["run_dir"]) == (262144, 3, str(directory))
    assert len(stderr.splitlines()) < 10, stderr
    assert "left" in stderr

    metadata = json.loads((directory / "run.json").read_text())
    assert (metadata["seed"], metadata["versions"]["ray"][:4]) == (3, "2.61")
    rows = [
        json.loads(line) for line in (directory / "trial_0/result.json").read_text().splitlines()
    ]
    assert [row["training_iteration"] for row in rows] == [1, 2]
    assert any(directory.glob("trial_0/events.out.tfevents.*"))
    assert any(directory.glob("trial_0/checkpoint_*/rllib_checkpoint.json"))
    assert combatrl.load_policy(directory).metadata.env_steps == 262144

    run_train_process(str(directory / "experiment.yaml"), "--out", "again")
    weights = "policies/default_policy/weights.safetensors"
    assert Path("again", weights).read_bytes() == (directory / weights).read_bytes()


def test_ctrl_c_keeps_the_policy():
    arguments = [*TRAIN_COMMAND, EXPERIMENT_FILE, "--out", "run"]
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stderr if "left" in line)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert 0 < combatrl.load_policy("run").metadata.env_steps < 5e6


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("config.gama=0.9", "config: unknown key 'gama'. Did you mean 'gamma'?"),
        ("config.vf_clip_param=10", "config: 'vf_clip_param' is not supported. Remove it."),
        ("config.n_steps=128", "with 'train_batch_size_per_learner': n_steps * n_envs."),
        (
            "config={ent_coef: 0, learning_rate: 0.1}",
            "'ent_coef' with 'entropy_coeff'.\n  replace 'learning_rate' with 'lr'.",
        ),
        ("config.num_epochs=1e12", "config.num_epochs"),
        (
            "config={model_config: {fcnet_hiddens: [4096]}, minibatch_size: 262144, "
            "train_batch_size_per_learner: 262144}",
            "minibatch_size: its activations would take 17.2 GB",
        ),
        ("config.lr=.nan", "config.lr"),
        ("config.model_config.fcnet_hidens=[8]", "Did you mean 'fcnet_hiddens'?"),
        (
            "config.env_config.reward_config.win_bonsu=1",
            "config: env_config: reward_config: unknown",
        ),
        ("config.env_config.teammate_policy_id=protecter", "Did you mean 'protector'?"),
        ("config.evaluation_duration=5", "until evaluation_interval is set"),
        ("stop.env_runners/winrate=0.9", "Did you mean 'env_runners/win_rate'?"),
        ("stop.env_runners/win_rate=90", "never exceeds 1"),
        ("run=BatchedPP", "Did you mean 'BatchedPPO'?"),
        ("env=combatrl/Combat", "Did you mean 'combatrl/Combat-v0'?"),
        ("env=envs/shop.py", "'envs/shop.py' is a file name. Name the env as module.Class"),
        ("env=fractions:Fraction", "To name the class or function, write fractions.Fraction."),
    ],
)
def test_an_invalid_experiment_is_rejected_before_ray_starts(run, monkeypatch, override, message):
    monkeypatch.setattr("combatrl.ray_support.start.start_ray", pytest.fail)
    completed = run("train", EXPERIMENT_FILE, "--set", override)
    assert completed.code == 2
    assert "ppo_combat.yaml: " in completed.err
    assert message in completed.err
    assert not any(Path().iterdir())


def test_a_run_never_overwrites(run):
    Path("taken").mkdir()
    Path("taken/notes.txt").write_text("mine")
    assert "already exists" in run("train", EXPERIMENT_FILE, "--out", "taken").err


def test_a_trial_that_exceeds_the_resources_is_rejected(run):
    completed = run(
        "train", EXPERIMENT_FILE, "--set", "config.num_env_runners=8", "--ray-num-cpus", 4
    )
    assert (completed.code, "Lower num_env_runners" in completed.err) == (2, True)


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(run):
    # One step of the optimiser for each batch, and the third is huge.
    config = {"lr": [[0, 1e-3], [512, 1e-3], [513, 1e30]], "num_epochs": 1}
    config |= {"train_batch_size_per_learner": 512, "minibatch_size": 512}
    flags = ["--algo", "BatchedPPO", "--env", "combatrl/Combat-v0", "--config", json.dumps(config)]
    flags += ["--stop", '{"training_iteration": 5}', "--checkpoint-freq", 1]
    completed = run("train", *flags, "--keep-checkpoints-num", 1, "--out", "run")
    assert (completed.code, "NaN or infinite" in completed.err, "Traceback" in completed.err) == (
        1,
        True,
        False,
    )
    checkpoint = completed.err.partition("The last good checkpoint is ")[2].strip()
    assert combatrl.load_policy(checkpoint).metadata.env_steps == 1024


def test_a_full_disk_leaves_only_committed_checkpoints(run, monkeypatch):
    original_commit = TrialDirectory.commit

    def commit_only_first(self, checkpoint, *arguments):
        if self.read_latest_checkpoint():
            raise OSError(errno.ENOSPC, "No space left on device")
        original_commit(self, checkpoint, *arguments)

    monkeypatch.setattr(TrialDirectory, "commit", commit_only_first)
    completed = run("train", "algorithms/stag_hunt.yaml", "--checkpoint-freq", 1, "--out", "run")
    assert (completed.code, "No space left" in completed.err, "Traceback" in completed.err) == (
        1,
        True,
        False,
    )
    assert [path.name for path in Path("run").glob("*/checkpoint_*")] == ["checkpoint_000000"]
