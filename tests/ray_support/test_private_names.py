"""Each test fails if Ray changes a private name that `ray_support` uses. None starts Ray."""

import inspect
import threading
import time
from queue import SimpleQueue
from types import SimpleNamespace

import gymnasium
import pytest
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.examples.envs.classes.multi_agent import MultiAgentCartPole
from ray.rllib.policy.sample_batch import SampleBatch
from ray.train.torch import config as torch_config
from ray.tune import register_env

from combatrl.ray_support import (
    config_attributes,
    learner_state,
    module_hooks,
    runner_hooks,
)
from combatrl.ray_support.env_registry import get_registered_creator
from combatrl.ray_support.learner_hooks import UpdateHookMixin
from combatrl.ray_support.patching import patch_attributes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
POLICY = "default_policy"


def build_learner(config):
    config = config.environment("CartPole-v1").rl_module(model_config={"fcnet_hiddens": [4]})
    return config.build_learner(env=gymnasium.make("CartPole-v1"))


def test_patch_attributes_restores_and_deletes_after_an_error():
    target = SimpleNamespace(existing=1)
    with patch_attributes(target, existing=2, added=3):
        assert vars(target) == {"existing": 2, "added": 3}
    with pytest.raises(KeyError), patch_attributes(target, existing=2, added=3):
        raise KeyError
    assert vars(target) == {"existing": 1}


def test_startup_uses_the_names_that_start_ray_patches():
    from ray._private import ray_constants, services, utils
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    head_source = inspect.getsource(Node.start_head_processes)
    assert "self.start_api_server(" in head_source
    assert "self.start_monitor(" in head_source
    assert "ConsolePopen(" in inspect.getsource(services.start_ray_process)
    assert "ray._private.utils.write_ray_address(" in inspect.getsource(Cluster.add_node)
    assert callable(utils.write_ray_address)
    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool)


def test_torch_backend_uses_the_rendezvous_that_is_patched():
    from ray._private.node import Node
    from ray._private.worker import global_worker

    source = inspect.getsource(torch_config.TorchConfig().backend_cls.on_start)
    assert "_setup_torch_process_group," in source
    assert "init_method=" in source
    assert "init_method" in inspect.signature(torch_config._setup_torch_process_group).parameters
    assert hasattr(global_worker, "node")
    assert callable(Node.get_session_dir_path)


def test_registered_creator_is_found():
    register_env("registered_for_lookup", abs)
    assert get_registered_creator("registered_for_lookup") is abs
    assert get_registered_creator("unregistered") is None


def test_config_attributes_hold_what_the_builder_methods_set():
    spec = RLModuleSpec()
    config = PPOConfig().training(train_batch_size_per_learner=7)
    assert config_attributes.get_module_spec(config) is None
    config.rl_module(model_config={"fcnet_hiddens": [4]}, rl_module_spec=spec)
    config.env_runners(env_to_module_connector=min, module_to_env_connector=max)
    config.learners(learner_connector=sum)

    values = config_attributes.get_config_values(config)
    assert (values["framework"], values["train_batch_size_per_learner"]) == ("torch", 7)
    assert values["model_config"] == {"fcnet_hiddens": [4]}
    assert values.keys() >= set(config_attributes.DERIVED_ATTRIBUTES)
    for pipeline, expected in (("env_to_module", min), ("module_to_env", max), ("learner", sum)):
        assert config_attributes.get_connector_factory(config, pipeline) is expected
    assert config_attributes.get_module_spec(config) is spec
    multi_spec = MultiRLModuleSpec(rl_module_specs={"a": spec, "b": spec})
    assert config_attributes.flatten_module_spec(multi_spec) == [spec, spec]


@pytest.mark.parametrize("is_multi_agent", [False, True])
def test_runner_hooks_reach_env_calls_and_filters(is_multi_agent):
    config = PPOConfig().environment(MultiAgentCartPole if is_multi_agent else "CartPole-v1")
    config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter(multi_agent=is_multi_agent))
    if is_multi_agent:
        config.multi_agent(policies=["shared"], policy_mapping_fn=lambda *_, **__: "shared")
    runner = (MultiAgentEnvRunner if is_multi_agent else SingleAgentEnvRunner)(config=config)
    calls = []

    def record_calls(call):
        return lambda *args, **kwargs: calls.append(call.__name__) or call(*args, **kwargs)

    runner_hooks.wrap_env_call(runner, "reset", record_calls)
    runner_hooks.wrap_env_call(runner, "step", record_calls)
    runner.sample(num_timesteps=2)
    assert calls == ["_try_env_reset", "_try_env_step", "_try_env_step"]

    connector = runner_hooks.get_observation_connectors(runner)[0]
    statistics = runner_hooks.get_agent_filter(connector, 0 if is_multi_agent else None)
    assert statistics.running_stats.n == 3
    runner_hooks.freeze_filter(connector)
    runner.sample(num_timesteps=2)
    assert statistics.running_stats.n == 3
    runner_hooks.remove_observation_connector(runner, MeanStdFilter)
    assert connector not in runner_hooks.get_observation_connectors(runner)


@pytest.mark.parametrize(
    ("config_class", "module_class", "hook", "methods"),
    [
        (PPOConfig, module_hooks.HookedPPOModule, "logits", ["inference", "exploration", "train"]),
        (DQNConfig, module_hooks.HookedDQNModule, "q_values", ["inference", "train"]),
        (SACConfig, module_hooks.HookedSACModule, "logits", ["inference", "exploration"]),
        (SACConfig, module_hooks.HookedSACModule, "action_probs", ["train"]),
    ],
)
def test_forward_methods_call_module_hooks(config_class, module_class, hook, methods):
    calls = []
    hooks = dict.fromkeys(module_class.__abstractmethods__, lambda self, outputs, batch: outputs)
    hooks[f"postprocess_{hook}"] = lambda self, outputs, batch: calls.append(hook) or outputs
    spec = RLModuleSpec(type("Module", (module_class,), hooks))
    module = build_learner(config_class().rl_module(rl_module_spec=spec)).module[POLICY]
    batch = {Columns.OBS: torch.zeros(2, 4), Columns.NEXT_OBS: torch.zeros(2, 4)}
    for method in methods:
        calls.clear()
        getattr(module, f"forward_{method}")(batch)
        assert calls, method


def test_update_hook_error_in_learner_thread_reaches_caller():
    config = APPOConfig().learners(num_learners=0)
    update_threads = SimpleQueue()

    class FailingLearner(UpdateHookMixin, config.learner_class):
        def run_update(self, batch, **kwargs):
            update_threads.put(threading.current_thread())
            raise ZeroDivisionError

    learner = build_learner(config.learners(learner_class=FailingLearner))
    try:
        assert not learner.has_grad_scaler()
        parameter_ids = set(map(id, learner.get_trainable_parameters()))
        assert parameter_ids & set(map(id, learner.module[POLICY].parameters()))
        batch = SampleBatch({Columns.OBS: torch.zeros(2, 4)}).as_multi_agent()
        learner.update(training_data=TrainingData(batch=batch), timesteps={})
        assert update_threads.get(timeout=30) is not threading.current_thread()
        deadline = time.monotonic() + 30
        with pytest.raises(ZeroDivisionError):  # noqa: PT012
            while time.monotonic() < deadline:
                learner.get_state()
    finally:
        learner.shutdown()


def test_learner_settings_and_schedules_are_restored():
    schedule = [[0, 0.1], [100, 0.3]]
    learner = build_learner(PPOConfig().training(lr=schedule, entropy_coeff=schedule))
    settings = learner_state.get_settings(learner)
    (group,) = learner.get_optimizer().param_groups
    expected_eps, group["eps"] = group["eps"], 1.0
    learner_state.set_settings(learner, settings, env_steps=50)
    entropy_coeff = learner.entropy_coeff_schedulers_per_module[POLICY].get_current_value()
    assert (group["eps"], group["lr"], entropy_coeff) == pytest.approx((expected_eps, 0.2, 0.2))


def test_every_learner_variable_exists_in_a_builtin_learner():
    names = set()
    for config in (PPOConfig(), SACConfig(), APPOConfig().learners(num_learners=0)):
        learner = build_learner(config)
        names |= learner_state.get_variables(learner).keys()
        if isinstance(config, APPOConfig):
            learner.shutdown()
    assert names == learner_state.VARIABLE_METRICS.keys()
