"""Fails if RLlib changes a private name that `ray_support.algorithm_internals` uses."""

import inspect

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from combatrl.ray_support import algorithm_internals


def test_config_attributes_exist():
    config = AlgorithmConfig()
    names = {
        *algorithm_internals.CONFIG_ATTRIBUTES.values(),
        *algorithm_internals.PIPELINE_ATTRIBUTES,
    }
    assert names <= vars(config).keys()
    algorithm_internals.disable_env_runner_state_sync(config)
    assert vars(config).keys() == vars(AlgorithmConfig()).keys()
    assert "_dont_auto_sync_env_runner_states" in inspect.getsource(Algorithm.step)


def test_config_accessors_return_rllibs_values():
    config, spec = PPOConfig(), RLModuleSpec()
    assert algorithm_internals.translate_config_key(config, "lambda") == "lambda_"
    assert algorithm_internals.get_user_module_spec(config) is None
    assert algorithm_internals.get_user_module_spec(config.rl_module(rl_module_spec=spec)) is spec


def test_component_selection_follows_get_state_arguments():
    runner = object.__new__(SingleAgentEnvRunner)
    assert algorithm_internals.is_component_selected(runner, "a", ["a"], None)
    assert not algorithm_internals.is_component_selected(runner, "a", None, ["a"])


def test_learner_attributes_are_used_by_rllib():
    assert "self._make_modules_ddp_if_necessary()" in inspect.getsource(TorchLearner.build)
    assert "self._weights_seq_no" in inspect.getsource(Learner.get_state)
    assert "self._device = " in inspect.getsource(TorchLearner.build)
    assert "self._make_module()" in inspect.getsource(Learner.build)
    assert "self._map_module_to_device(" in inspect.getsource(TorchLearner._make_module)
    assert "self._learner = " in inspect.getsource(LearnerGroup.__init__)
