"""`run_experiment`, `run_sweep` and `load_run`."""

import copy
import json
import logging
import os
import pickle
import random
import shutil
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from threadpoolctl import threadpool_info

import combatrl
from combatrl import InputError
from combatrl.api.progress import TrainingProgress

STEPS = "num_env_steps_sampled_lifetime"
EXPERIMENT = {
    "run": "BatchedPPO",
    "env": "combatrl/StagHunt-v0",
    "stop": {STEPS: 512},
    "config": {
        "env_config": {"objective": "G {p}_stag", "seats": {"*": "learner:hunter"}},
        "num_envs_per_env_runner": 16,
        "train_batch_size_per_learner": 256,
        "minibatch_size": 128,
        "min_sample_timesteps_per_iteration": 0,
    },
}
SWEEP = EXPERIMENT | {"sweep": {"space": {"gamma": [0.5, 0.9]}}}
WEIGHTS = "policies/hunter/weights.safetensors"


def write_experiment(content):
    Path("hunt.yaml").write_text(yaml.dump({"BatchedPPO": content}))
    return "hunt.yaml"


def get_process_state():
    loggers = [logging.getLogger(name) for name in (None, "ray", "ray.tune", "ray.rllib")]
    return (
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        [logger.level for logger in loggers],
        list(logging.getLogger().handlers),
        (sys.stdout, sys.stderr, Path.cwd(), dict(os.environ), list(warnings.filters)),
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        (torch.get_num_threads(), torch.get_default_dtype(), torch.backends.cudnn.deterministic),
        [pool["num_threads"] for pool in threadpool_info()],
    )


def test_run_experiment_equals_the_command_and_saves_at_ctrl_c(run, capsys, monkeypatch):
    flags = ["--seed", 3, "--set", "config.lr=0.01", "--out", "expected", "--json"]
    expected = run("train", write_experiment(EXPERIMENT), *flags).json

    def interrupt_last_iteration(self, trial_name, stop_criteria, metrics):
        update(self, trial_name, stop_criteria, metrics)
        if metrics[STEPS] == 512:
            signal.raise_signal(signal.SIGINT)

    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    update, initial_state = TrainingProgress.update, get_process_state()
    monkeypatch.setattr(TrainingProgress, "update", interrupt_last_iteration)
    keywords = {"output_directory": "actual", "progress": False}
    with torch.no_grad(), pytest.raises(KeyboardInterrupt):
        combatrl.run_experiment(EXPERIMENT, seed=3, overrides={"config.lr": 0.01}, **keywords)
    assert Path("actual", WEIGHTS).read_bytes() == Path("expected", WEIGHTS).read_bytes()

    with ThreadPoolExecutor() as executor:
        resumed = executor.submit(combatrl.run_experiment, resume=True, **keywords).result()
    assert get_process_state() == initial_state
    assert "".join(capsys.readouterr()) == ""
    actual = resumed.to_dict()
    assert actual.keys() == expected.keys()
    for key in ("name", "seed", "env_steps", "iterations", "error", "interrupted"):
        assert actual[key] == expected[key]
    assert list(resumed.metrics[STEPS]) == [256, 512]
    assert resumed.load_policy().metadata.env_steps == 512
    assert resumed.checkpoint == Path(actual["checkpoint"])
    restored = combatrl.run_experiment(EXPERIMENT, restore=resumed, dry_run=True).to_dict()
    assert Path(restored["trials"]["BatchedPPO"]["restore"]) == resumed.checkpoint.absolute()


@pytest.mark.parametrize(
    ("command", "function_name", "content"),
    [("train", "run_experiment", EXPERIMENT), ("sweep", "run_sweep", SWEEP)],
)
def test_a_dict_plans_the_same_trials_as_its_file(run, command, function_name, content):
    function, original = getattr(combatrl, function_name), copy.deepcopy(content)
    flags = ["--seed", 4, "--set", "config.lr=0.01", "--dry-run", "--json"]
    expected = run(command, write_experiment(content), *flags).json
    for argument in (content, {"BatchedPPO": content}, Path("hunt.yaml")):
        actual = function(argument, seed=4, overrides={"config.lr": 0.01}, dry_run=True)
        assert pickle.loads(pickle.dumps(actual)).to_dict() == expected
    assert {trial["config"]["lr"] for trial in expected["trials"].values()} == {0.01}
    assert "Dry run of" in actual._repr_html_()
    assert "lr: 0.01" in repr(actual)
    assert content == original
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("experiment", "keywords", "message"),
    [
        (None, {}, "name an experiment file"),
        (5, {}, "must be a file or a dict"),
        (SWEEP, {}, "has a `sweep` section"),
        (EXPERIMENT, {"seed": 0.5}, "seed should be an integer"),
        (EXPERIMENT, {"overrides": {"config.gama": 1}}, "Did you mean 'gamma'"),
        (EXPERIMENT, {"output_directory": 1}, "output_directory must be a string"),
        (EXPERIMENT, {"ray": {"num_cpus": 1}}, "ray must be a RayOptions"),
        (EXPERIMENT, {"name": 1}, "name must be a str"),
    ],
)
def test_invalid_arguments_raise_input_error(experiment, keywords, message):
    with pytest.raises(InputError, match=message):
        combatrl.run_experiment(experiment, **keywords)
    assert not any(Path().iterdir())


def test_ray_options_are_validated():
    with pytest.raises(InputError, match="num_cpus must be at least 1"):
        combatrl.RayOptions(num_cpus=0)


def test_load_run_reads_the_metrics_of_a_run_and_of_its_trials(run_like):
    directory = run_like("run", 0)
    for index in (10, 2):
        (directory / f"trial_{index}").mkdir()
        # A running trial's last line can be incomplete.
        (directory / f"trial_{index}/result.json").write_text(f'{{"{STEPS}": 7}}\n{{"{STEPS}"')
    metrics = combatrl.load_run(directory).metrics
    assert list(metrics["trial"]) == ["trial_0"] * 5 + ["trial_2", "trial_10"]
    first = combatrl.load_run(directory / "trial_0").metrics
    assert list(first["env_runners/win_alive_rate"]) == [0.1, 0.2, 0.3, 0.4, 0.5]


def test_load_run_accepts_a_tuner_trial_and_experiment():
    trial = Path("tuned/BatchedPPO_0_seed=1")
    (trial / "checkpoint_000003").mkdir(parents=True)
    (trial / "result.json").write_text(json.dumps({STEPS: 64, "config": {"seed": 1}}) + "\n")
    loaded = combatrl.load_run(trial)
    assert loaded.metrics.to_dict("records") == [{"trial": trial.name, STEPS: 64}]
    assert loaded.checkpoint == trial / "checkpoint_000003"

    experiment = combatrl.load_run("tuned")
    assert experiment.checkpoint == loaded.checkpoint
    other = shutil.copytree(trial, "tuned/BatchedPPO_1_seed=2")
    assert list(experiment.metrics["trial"]) == [trial.name, Path(other).name]
    with pytest.raises(InputError, match=f"several trials. Name one, such as {trial}"):
        experiment.load_policy()
    with pytest.raises(InputError, match="is not a run or a trial"):
        combatrl.load_run(".")
    with pytest.raises(InputError, match="no such directory"):
        combatrl.load_run("missing")
