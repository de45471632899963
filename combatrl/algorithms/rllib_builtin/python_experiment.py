"""Reads an experiment from a Python file that defines an AlgorithmConfig."""

import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from typing import Any

from ray import cloudpickle
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from combatrl.algorithms.rllib_builtin import legacy_keys
from combatrl.algorithms.rllib_builtin.user_code import import_for_workers
from combatrl.ray_support.config_attributes import (
    DERIVED_ATTRIBUTES,
    get_config_values,
    list_assigned_keys,
)
from combatrl.ray_support.patching import patch_attributes
from combatrl.storage.imports import run_user_code
from combatrl.validation.errors import InputError

_BUILDER_METHODS = (
    *("training", "env_runners", "learners", "resources", "framework", "environment", "evaluation"),
    *("reporting", "fault_tolerance", "experimental", "rl_module", "debugging"),
)
#: Keywords that the translator reads, and that the builder methods may reject.
_LEGACY_KEYWORDS = {
    *legacy_keys.CONFIG,
    *("model", "model_config_dict", "horizon", "observation_filter", "exploration_config"),
    *("train_batch_size", "num_env_runners", "adam_epsilon"),
}
#: The attribute of a config that collects them.
_LEGACY_ATTRIBUTE = "legacy_keywords"
_MODULE_NAME = "combatrl_experiment"


def read_python_experiment(path: Path) -> dict[str, Any]:
    """Return the file's `config` and `stop`, with the keys that a YAML file would have."""
    sys.modules.setdefault(
        legacy_keys.LEGACY_EXAMPLES_PREFIX.rstrip("."),
        importlib.import_module(legacy_keys.EXAMPLES_PREFIX.rstrip(".")),
    )
    with (
        import_for_workers(),
        run_user_code([path.parent, Path()]),
        _accept_legacy_keywords(),
        patch_attributes(sys, argv=[str(path)]),
    ):
        namespace = _run_file(path)
    if not isinstance(config := namespace.get("config"), AlgorithmConfig):
        raise InputError("must set `config` to an AlgorithmConfig, such as PPOConfig().")
    values, defaults = get_config_values(config), get_config_values(type(config)())
    legacy_keywords = values.pop(_LEGACY_ATTRIBUTE, {})
    content = {
        key: _remove_nested_defaults(key, value, defaults.get(key))
        for key, value in values.items()
        if key not in DERIVED_ATTRIBUTES
        and (key in list_assigned_keys(config) or not _is_equal(value, defaults.get(key)))
    } | legacy_keywords
    env, algorithm_class = content.pop("env", config.env), config.algo_class
    is_registered = algorithm_class.__module__.startswith(("ray.rllib.algorithms.", "combatrl."))
    return {
        "run": algorithm_class.__name__ if is_registered else algorithm_class,
        **({"env": env} if env else {}),
        "stop": namespace.get("stop") or {},
        "config": content,
    }


def _run_file(path: Path) -> dict[str, Any]:
    """Return the file's globals. `register_env` pickles its functions while it still runs."""
    sys.modules[_MODULE_NAME] = module = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    cloudpickle.register_pickle_by_value(module)
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    finally:
        cloudpickle.unregister_pickle_by_value(module)
        del sys.modules[_MODULE_NAME]
    return vars(module)


def _is_equal(value: Any, default: Any) -> bool:
    if isinstance(value, dict) and isinstance(default, dict):
        return value.keys() == default.keys() and all(
            _is_equal(value[key], default[key]) for key in value
        )
    return value is default or (type(value) is type(default) and bool(value == default))


def _remove_nested_defaults(key: str, value: Any, default: Any) -> Any:
    """These mappings hold defaults of the old API stack, which the user did not set."""
    if key not in ("model", "q_model_config", "policy_model_config", "replay_buffer_config"):
        return value
    return {name: item for name, item in value.items() if item != (default or {}).get(name)}


def _accept_legacy_keywords() -> AbstractContextManager[None]:
    """Make AlgorithmConfig's methods collect legacy keywords, instead of rejecting them."""
    methods = {name: _wrap_builder(getattr(AlgorithmConfig, name)) for name in _BUILDER_METHODS}
    removed_methods = dict.fromkeys(("rollouts", "exploration"), methods["env_runners"])
    return patch_attributes(AlgorithmConfig, **methods, **removed_methods)


def _wrap_builder(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_builder(config: AlgorithmConfig, *args: Any, **kwargs: Any) -> Any:
        legacy = {key: kwargs.pop(key) for key in list(kwargs) if key in _LEGACY_KEYWORDS}
        setattr(config, _LEGACY_ATTRIBUTE, getattr(config, _LEGACY_ATTRIBUTE, {}) | legacy)
        return method(config, *args, **kwargs)

    return call_builder
