"""Seeded evaluation episodes from an RLlib env runner, on any env."""

import copy
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.core import COMPONENT_RL_MODULE
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.spaces.space_utils import unbatch

from combatrl.algorithms.rllib_builtin.action_masks import MaskedEnv, MaskedMultiAgentEnv


class EpisodeResult(NamedTuple):
    episode_return: float
    length: int
    #: The rows of `evaluate --out FILE.pkl`, if they were requested.
    rollout: Any


class _ObservationRecorder:
    """Wraps an env, and keeps its latest observation."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **kwargs: Any) -> Any:
        self.observation, info = self._env.reset(**kwargs)
        return self.observation, info

    def step(self, action: Any) -> Any:
        self.observation, *results = self._env.step(action)
        return self.observation, *results


def _record_unmasked_observations(vector_env: Any) -> _ObservationRecorder | None:
    """Insert a recorder under the wrapper that appends the action mask, if there is one."""
    env = next(iter(getattr(vector_env.unwrapped, "envs", ())), None)
    while env is not None and not isinstance(env, MaskedEnv | MaskedMultiAgentEnv):
        env = vars(env).get("env")
    if env is None:
        return None
    recorder: Any = _ObservationRecorder(env.env)
    env.env = recorder
    return recorder


class _EvaluationEnv:
    """Wraps a runner's vector env of size 1 to seed it, and to record its unprocessed values.

    RLlib resets every episode with the same seed, and its connectors overwrite the observations
    in an episode object, which also holds the actions from before they were scaled.
    """

    def __init__(self, env: Any, is_multi_agent: bool, is_recording: bool) -> None:
        self._env, self._is_multi_agent, self._is_recording = env, is_multi_agent, is_recording
        self.episode_seed = 0
        self.episode: Any = None
        self._unmasked = _record_unmasked_observations(env) if is_recording else None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self._env.reset(seed=self.episode_seed, options=options)
        if self._is_recording:
            observation, info = self._copy_observation(observations), copy.deepcopy(infos[0])
            if self._is_multi_agent:
                self.episode = MultiAgentEpisode()
                self.episode.add_env_reset(observations=observation, infos=info)
            else:
                self.episode = SingleAgentEpisode()
                self.episode.add_env_reset(observation, info)
        return observations, infos

    def step(self, actions: Any) -> Any:
        action = self._copy_first(actions) if self._is_recording else None
        result = observations, rewards, terminated, truncated, infos = self._env.step(actions)
        if self._is_recording:
            values = (
                self._copy_observation(observations),
                action,
                rewards[0],
                copy.deepcopy(infos[0]),
            )
            if self._is_multi_agent:
                self.episode.add_env_step(
                    *values, terminateds=dict(terminated[0]), truncateds=dict(truncated[0])
                )
            else:
                self.episode.add_env_step(
                    *values, terminated=bool(terminated[0]), truncated=bool(truncated[0])
                )
        return result

    def _copy_observation(self, observations: Any) -> Any:
        if self._unmasked:
            return copy.deepcopy(self._unmasked.observation)
        return self._copy_first(observations)

    def _copy_first(self, batch: Any) -> Any:
        return copy.deepcopy(batch[0] if self._is_multi_agent else unbatch(batch)[0])


def play_episodes(
    runner: Any, seeds: Iterable[int], is_recording: bool, save_info: bool
) -> Iterator[EpisodeResult]:
    """Run one episode per seed. Each depends only on its seed, and not on earlier episodes."""
    runner.env = env = _EvaluationEnv(runner.env, runner.config.is_multi_agent, is_recording)
    initial_state = runner.get_state(not_components=COMPONENT_RL_MODULE)
    for seed in seeds:
        # Resets stateful connectors, and the timestep of an exploration schedule.
        runner.set_state(copy.deepcopy(initial_state))
        env.episode_seed = seed
        _seed_global_generators(seed)
        (episode,) = runner.sample(num_episodes=1)
        # The runner keeps every finished episode until its metrics are read.
        runner.get_metrics()
        rollout = _convert_to_rows(env.episode, save_info) if is_recording else None
        yield EpisodeResult(float(episode.get_return()), len(episode), rollout)


def _seed_global_generators(seed: int) -> None:
    """For action sampling, and for envs that ignore `reset(seed=...)`. NumPy takes 32 bits."""
    python_seed, numpy_seed, torch_seed = (
        np.random.SeedSequence(seed, spawn_key=[1]).generate_state(3).tolist()
    )
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    torch.manual_seed(torch_seed)


def _convert_to_rows(episode: Any, save_info: bool) -> Any:
    if isinstance(episode, MultiAgentEpisode):
        episodes = episode.agent_episodes.items()
        return {
            agent: _convert_to_rows(agent_episode, save_info) for agent, agent_episode in episodes
        }
    rows = []
    for step in range(len(episode)):
        is_last = step == len(episode) - 1
        row = [episode.get_observations(step), episode.get_actions(step)]
        row += [episode.get_observations(step + 1), episode.get_rewards(step)]
        row += [is_last and episode.is_terminated, is_last and episode.is_truncated]
        rows.append(row + [episode.get_infos(step + 1)] * save_info)
    return rows
