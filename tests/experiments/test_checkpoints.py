"""Restoring, falling back and pruning, on checkpoints that are written in this process."""

import base64
import io
import json
import os
import pickle
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import yaml

from combatrl import InputError, load_policy, register
from combatrl.algorithms import BatchedPPO
from combatrl.algorithms.checkpoints.state import (
    get_connector_states,
    read_state,
    restore_algorithm,
    save_algorithm,
)
from combatrl.experiments.experiment import CheckpointSettings
from combatrl.experiments.files import parse_experiment
from combatrl.experiments.trial_directory import TrialDirectory
from combatrl.policies.publishing import publish_policies
from combatrl.validation.paths import SHIPPED_DIRECTORY

TINY = {"train_batch_size_per_learner": 32, "model_config": {"fcnet_hiddens": [8]}}
EXPERIMENT = {
    "run": "BatchedPPO",
    "env": "combatrl/StagHunt-v0",
    "seats": {"*": "learner:main"},
    "stop": {"training_iteration": 3},
    "config": TINY | {"num_envs_per_env_runner": 4, "minibatch_size": 32},
}
LEARNER_STATE = "learner_group/learner/state.pkl"


class Payload:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("code_ran"),)


def build_algorithm(content):
    register()
    experiment = parse_experiment(content, ())
    return experiment.get_trainable()(experiment.get_tune_config())


def build_builtin(run, **config):
    config = TINY | {"num_env_runners": 0, "min_time_s_per_iteration": 0} | config
    return build_algorithm({"run": run, "env": "Pendulum-v1", "config": config})


def save_builtin(algorithm):
    save_algorithm(algorithm, path := Path("c").absolute())
    return path


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """Three iterations of 32 steps, each with a checkpoint."""
    directory = tmp_path_factory.mktemp("checkpoints") / "run"
    trial, algorithm = TrialDirectory(directory / "trial_0"), build_algorithm(EXPERIMENT)
    trial.path.mkdir(parents=True)
    (directory / "run.json").write_text('{"format_version": 1}')
    stored = {"x": parse_experiment(EXPERIMENT, ()).to_dict()}
    (directory / "experiment.yaml").write_text(yaml.dump(stored))
    for index in range(3):
        metrics = {key: algorithm.train()[key] for key in ["training_iteration"]}
        metrics |= {
            "match_metrics_settled": False,
            "num_env_steps_sampled_lifetime": 32 * (index + 1),
        }
        for log, row in (("result.json", json.dumps(metrics)), ("progress.csv", index)):
            with (trial.path / log).open("a") as file:
                print(row, file=file)
        checkpoint = Path(algorithm.save_to_path(trial.path / f"checkpoint_{index:06}"))
        trial.commit(checkpoint, metrics, False)
    publish_policies(checkpoint, directory)
    return directory


@pytest.fixture
def trial(finished_run):
    shutil.copytree(finished_run, "run")
    return TrialDirectory(Path("run/trial_0"))


def list_files(directory):
    return {str(path): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_a_runs_policy_is_its_latest_checkpoints(trial):
    assert load_policy("run").directory == Path("run/policies/main")
    # As after a kill between the commit of a checkpoint and the copy of its policies.
    publish_policies(trial.path / "checkpoint_000000", Path("run"))
    assert load_policy("run/policies/main").metadata.env_steps == 32
    assert load_policy("run").metadata.env_steps == 96


def test_zeroed_weights_are_refused(trial):
    weights = Path("run/policies/main/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-40] + bytes(40))
    with pytest.raises(InputError, match=r"weights\.safetensors: damaged"):
        load_policy("run")


def test_pruning_and_publishing_keep_the_users_files(trial):
    shutil.copytree(trial.path / "checkpoint_000000", trial.path / "checkpoint_best")
    shutil.copytree(trial.path / "checkpoint_000000/policies/main", "run/policies/mine")
    (trial.path / "checkpoint_000007").mkdir()
    notes = [trial.path / "checkpoint_000000.tgz", Path("run/policies/main/notes.txt")]
    notes += [trial.path / f"checkpoint_00000{index}/notes.txt" for index in (0, 7)]
    for path in notes:
        path.write_text("mine")
    expected = list_files(trial.path / "checkpoint_best") | list_files("run/policies/mine")
    trial.rewind()
    trial.prune(CheckpointSettings(num_to_keep=1))
    publish_policies(trial.read_latest_checkpoint().path, Path("run"))
    assert list_files("run").items() >= (expected | dict.fromkeys(map(str, notes), b"mine")).items()
    assert os.listdir(trial.path / "checkpoint_000000") == ["notes.txt"]
    assert not (trial.path / "checkpoint_000001").exists()
    assert load_policy("run").metadata.env_steps == 96


def test_publishing_completes_the_interrupted_removal_of_a_snapshot():
    Path("run/snapshots/step_1").mkdir(parents=True)
    Path("run/snapshots/step_1/weights.safetensors").touch()
    Path("run/snapshots/league.json").write_text('[{"name": "step_1"}]')
    publish_policies(Path("checkpoint"), Path("run"))
    assert os.listdir("run/snapshots") == ["league.json"]


@pytest.mark.parametrize("name", [LEARNER_STATE, "sealed.json", "policies/main/critic.safetensors"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 20)])
def test_a_resume_falls_back_past_a_damaged_checkpoint(trial, run, name, damage):
    damage(trial.path / "checkpoint_000002" / name)
    before = list_files("run")
    done = run("train", "--resume", "--out", "run", "--dry-run")
    assert f"checkpoint_000002/{name}" in done.err
    assert "Using run/trial_0/checkpoint_000001" in done.err
    assert list_files("run") == before
    trial.recover(trial.plan_recovery(trust=False))
    assert [row["training_iteration"] for row in trial.read_metrics()] == [1, 2]
    assert (trial.path / "progress.csv").read_text() == "0\n1\n"
    assert (trial.path / "damaged_checkpoint_000002/algorithm_state.pkl").exists()


@pytest.mark.parametrize("pattern", ["checkpoint_*", "checkpoint_*/learner_group"])
def test_a_resume_with_no_usable_checkpoint_is_an_error(trial, run, pattern):
    for path in trial.path.glob(pattern):
        shutil.rmtree(path)
    before = list_files("run")
    done = run("train", "--resume", "--out", "run")
    assert done.code == 2
    assert pattern.replace("*", "000002") in done.err
    assert list_files("run") == before


@pytest.mark.parametrize("evidence", ["policies", "latest_checkpoints"])
def test_a_resume_without_its_trial_directory_is_an_error(trial, run, evidence):
    shutil.rmtree(trial.path)
    Path("run", evidence).rename("removed")
    done = run("train", "--resume", "--out", "run")
    assert (done.code, "has no usable checkpoint" in done.err) == (2, True)


def test_a_numbered_copy_of_a_checkpoint_is_the_users(trial):
    copy = shutil.copytree(trial.path / "checkpoint_000000", trial.path / "checkpoint_20270107")
    expected = list_files(copy)
    trial.recover(trial.plan_recovery(trust=False))
    trial.prune(CheckpointSettings(num_to_keep=1))
    assert trial.read_latest_checkpoint().path.name == "checkpoint_000002"
    assert list_files(copy) == expected


def test_restore_of_a_builtin_algorithm_checks_the_meaning_of_the_features(run):
    content = {
        "run": "PPO",
        "env": "combatrl/Chemistry-v0",
        "config": TINY | {"minibatch_size": 32},
    }
    content["config"] |= {"num_env_runners": 0}
    checkpoint = save_builtin(build_algorithm(content))
    Path("f.yaml").write_text(yaml.dump({"x": content}))
    command = ("train", "f.yaml", "--restore", checkpoint, "--dry-run")
    assert run(*command).code == 0
    reactions = yaml.safe_load((SHIPPED_DIRECTORY / "envs/chemistry/reactions.yaml").read_text())
    empty, *others = reactions["species"].items()
    reactions["species"] = dict([empty, *reversed(others)])
    Path("reversed.yaml").write_text(yaml.dump(reactions, sort_keys=False))
    done = run(*command, "--set", "config.env_config.reactions=reversed.yaml")
    assert (done.code, "features have another meaning" in done.err) == (2, True)


def test_a_partial_row_is_dropped(trial):
    log = trial.path / "result.json"
    log.write_bytes(log.read_bytes()[:-9])
    trial.recover(trial.plan_recovery(trust=False))
    assert [json.loads(line)["training_iteration"] for line in log.open()] == [1, 2]
    assert trial.read_latest_checkpoint().log_sizes["result.json"] == log.stat().st_size


def test_a_budget_that_the_run_has_passed_is_refused(trial, run):
    before = list_files("run")
    done = run("train", "--resume", "--out", "run", "--set", "stop.training_iteration=2")
    assert (done.code, "already reached 3" in done.err) == (2, True)
    assert list_files("run") == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seats={'*': 'learner:other'}", "has no policy 'other'"),
        ("config.model_config.fcnet_activation=tanh", "fcnet_activation = 'relu', not 'tanh'"),
    ],
)
def test_restore_into_another_network_is_refused_at_once(trial, run, override, message):
    Path("f.yaml").write_text(yaml.dump({"x": EXPERIMENT}))
    done = run(
        "train", "f.yaml", "--restore", trial.read_latest_checkpoint().path, "--set", override
    )
    assert (done.code, message in done.err) == (2, True), done.err
    assert not Path("runs").exists()


def test_a_checkpoint_without_checksums_is_restored_whole_or_not_at_all(trial):
    checkpoint = trial.read_latest_checkpoint().path.resolve()
    (checkpoint / "checksums.json").unlink()
    algorithm = BatchedPPO.from_checkpoint(str(checkpoint))
    assert algorithm.env_steps == 96
    shutil.rmtree(checkpoint / "learner_group/learner/rl_module/main")
    with pytest.raises(InputError, match="has no policy 'main'"):
        algorithm.restore_from_path(checkpoint)


def encode_as_filter_state(payload):
    np.save(file := io.BytesIO(), np.array([payload]))
    return {"running_stats": [{"mean_array": base64.b64encode(zlib.compress(file.getvalue()))}]}


@pytest.mark.parametrize("wrap", [lambda payload: {"x": payload}, encode_as_filter_state])
def test_a_resume_runs_no_pickled_code(trial, run, wrap):
    checkpoint = trial.read_latest_checkpoint().path
    (checkpoint / "checksums.json").unlink()
    (checkpoint / "env_runner/state.pkl").write_bytes(pickle.dumps(wrap(Payload())))
    done = run("train", "--resume", "--out", "run")
    assert (done.code, "state.pkl could run code" in done.err) == (2, True)
    read_state(checkpoint, trust=True)
    assert not Path("code_ran").exists()


def test_sacs_temperature_is_restored():
    config = {"num_steps_sampled_before_learning_starts": 32, "alpha_lr": 0.1}
    trained = build_builtin("SAC", min_sample_timesteps_per_iteration=40, **config)
    trained.train()
    restored = build_builtin("SAC", **config)
    restore_algorithm(restored, save_builtin(trained))
    expected, actual = (
        algorithm.learner_group._learner.curr_log_alpha["default_policy"].item()
        for algorithm in (trained, restored)
    )
    assert actual == expected < -0.5


def test_ppos_kl_coefficient_and_filter_are_restored_and_a_new_lr_holds():
    config = {"observation_filter": "MeanStdFilter", "minibatch_size": 32, "num_epochs": 1}
    trained = build_builtin("PPO", lr=1e-9, **config)
    trained.train()
    checkpoint = save_builtin(trained)
    restored = build_builtin("PPO", lr=0.25, entropy_coeff=[[0, 1.0], [64, 0.0]], **config)
    restore_algorithm(restored, checkpoint)
    learner = restored.learner_group._learner
    # A divergence near 0 halves the default of 0.2.
    assert learner.curr_kl_coeffs_per_module["default_policy"].item() == pytest.approx(0.1)
    assert learner.get_optimizer().param_groups[0]["lr"] == 0.25
    assert learner.entropy_coeff_schedulers_per_module["default_policy"].get_current_value() == 0.5
    filters = get_connector_states(restored.get_state())["env_to_module_connector"]
    assert filters["MeanStdFilter"][None]["running_stats"][0]["num_pushes"] == 33

    relu = {"fcnet_hiddens": [8], "fcnet_activation": "relu"}
    with pytest.raises(InputError, match='fcnet_activation = "tanh", not "relu"'):
        restore_algorithm(build_builtin("PPO", **config, model_config=relu), checkpoint)
    with pytest.raises(InputError, match="connector 'MeanStdFilter'"):
        restore_algorithm(build_builtin("PPO", minibatch_size=32), checkpoint)
