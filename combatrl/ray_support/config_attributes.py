"""Reads the settings that an AlgorithmConfig stores in private attributes. Imports no Ray."""

from collections.abc import Mapping
from typing import Any, Literal

#: Attributes whose key in an experiment file differs.
_KEY_BY_ATTRIBUTE = {
    "framework_str": "framework",
    "_model_config": "model_config",
    "_train_batch_size_per_learner": "train_batch_size_per_learner",
}
#: Attributes that a config sets itself.
DERIVED_ATTRIBUTES = ("algo_class", "_prior_exploration_config", "_is_atari")
#: Only a batched algorithm's config has it.
_ASSIGNED_NAMES = "_assigned_names"


def get_config_values(config: Any) -> dict[str, Any]:
    """Return every attribute of `config`, by its key in an experiment file."""
    return {
        _KEY_BY_ATTRIBUTE.get(name, name): value
        for name, value in vars(config).items()
        if name != _ASSIGNED_NAMES
    }


def list_assigned_keys(config: Any) -> list[str]:
    """Return the keys that were set on a batched algorithm's `config`, even to their defaults."""
    return [_KEY_BY_ATTRIBUTE.get(name, name) for name in getattr(config, _ASSIGNED_NAMES, ())]


def get_connector_factory(
    config: Any, pipeline: Literal["env_to_module", "module_to_env", "learner"]
) -> Any:
    """Return the function that creates the custom connectors of `pipeline`, or None."""
    return getattr(config, f"_{pipeline}_connector")


def get_module_spec(config: Any) -> Any:
    """Return the spec that was set on `config`, or None. The public property adds defaults."""
    return config._rl_module_spec


def flatten_module_spec(spec: Any) -> list[Any]:
    """Return the RLModuleSpecs in `spec`: an RLModuleSpec, a MultiRLModuleSpec or None."""
    if spec is None:
        return []
    specs = getattr(spec, "rl_module_specs", spec)
    return list(specs.values()) if isinstance(specs, Mapping) else [specs]
