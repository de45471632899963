"""Resolves the `env` that a user gives to a batched algorithm."""

import sys
from typing import Any

from combatrl.envs.external.factories import name_factory
from combatrl.envs.registry import ENV_CONFIGS, resolve_env_id
from combatrl.storage.imports import NAMED_OBJECTS


def resolve_env(env: Any) -> str:
    """Return the id of `env`, which may also be a callable or a name from `tune.register_env`."""
    if callable(env):
        return name_factory(env)
    # Unless Tune is loaded, its registry is empty.
    if "ray.tune.registry" in sys.modules:
        from combatrl.ray_support.env_registry import get_registered_creator, receive_objects

        receive_objects()
        name = str(env).strip()
        if name not in ENV_CONFIGS and (creator := get_registered_creator(name)):
            NAMED_OBJECTS[name] = creator
    return resolve_env_id(env)
