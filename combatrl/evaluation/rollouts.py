"""Records episodes as the transitions that `evaluate --out FILE.pkl` saves."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.assignment import PolicyAssignment
from combatrl.arena.observations import to_float_observations
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.combat import CombatEnvConfig
from combatrl.envs.external.config import ExternalConfig
from combatrl.envs.external.description import SINGLE_AGENT_ID
from combatrl.envs.external.transition_log import TransitionLog
from combatrl.evaluation.episodes import EpisodeHook, run_episodes
from combatrl.validation.errors import InputError


def record_rollouts(
    config: EnvConfig,
    assignment: PolicyAssignment,
    seeds: np.ndarray,
    rollouts: list[Any],
    save_info: bool,
) -> Iterator[FinishedEpisodes]:
    """Call `run_episodes`, and append each episode's list of transitions to `rollouts`.

    In a multi-agent env, an episode is a dict of such lists by agent id.
    """
    if isinstance(config, ExternalConfig):
        external_hook = _ExternalRolloutHook(rollouts, save_info, config)
        return run_episodes(
            config.observe_envs(external_hook.add_env), assignment, seeds, [external_hook]
        )
    hook = _RolloutHook(rollouts, save_info, isinstance(config, CombatEnvConfig))
    return run_episodes(config, assignment, seeds, [hook])


class _ExternalRolloutHook(EpisodeHook):
    """The rows hold the env's own observations, actions, rewards and infos."""

    def __init__(self, rollouts: list[Any], save_info: bool, config: ExternalConfig) -> None:
        self._rollouts, self._row_length = rollouts, 7 if save_info else 6
        self._kind, self._logs = config.description.kind, list[TransitionLog]()
        if self._kind == "vector" or config.capture_replays:
            raise InputError("--out FILE.pkl: is not for a vector env, or with capture_replays.")

    def add_env(self, env: Any) -> None:
        self._logs.append(TransitionLog(env, self._kind))

    def on_batch_end(self, arena: Arena, episodes: FinishedEpisodes) -> None:
        del self._logs[: -arena.num_envs]  # Those of earlier arenas.
        for log in self._logs:
            rollout = {
                agent: [row[: self._row_length] for row in rows]
                for agent, rows in log.finish_episode().items()
            }
            self._rollouts.append(rollout[SINGLE_AGENT_ID] if self._kind == "single" else rollout)


class _RolloutHook(EpisodeHook):
    def __init__(self, rollouts: list[Any], save_info: bool, is_single_agent: bool) -> None:
        self._rollouts = rollouts
        self._save_info = save_info
        self._is_single_agent = is_single_agent

    def on_batch_start(self, arena: Arena) -> None:
        self._batch_rollouts: list[dict[str, list[Any]]] = [
            {agent: [] for agent in arena.agent_ids} for _ in range(arena.num_envs)
        ]
        # Holds one row per running episode.
        self._observations = to_float_observations(arena.observations[arena.running])

    def on_step(self, arena: Arena, was_running: np.ndarray) -> None:
        env_indices = np.flatnonzero(was_running)
        next_observations = to_float_observations(arena.observations[env_indices])
        for row_index, env_index in enumerate(env_indices.tolist()):
            flags = bool(arena.terminated[env_index]), bool(arena.truncated[env_index])
            for agent_index, rows in enumerate(self._batch_rollouts[env_index].values()):
                index = env_index, agent_index
                row = [self._observations[row_index, agent_index], int(arena.actions[index])]
                row += [next_observations[row_index, agent_index], float(arena.rewards[index])]
                row += flags
                rows.append([*row, _get_info(arena, index)] if self._save_info else row)
        self._observations = next_observations[arena.running[env_indices]]

    def on_batch_end(self, arena: Arena, episodes: FinishedEpisodes) -> None:
        for rollout in self._batch_rollouts:
            self._rollouts.append(rollout[arena.agent_ids[0]] if self._is_single_agent else rollout)


def _get_info(arena: Arena, index: tuple[int, int]) -> dict[str, Any]:
    components = (arena.game.components[index] * arena.weights).tolist()
    info = {
        "action_mask": arena.masks[index].copy(),
        "reward_components": dict(zip(arena.component_names, components, strict=True)),
    }
    if not arena.running[index[0]]:
        outcomes = arena.game.outcomes[index].tolist()
        info["outcome"] = dict(zip(arena.outcome_names, outcomes, strict=True))
    return info
