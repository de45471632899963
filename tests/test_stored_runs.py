"""Runs and a sweep that release 0.2.0 wrote, with the probabilities that it computed."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml

import combatrl
from combatrl.algorithms import BatchedPPO
from combatrl.algorithms.checkpoints.migrations import accept_stored_keys
from combatrl.algorithms.checkpoints.state import restore_algorithm
from combatrl.algorithms.core.settings import SelfPlaySettings
from combatrl.algorithms.population.league import League
from combatrl.experiments.files import plan_trials
from combatrl.experiments.resuming import migrate_source, read_stored_source
from combatrl.tune.results import RESULT_FILE

BATCHED_RUNS = ("mlp", "lstm", "conv", "self_play")
BUILTIN_RUNS = ("dqn", "ppo", "masked_ppo")
CHECKPOINT = "trial_0/checkpoint_000000"
STEPS = "num_env_steps_sampled_lifetime"


@pytest.fixture(autouse=True)
def _extract_runs(_outside_the_checkout):
    with tarfile.open(Path(__file__).parent / "stored/runs_of_0.2.0.tar.xz") as archive:
        archive.extractall()


def assert_plays_as_stored(policy, name):
    observations = np.random.default_rng(0).random((3, 2, len(policy.metadata.feature_names)))
    memory = policy.new_memory(2)
    actual = [policy.probabilities(step, memory=memory) for step in observations]
    expected = json.loads(Path("probabilities.json").read_text())[name]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("name", BATCHED_RUNS)
def test_a_policy_plays_the_same(name):
    assert_plays_as_stored(combatrl.load_policy(name), name)


@pytest.mark.parametrize("name", BATCHED_RUNS)
def test_from_checkpoint_restores_the_policy_and_trains_on(name):
    algorithm = BatchedPPO.from_checkpoint(str(Path(name, CHECKPOINT).resolve()))
    assert_plays_as_stored(algorithm.get_trained_policy(), name)
    assert algorithm.train()[STEPS] == 768 + 256


@pytest.mark.parametrize("name", BATCHED_RUNS)
def test_a_run_resumes_although_it_lacks_newer_keys(name, run):
    assert run("train", "--resume", "--out", name, "--set", f"stop.{STEPS}=1024").code == 0
    assert combatrl.load_policy(name).metadata.env_steps == 1024


def test_a_resumed_run_refuses_a_newer_key_that_changes_training(run):
    result = run("train", "--resume", "--out", "mlp", "--set", "config.scale_rewards=true")
    assert result.code != 0
    assert "ran with config.scale_rewards = False, not True" in result.err


def test_a_run_resumes_from_a_file_that_leaves_out_a_changed_default(run):
    content = yaml.safe_load(Path("mlp/experiment.yaml").read_text())
    (experiment,) = content.values()
    assert experiment["config"].pop("num_cpus_for_main_process") == 1
    Path("file.yaml").write_text(yaml.safe_dump(content))
    arguments = "train", "file.yaml", "--resume", "--out", "mlp", "--dry-run"
    assert run(*arguments).code == 0
    assert "ran with config.seed = 0, not 7" in run(*arguments, "--seed", 7).err


def test_a_run_resumes_with_a_saved_policy_that_it_did_not_copy(run):
    shutil.copytree("self_play", "source")
    path, source = Path("self_play/experiment.yaml"), Path("source").resolve()
    content = yaml.safe_load(path.read_text())
    (experiment,) = content.values()
    experiment["config"]["self_play"]["bots"].append(f"run:{source}")
    path.write_text(yaml.safe_dump(content))
    assert run("train", "--resume", "--out", "self_play", "--set", f"stop.{STEPS}=1024").code == 0
    (copy,) = Path("self_play/dependencies").resolve().glob("source-*")
    table = json.loads(Path("self_play/snapshots/league.json").read_text())
    assert [row["name"] for row in table[:2]] == ["kiter", f"run:{copy}"]


@pytest.mark.parametrize(("original", "expected"), [("run:/old/rival", 0.9), ("run:/old/x", 0.5)])
def test_the_score_against_a_saved_policy_passes_to_its_copy(original, expected):
    league = League(SelfPlaySettings(bots=["run:/run/dependencies/rival-0123456789ab"]))
    league.set_state({"bots": [{"name": original, "score": 0.9}]}, env_steps=0)
    assert league.bots[0].score == expected


@pytest.mark.parametrize("name", BUILTIN_RUNS)
def test_a_run_of_a_builtin_algorithm_resumes(name, run):
    assert run("train", "--resume", "--out", name, "--dry-run").code == 0
    migrate_source(source := read_stored_source(Path(name), False), Path(name))
    with accept_stored_keys(Path(name)):
        (trial,) = plan_trials(source, {}).trials
    combatrl.register()
    algorithm = trial.experiment.get_trainable()(trial.experiment.get_tune_config())
    restore_algorithm(algorithm, Path(name, CHECKPOINT))
    assert algorithm.train()["training_iteration"] == 2


@pytest.mark.parametrize("name", BUILTIN_RUNS)
def test_a_checkpoint_of_a_builtin_algorithm_evaluates_the_same_outside_its_run(name, run):
    expected = run("evaluate", name, "--episodes", 2, "--json").json["mean_return"]
    Path(name, CHECKPOINT).rename("alone")
    assert "--trust" in run("evaluate", "alone", "--episodes", 2).err
    result = run("evaluate", "alone", "--episodes", 2, "--trust", "--json").json
    assert result["mean_return"] == expected


@pytest.mark.parametrize("name", ["dqn", "masked_ppo"])
def test_a_run_of_a_builtin_algorithm_is_exported(name):
    policy_name, path = combatrl.export_policies(name)["files"].popitem()
    policy, rng = combatrl.load_policy(name, policy_name), np.random.default_rng(0)
    shape = (64, len(policy.metadata.feature_names))
    inputs = {"observations": rng.random(shape, np.float32), "masks": np.ones((64, 10), np.float32)}
    (actions,) = onnxruntime.InferenceSession(path).run(["actions"], inputs)
    assert actions.tolist() == policy.act(*inputs.values()).tolist()


@pytest.mark.usefixtures("sequential_trials")
def test_a_sweep_is_extended(run):
    result = run("sweep", "--resume", "--out", "sweep", "--set", f"stop.{STEPS}=1024", "--json")
    assert [row["env_steps"] for row in result.json["candidates"]] == [1024, 1024]
    rows = Path("sweep/trial_0/result.json").read_text().splitlines()
    assert [json.loads(row)[STEPS] for row in rows] == [768, 1024]
    assert Path("sweep/report/report.html").exists()


def test_a_resumed_sweep_refuses_an_added_key(run):
    result = run("sweep", "--resume", "--out", "sweep", "--set", "config.lambda_=0.5")
    assert "ran with config.lambda_ = None, not 0.5" in result.err


@pytest.mark.usefixtures("sequential_trials")
def test_a_resumed_sweep_keeps_an_unrecorded_report(run):
    Path("earlier").mkdir()
    Path("earlier", RESULT_FILE).write_text("{}")
    assert run("sweep", "--resume", "--out", "sweep", "--report", "earlier").code == 0
    assert Path("earlier", RESULT_FILE).read_text() == "{}"
    assert Path("earlier_2/report.html").exists()
