"""CombatRL envs, wrapped for RLlib's built-in algorithms."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, flatdim
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from combatrl.algorithms.policy_mapping import get_rllib_agents
from combatrl.arena.seeding import spawn_seeds
from combatrl.envs import ArenaParallelEnv, CombatRLGymEnv, CombatVectorEnv
from combatrl.envs.registry import COMBAT, COMBAT_TEAMS, load_env_config

#: An `env_config` key that only these wrappers read: append the action mask to each observation.
APPEND_MASK = "append_mask"


def split_mask_setting(env_config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, bool]]:
    """Return `env_config` without APPEND_MASK, and a dict with only that key if it is true."""
    settings = dict(env_config)
    return settings, {APPEND_MASK: True} if settings.pop(APPEND_MASK, False) else {}


class _EnvOptions:
    """What RLlib's `context` says about one env instance: its settings, seeds and mask."""

    def __init__(self, context: Any) -> None:
        self.settings, self._mask_setting = split_mask_setting(context)
        self.settings.pop("num_envs", None)
        self._seed_key = (getattr(context, "worker_index", 0), getattr(context, "vector_index", 0))
        if hasattr(context, "vector_index"):
            # A runner builds all its envs from one context, and does not increment this index.
            context.vector_index += 1
        self._has_reset = False

    def derive_seeds(self, seed: int | None, count: int) -> Any:
        """Return reset seeds that no other instance has, even without `install_reset_seeds`.

        A config that only names a registered id has no callbacks. With RLlib's own seeds, runners
        and runs would share episodes, and unseeded instances would all use the env file's seed.
        """
        if seed is None and self._has_reset:
            return None
        self._has_reset = True
        seed = int(np.random.default_rng().integers(1 << 53)) if seed is None else seed
        seeds = spawn_seeds(count, seed, *self._seed_key)
        return int(seeds[0]) if count == 1 else seeds

    def convert_space(self, space: Any, action_space: Any) -> Box:
        size = space.shape[-1] + (flatdim(action_space) if self._mask_setting else 0)
        return Box(space.low.min(), space.high.max(), (size,), np.float32)

    def append_mask(self, observation: np.ndarray, info: Mapping[str, Any]) -> np.ndarray:
        """Unlike `MaskedEnv`, this takes batches too, and needs no validation or flattening."""
        if not self._mask_setting:
            return observation
        return np.concatenate([observation, info["action_mask"]], -1, dtype=np.float32)


class _SingleAgentEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, context: Mapping[str, Any]) -> None:
        self._options = _EnvOptions(context)
        super().__init__(CombatRLGymEnv(self._options.settings))
        self.observation_space = self._options.convert_space(
            self.observation_space, self.action_space
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        seed = self._options.derive_seeds(seed, 1)
        observation, info = self.env.reset(seed=seed, options=options)
        return self._options.append_mask(observation, info), info

    def step(self, action: Any) -> Any:
        observation, *results, info = self.env.step(action)
        return self._options.append_mask(observation, info), *results, info


class _VectorEnv(CombatVectorEnv):
    def __init__(self, context: Mapping[str, Any]) -> None:
        self._options = _EnvOptions(context)
        super().__init__(context["num_envs"], self._options.settings)
        space = self._options.convert_space(self.single_observation_space, self.single_action_space)
        self.single_observation_space = space
        self.observation_space = gymnasium.vector.utils.batch_space(space, self.num_envs)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        seeds = self._options.derive_seeds(seed, self.num_envs)
        observations, infos = super().reset(seed=seeds, options=options)
        return self._options.append_mask(observations, infos), infos

    def step(self, actions: np.ndarray) -> Any:
        observations, *results, infos = super().step(actions)
        return self._options.append_mask(observations, infos), *results, infos


class ArenaMultiAgentEnv(MultiAgentEnv):
    """Any multi-agent CombatRL env. `policy_mapping.get_rllib_agents` defines the agent ids."""

    def __init__(self, env_id: str, config: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self._options = _EnvOptions({} if config is None else config)
        self.env = env = ArenaParallelEnv(load_env_config(env_id, self._options.settings))
        agents = get_rllib_agents(env.arena.seating)
        self._rllib_ids = {key: rllib_id for rllib_id, key in agents.items()}
        self._arena_ids = {rllib_id: arena_id for rllib_id, (arena_id, _) in agents.items()}
        self.agents, self.possible_agents = list(agents), list(agents)
        self.action_spaces = {
            rllib_id: env.action_space(arena_id) for rllib_id, arena_id in self._arena_ids.items()
        }
        self.observation_spaces = {
            rllib_id: self._options.convert_space(
                env.observation_space(arena_id), env.action_space(arena_id)
            )
            for rllib_id, arena_id in self._arena_ids.items()
        }
        self._active_agents: dict[str, str] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(self._options.derive_seeds(seed, 1), options)
        self._active_agents = {
            arena_id: self._rllib_ids[arena_id, info["learner"]] for arena_id, info in infos.items()
        }
        self.agents = list(self._active_agents.values())
        return self._format_observations(observations, infos), self._rename_agents(infos)

    def step(self, action_dict: Mapping[str, Any]) -> Any:
        actions = {self._arena_ids[rllib_id]: action for rllib_id, action in action_dict.items()}
        observations, rewards, *flags, infos = self.env.step(actions)
        done_flags = (self._rename_agents(flag) | {"__all__": all(flag.values())} for flag in flags)
        return (
            self._format_observations(observations, infos),
            self._rename_agents(rewards),
            *done_flags,
            self._rename_agents(infos),
        )

    def _format_observations(
        self, observations: Mapping[str, Any], infos: Mapping[str, Any]
    ) -> dict[str, Any]:
        return {
            rllib_id: self._options.append_mask(observations[arena_id], infos[arena_id])
            for arena_id, rllib_id in self._active_agents.items()
        }

    def _rename_agents(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {rllib_id: values[arena_id] for arena_id, rllib_id in self._active_agents.items()}


class CombatTeamsMultiAgentEnv(ArenaMultiAgentEnv):
    """`combatrl/CombatTeams-v0` as an RLlib `MultiAgentEnv`. `config` has an env file's keys."""

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        super().__init__(COMBAT_TEAMS, config)


def _create_combat_env(context: Mapping[str, Any]) -> Any:
    return _VectorEnv(context) if "num_envs" in context else _SingleAgentEnv(context)


def get_env_creator(env_id: str) -> Callable[[Mapping[str, Any]], Any]:
    return _create_combat_env if env_id == COMBAT else partial(ArenaMultiAgentEnv, env_id)


def create_fixed_env(env_id: str, env_config: Mapping[str, Any], context: Any) -> Any:
    """Create the env of `env_config`. `context` supplies only what is set after planning."""
    late_settings = {key: context[key] for key in ("num_envs", "replay_dir") if key in context}
    if not env_config.get("capture_replays"):
        late_settings.pop("replay_dir", None)
    return get_env_creator(env_id)({**env_config, **late_settings})
