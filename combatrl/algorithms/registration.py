"""Registers our env ids and algorithms with Gymnasium and Ray."""

from ray.tune.registry import register_env, register_trainable

from combatrl.algorithms.catalog import BATCHED_ALGORITHMS, import_algorithm_class
from combatrl.algorithms.rllib_builtin.envs import get_env_creator
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.storage.plugins import load_inherited_plugins


def register() -> None:
    """Register the env ids with Gymnasium and RLlib, and our algorithms with Tune."""
    for name in BATCHED_ALGORITHMS:
        register_trainable(name, import_algorithm_class(name))
    load_inherited_plugins()
    for env_id in ENV_CONFIGS:
        register_env(env_id, get_env_creator(env_id))
