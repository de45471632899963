"""Gymnasium, PettingZoo and user-defined envs, with the connectors that RLlib needs for them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from gymnasium.spaces import Space
from gymnasium.wrappers import TimeLimit
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from combatrl.algorithms.rllib_builtin.action_masks import (
    RestoreActionMask,
    create_masked_env,
    get_agent_spaces,
    normalize_mask,
)
from combatrl.algorithms.rllib_builtin.env_setup import mask_modules
from combatrl.algorithms.rllib_builtin.pettingzoo_envs import adapt_pettingzoo_env
from combatrl.algorithms.rllib_builtin.user_code import import_for_workers
from combatrl.envs.external.factories import call_factory, find_factory
from combatrl.envs.external.gymnasium_steppers import find_mask
from combatrl.envs.registry import ENV_CONFIGS, resolve_env_id
from combatrl.ray_support.config_attributes import get_connector_factory
from combatrl.ray_support.env_registry import get_registered_creator
from combatrl.storage.imports import allow_imports
from combatrl.validation.errors import InputError, match_choice, prefix_errors

Creator = Callable[[Any], Any]
_FILTER_NAMES = ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")


def find_env(env: Any, search_paths: Sequence[Path]) -> tuple[Any, Creator | None]:
    """Return the env's canonical name and its creator, which is None for a CombatRL env.

    A creator goes into the config itself, so that workers and checkpoints need no registry.
    """
    if callable(env):
        return env, env
    if (name := str(env).strip()).casefold().startswith("combatrl/"):
        return resolve_env_id(name), None
    if (creator := get_registered_creator(name)) is not None:
        return name, creator
    with import_for_workers(name), allow_imports(search_paths):
        env_id, factory = find_factory(name, other_ids=ENV_CONFIGS)
    return env_id, factory and partial(call_factory, factory)


def create_env_class(name: Any, creator: Creator) -> type:
    """Wrap `creator`: `config.env` accepts a class or a registered name, but no function."""
    class_name = getattr(name, "__name__", str(name))
    return type(class_name, (), {"__new__": lambda _, context: creator(context)})


class EnvDescription(NamedTuple):
    """Spaces are by agent id, which is None for a single-agent env."""

    observation_spaces: dict[Any, Space[Any]]
    action_spaces: dict[Any, Space[Any]]
    has_mask: bool = False
    is_masked_by_wrapper: bool = False

    @property
    def is_multi_agent(self) -> bool:
        return None not in self.action_spaces


def prepare_env(
    config: AlgorithmConfig, name: Any, creator: Creator, env_config: Any, horizon: Any
) -> tuple[type, EnvDescription]:
    """Return the env class for `config.env`. If the env has a mask, mask `config`'s modules."""
    creator, key = partial(_create_adapted_env, creator), config.action_mask_key
    if horizon is not None:
        if isinstance(horizon, bool) or not (isinstance(horizon, int | float) and horizon >= 1):
            raise InputError(f"horizon: should be a number of steps, not {horizon!r}.")
        creator = partial(_create_time_limited_env, creator, int(horizon))
    description = describe_env(name, creator, env_config, key)
    if description.has_mask and mask_modules(config):
        creator = partial(create_masked_env, creator, key)
        description = describe_env(name, creator, env_config, None)._replace(
            has_mask=True, is_masked_by_wrapper=True
        )
    return create_env_class(name, creator), description


def describe_env(
    name: Any, creator: Creator, env_config: Any, mask_key: str | None
) -> EnvDescription:
    try:
        env = creator(EnvContext(env_config, worker_index=0, num_workers=0))
    except Exception as error:
        raise InputError(f"env_config: {name} failed: {type(error).__name__}: {error}") from None
    if not isinstance(env, gymnasium.Env):
        raise InputError(
            f"env: {name} must return a Gymnasium env, an RLlib MultiAgentEnv or a PettingZoo "
            f"env; got {type(env).__name__}."
        )
    with closing(env):
        if isinstance(env, MultiAgentEnv):
            spaces = [get_agent_spaces(env, kind) for kind in ("observation", "action")]
        else:
            spaces = [{None: env.observation_space}, {None: env.action_space}]
        masks = _find_initial_masks(env, mask_key) if mask_key else {}
    for agent, mask in masks.items():
        with prefix_errors(f"action_mask_key: {mask_key!r} of {name}"):
            normalize_mask(mask, spaces[1][agent])
    return EnvDescription(spaces[0], spaces[1], bool(masks))


def find_step_limit(env_class: Creator, env_config: Any) -> int | None:
    """Return the lowest limit of the `TimeLimit` wrappers around an instance of the env."""
    limits = []
    with closing(env_class(EnvContext(env_config, worker_index=0, num_workers=0))) as env:
        while isinstance(env, gymnasium.Wrapper):
            if isinstance(env, TimeLimit):
                limits.append(env._max_episode_steps)
            env = env.env
    return min(limits, default=None)


def add_connectors(
    config: AlgorithmConfig, filter_name: Any, flattens: bool, is_masked: bool
) -> None:
    """Flatten and filter observations, unless the config has custom connectors."""
    normalizes = (
        match_choice("observation filter", filter_name or _FILTER_NAMES[0], _FILTER_NAMES)
        != _FILTER_NAMES[0]
    )
    if get_connector_factory(config, "env_to_module"):
        if normalizes:
            raise InputError("observation_filter: put MeanStdFilter among your own connectors.")
        if is_masked:
            raise InputError(
                "env_to_module_connector: could change the action mask at the end of the "
                "observation. Use observation_filter, name a module class that applies the mask, "
                "or set `action_mask_key: null` to allow illegal actions."
            )
    elif flattens or normalizes:
        connectors = partial(
            _create_connectors, flattens, normalizes, config.is_multi_agent, restores_mask=is_masked
        )
        config.env_runners(env_to_module_connector=connectors)


def _find_initial_masks(env: Any, key: str) -> dict[Any, Any]:
    try:
        observation, info = env.reset()
    except Exception:
        # Training reports this, with its traceback.
        return {}
    if isinstance(env, MultiAgentEnv):
        masks = {
            agent: find_mask(key, value, info.get(agent)) for agent, value in observation.items()
        }
    else:
        masks = {None: find_mask(key, observation, info, env)}
    return {agent: mask for agent, mask in masks.items() if mask is not None}


def _create_adapted_env(creator: Creator, context: Any) -> Any:
    return adapt_pettingzoo_env(creator(context))


def _create_time_limited_env(
    creator: Creator, horizon: int, context: Any
) -> gymnasium.Env[Any, Any]:
    if isinstance(env := creator(context), MultiAgentEnv):
        raise ValueError("`horizon` needs an env with one agent.")
    return TimeLimit(env, horizon)


def _create_connectors(
    flattens: bool,
    normalizes: bool,
    is_multi_agent: bool,
    env: Any,
    spaces: Any,
    device: Any,
    restores_mask: bool = False,
) -> list[Any]:
    classes = [FlattenObservations] * flattens + [MeanStdFilter] * normalizes
    connectors = [connector_class(multi_agent=is_multi_agent) for connector_class in classes]
    return [*connectors, RestoreActionMask()] if restores_mask else connectors
