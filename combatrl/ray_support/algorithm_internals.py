"""The private RLlib names that the batched training core depends on."""

from typing import Any

from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

#: `AlgorithmConfig` attributes, by the config keys that set them under another name.
CONFIG_ATTRIBUTES = {"model_config": "_model_config", "framework": "framework_str"}
#: `AlgorithmConfig` attributes that only RLlib's own connector pipelines and update loop read.
PIPELINE_ATTRIBUTES = (
    "_env_to_module_connector",
    "_module_to_env_connector",
    "_learner_connector",
    "_torch_grad_scaler_class",
    "_torch_lr_scheduler_classes",
)


class UnwrappedTorchLearner(TorchLearner):
    """A TorchLearner that does not wrap its modules in `DistributedDataParallel`."""

    _device: Any

    def _make_modules_ddp_if_necessary(self) -> None:
        pass

    def _make_module(self) -> Any:
        self._device = self.select_device(self._device)
        return super()._make_module()

    def select_device(self, default: Any) -> Any:
        """Return the torch device of the modules. `default` follows `num_gpus_per_learner`."""
        return default

    def increment_weights_version(self) -> None:
        self._weights_seq_no += 1


class DirectMetricsLogger(MetricsLogger):
    def compile(self) -> dict[str, Any]:
        """RLlib's method traverses the stats three times, which takes 0.25 ms longer."""
        with self._threading_lock:
            return _reduce_stats(self.stats)


def _reduce_stats(group: dict[str, Any]) -> dict[str, Any]:
    results = {}
    for key, stats in group.items():
        if isinstance(stats, dict):
            results[key] = _reduce_stats(stats)
            continue
        if stats.has_throughputs:
            results[f"{key}_throughput"] = stats.throughputs
        value = stats.reduce(compile=True)
        results[key] = value[0] if isinstance(value, list) and len(value) == 1 else value
    return results


def detach_system_monitor(trainable: Any) -> None:
    """Keep `trainable.stop()` from waiting up to 0.7 s for a thread that only sleeps and exits."""
    trainable._monitor.join = lambda: None


def get_local_learner(learner_group: Any) -> Any:
    return learner_group._learner


def get_user_module_spec(config: Any) -> Any:
    """Return the `rl_module_spec` that was set, without RLlib's defaults merged in."""
    return config._rl_module_spec


def translate_config_key(config: Any, key: str) -> str:
    """Return the attribute of `config` that `key` sets, which may be a deprecated alias."""
    return config._translate_special_keys(key, warn_deprecated=False)


def disable_env_runner_state_sync(config: Any) -> None:
    config._dont_auto_sync_env_runner_states = True


def is_component_selected(owner: Any, name: str, components: Any, not_components: Any) -> bool:
    """Return whether the arguments of `owner.get_state` select the component `name`."""
    return owner._check_component(name, components, not_components)
