"""Moves an env's action mask to the end of its observation, where the masked modules read it."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space, flatdim, flatten
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from combatrl.algorithms.core.module import ACTION_MASK
from combatrl.envs.external.gymnasium_steppers import find_mask
from combatrl.validation.errors import InputError


def get_mask_size(action_space: Space[Any]) -> int:
    if not isinstance(action_space, Discrete | MultiDiscrete):
        raise InputError(
            f"an action mask needs Discrete or MultiDiscrete actions; got {action_space}."
        )
    return flatdim(action_space)


def normalize_mask(mask: Any, action_space: Space[Any]) -> np.ndarray:
    """Return float32 zeros and ones. With no mask or no legal action, all actions are legal."""
    size = get_mask_size(action_space)
    if mask is None:
        return np.ones(size, np.float32)
    # Gymnasium gives a MultiDiscrete space a tuple of masks.
    is_legal = (np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)) != 0
    if len(is_legal) != size:
        raise InputError(
            f"the action mask has {len(is_legal)} values, but {action_space} needs {size}."
        )
    return (is_legal | ~is_legal.any()).astype(np.float32)


def get_agent_spaces(env: MultiAgentEnv, kind: str) -> dict[Any, Space[Any]]:
    """`kind` is "observation" or "action"."""
    spaces = getattr(env, f"{kind}_spaces") or getattr(env, f"{kind}_space")
    if isinstance(spaces, Mapping):
        return dict(spaces)
    return {agent: getattr(env, f"get_{kind}_space")(agent) for agent in env.possible_agents}


class _MaskAppender:
    """Flattens one agent's observation and appends its action mask."""

    def __init__(self, key: str, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self._key, self._input_space, self._action_space = key, observation_space, action_space
        size = flatdim(observation_space) + get_mask_size(action_space)
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)

    def append(self, observation: Any, info: Any, env: Any = None) -> tuple[np.ndarray, Any]:
        mask = normalize_mask(find_mask(self._key, observation, info, env), self._action_space)
        parts: list[Any] = [flatten(self._input_space, observation), mask]
        return np.concatenate(parts, dtype=np.float32), {**info, ACTION_MASK: mask}


class MaskedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], key: str) -> None:
        super().__init__(env)
        self._appender = _MaskAppender(key, env.observation_space, env.action_space)
        self.observation_space = self._appender.observation_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._appender.append(*self.env.reset(seed=seed, options=options), self.env)

    def step(self, action: Any) -> Any:
        observation, *results, info = self.env.step(action)
        observation, info = self._appender.append(observation, info, self.env)
        return observation, *results, info


class MaskedMultiAgentEnv(MultiAgentEnv):
    def __init__(self, env: MultiAgentEnv, key: str) -> None:
        super().__init__()
        self.env, self.action_spaces = env, get_agent_spaces(env, "action")
        self._appenders = {
            agent: _MaskAppender(key, space, self.action_spaces[agent])
            for agent, space in get_agent_spaces(env, "observation").items()
        }
        self.observation_spaces = {
            agent: appender.observation_space for agent, appender in self._appenders.items()
        }
        self.agents, self.possible_agents = list(env.agents), list(self._appenders)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._append_masks(*self.env.reset(seed=seed, options=options))

    def step(self, action_dict: Any) -> Any:
        observations, *results, infos = self.env.step(action_dict)
        observations, infos = self._append_masks(observations, infos)
        return observations, *results, infos

    def close(self) -> None:
        self.env.close()

    def _append_masks(self, observations: Any, infos: Any) -> tuple[Any, Any]:
        observations, infos = dict(observations), dict(infos)
        for agent, observation in observations.items():
            appended = self._appenders[agent].append(observation, infos.get(agent, {}))
            observations[agent], infos[agent] = appended
        self.agents = list(self.env.agents)
        return observations, infos


def create_masked_env(create_env: Any, key: str, context: Any) -> Any:
    env = create_env(context)
    return (MaskedMultiAgentEnv if isinstance(env, MultiAgentEnv) else MaskedEnv)(env, key)


class RestoreActionMask(ConnectorV2):
    """Follows an observation filter, which normalizes the mask along with the features."""

    def __call__(self, *, batch: Any, episodes: Any, **_: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes):
            observation = np.array(episode.get_observations(-1))
            mask = episode.get_infos(-1)[ACTION_MASK]
            observation[-len(mask) :] = mask
            episode.set_observations(at_indices=-1, new_data=observation)
        return batch
