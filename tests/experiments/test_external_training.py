import json
import sys
from pathlib import Path

import pytest
import yaml
from ray.tune import register_env

import combatrl
from combatrl.algorithms.ppo.algorithm import BatchedPPOConfig
from combatrl.envs.registry import load_env_config
from combatrl.experiments.files import plan_trials, read_source
from combatrl.storage.imports import IMPORTED_OBJECTS

ENVS = '''
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

Path("imported").touch()


class Masked(gymnasium.Env):
    """Action 3 is illegal, and action 1 earns `prize`."""

    observation_space = Dict(action_mask=Box(0, 1, (4,)), observations=Box(0, 1, (1,)))
    action_space = Discrete(4)
    observation = {"action_mask": np.float32([1, 1, 1, 0]), "observations": np.float32([0])}

    def __init__(self, prize=1, step_budget=None):
        self.prize, self.step_budget, self.step_count = prize, step_budget, 0

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        assert action != 3
        self.step_count += 1
        if self.step_count == self.step_budget:
            raise OSError("simulator lost")
        return self.observation, self.prize * (action == 1), True, False, {"action": action}


def label(env, observation, info):
    return {"two": info.get("action") == 2}


gymnasium.register("Masked-v0", Masked)
'''
CONFIG = {"train_batch_size_per_learner": 256, "lr": 0.01, "num_cpus_for_main_process": 1}


def unload_envs():
    IMPORTED_OBJECTS.clear()
    sys.modules.pop("my_envs", None)
    sys.modules["gymnasium"].registry.pop("Masked-v0", None)
    Path("imported").unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def _user_module():
    Path("my_envs.py").write_text(ENVS)
    yield
    unload_envs()


def write_experiment(env, env_config, **keys):
    experiment = {"run": "BatchedPPO", "env": env, "stop": {"training_iteration": 6}, **keys}
    experiment["config"] = CONFIG | {"env_config": env_config}
    Path("experiment.yaml").write_text(yaml.safe_dump({"x": experiment}))
    return "experiment.yaml"


@pytest.mark.parametrize("env", ["my_envs.Masked", "my_envs:Masked-v0"])
def test_a_named_env_learns_and_its_run_imports_it_only_with_trust(run, env):
    assert run("train", write_experiment(env, {"prize": 5}), "--out", "run").code == 0
    unload_envs()
    combatrl.load_policy("run")
    for command in (["evaluate", "run"], ["train", "--resume", "--out", "run"]):
        result = run(*command)
        assert (result.code != 0, "--trust" in result.err) == (True, True)
    assert not Path("imported").exists()
    result = run("evaluate", "run", "--trust", "--json", "--episodes", 4)
    assert json.loads(result.out)["mean_return"] == 5


def test_a_stored_wrapper_env_imports_its_inner_env_only_with_trust():
    with pytest.raises(combatrl.InputError, match="my_envs is code that a stored run names"):
        load_env_config("GymV26Environment-v0", {"env_kwargs": {"env_id": "my_envs:Masked-v0"}})
    assert not Path("imported").exists()


def test_an_env_file_names_the_labelling_function_of_an_objective():
    keys = {"labelling_function": "my_envs.label", "objective": "two", "max_steps_per_episode": 1}
    Path("env.yaml").write_text(yaml.safe_dump({"env_id": "my_envs.Masked", **keys}))
    experiment = write_experiment("my_envs.Masked", {"env_file": "env.yaml"})
    trained = combatrl.run_experiment(experiment, output_directory="run")
    assert trained.metrics["env_runners/satisfied_rate"].iloc[-1] > 0.9


def test_a_failing_env_stops_the_run_and_keeps_its_checkpoint(run):
    keys = {"checkpoint_config": {"checkpoint_frequency": 1}}
    result = run(
        "train", write_experiment("my_envs.Masked", {"step_budget": 20}, **keys), "--out", "run"
    )
    assert result.code == 1
    for part in ("my_envs.Masked failed at step 1", "OSError: simulator lost", "my_envs.py, line"):
        assert part in result.err
    assert combatrl.load_policy("run").metadata.env_steps == 512


def test_a_sweep_varies_an_argument_of_the_env(sequential_trials):
    sweep = {"space": {"prize": [1, 7]}, "seeds": 1, "rounds": 1, "episodes": 4, "finalists": 0}
    stop = {"num_env_steps_sampled_lifetime": 1024}
    experiment = write_experiment("my_envs.Masked", {"prize": 1}, sweep=sweep, stop=stop)
    result = combatrl.run_sweep(experiment, output_directory="sweep")
    assert [candidate["score"] for candidate in result.to_dict()["candidates"]] == [7, 1]


def test_a_stored_default_schedule_gets_no_note_about_the_budget():
    source = read_source(write_experiment("my_envs.Masked", {}))
    config = source.experiments["x"]["config"]
    del config["lr"]
    config |= plan_trials(source, {}).trials[0].experiment.config.to_dict()
    assert not plan_trials(source, {}).notes
    config["lr"] = [[0, 0.1], [1_000_000, 0]]
    assert "schedule of lr ends at 1,000,000" in plan_trials(source, {}).notes[0]


def test_a_python_file_keeps_a_setting_that_equals_the_games_default():
    Path("experiment.py").write_text(
        "from my_envs import Masked\n"
        "from combatrl.algorithms import BatchedPPOConfig\n"
        "config = BatchedPPOConfig().environment(Masked).training(num_epochs=2)\n"
        "stop = {'training_iteration': 1}\n"
    )
    (trial,) = plan_trials(read_source("experiment.py"), {}).trials
    assert (trial.experiment.env, trial.experiment.config.num_epochs) == ("my_envs.Masked", 2)


def test_a_class_or_a_name_in_tunes_registry_is_an_env():
    namespace = {"__name__": "notebook"}
    exec(ENVS, namespace)
    register_env("masked", lambda config: namespace["Masked"](config["prize"]))
    for env in (namespace["Masked"], "masked"):
        config = BatchedPPOConfig().environment(env, env_config={"prize": 3})
        algorithm = config.training(train_batch_size_per_learner=256).build_algo()
        assert algorithm.train()["env_runners"]["episode_return_max"] == 3
        algorithm.stop()


def test_mpes_parallel_env_trains_with_its_state_as_the_critics_input():
    config = BatchedPPOConfig().environment("mpe2.simple_spread_v4.parallel_env")
    config.training(train_batch_size_per_learner=64, centralised_critic=True)
    algorithm = config.env_runners(num_envs_per_env_runner=2).build_algo()
    assert algorithm.train()["env_runners"]["episode_len_max"] == 25
    assert algorithm.env_runner.sample()[0].states.shape == (33, 2, 54)
    algorithm.stop()
