"""Computes the metrics under `env_runners` from finished episodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.objective import SATISFIED

#: One value for each finished episode, by metric name. A `/` in a name nests the result.
EpisodeMetrics = dict[str, np.ndarray]

#: A result key: whether the metrics window is full, and even the longest episodes could be in it.
EPISODE_METRICS_SETTLED = "match_metrics_settled"
#: The fraction of episodes in which a trained policy violated its goal, and their total number.
VIOLATION_RATE, NUM_VIOLATIONS = "violation_rate", "num_violations_lifetime"
_METRICS_WITH_MIN_MAX = ("episode_return", "episode_len")
#: These ignore NaN.
_EXTREMA = {"min": np.fmin, "max": np.fmax}


def compute_episode_metrics(arena: Arena, episodes: FinishedEpisodes) -> EpisodeMetrics:
    """Sum rewards, and average outcomes, over the agents that a trained policy controlled."""
    is_trained = np.array([player.learns for player in arena.seating.players])
    agent_mask = is_trained[arena.select_agent_columns(episodes.seating)][..., None]
    # With pools, an episode may have no trained policy.
    episode_mask = agent_mask.any((1, 2))
    episodes, agent_mask = episodes.where(episode_mask), agent_mask[episode_mask]
    components = (episodes.components * agent_mask).sum(1)
    outcomes = (episodes.outcomes * agent_mask).sum(1) / agent_mask.sum(1)
    violation_metrics = {}
    if arena.monitors:
        violations = _find_violations(arena, episodes) & agent_mask[..., 0]
        violation_metrics[VIOLATION_RATE] = violations.any(1)
    return {
        "episode_return": components.sum(1),
        "episode_len": episodes.lengths,
        **_compute_policy_metrics(arena, episodes),
        **violation_metrics,
        **{
            f"{name}_rate": column
            for name, column in zip(arena.outcome_names, outcomes.T, strict=True)
        },
        **{
            f"reward/{name}": column
            for name, column in zip(arena.component_names, components.T, strict=True)
        },
    }


def _find_violations(arena: Arena, episodes: FinishedEpisodes) -> np.ndarray:
    """Return `[episodes, agents]`: whether each agent's goal ended in a violating state."""
    assert arena.monitors
    goals, violations = arena.monitors.automata, np.empty(episodes.goal_states.shape, bool)
    for index, states in enumerate(episodes.goal_states.T):
        violations[:, index] = np.take(goals[index].violating, states)
    return violations


def _compute_policy_metrics(arena: Arena, episodes: FinishedEpisodes) -> EpisodeMetrics:
    """With several agents, return each trained policy's means. NaN where it did not act."""
    if len(arena.agent_ids) < 2:
        return {}
    player_indices, metrics = arena.select_agent_columns(episodes.seating), {}
    columns = {"module_episode_returns_mean": episodes.returns}
    for index, name in enumerate(arena.outcome_names):
        if name in ("win", SATISFIED):
            columns[f"module_{name}_rate"] = episodes.outcomes[..., index]
    for index, player in enumerate(arena.seating.players):
        if player.learns:
            agent_mask = np.where(player_indices == index, 1.0, 0.0)
            agent_counts = np.where(agent_mask.any(1), agent_mask.sum(1), np.nan)
            for group, column in columns.items():
                metrics[f"{group}/{player.name}"] = (column * agent_mask).sum(1) / agent_counts
    return metrics


def get_reductions(name: str) -> dict[str, str]:
    """Return the result keys of the episode metric `name`, with the reduction of each."""
    if name in _METRICS_WITH_MIN_MAX:
        return {f"{name}_{reduction}": reduction for reduction in ("mean", "min", "max")}
    return {name: "mean"}


def list_metric_names(arena: Arena) -> list[str]:
    names = compute_episode_metrics(arena, arena.get_empty_episodes())
    return [metric for name in names for metric in get_reductions(name)]


def count_episodes(batches: Sequence[EpisodeMetrics]) -> int:
    return sum(len(batch["episode_len"]) for batch in batches)


class MetricsWindow:
    """Holds all episodes since the last `reduce`, or the last `size` episodes if that is more."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._batches: list[EpisodeMetrics] = []
        self._new_count = 0

    def extend(self, batches: Sequence[EpisodeMetrics]) -> None:
        self._batches += batches
        self._new_count += count_episodes(batches)

    @property
    def is_full(self) -> bool:
        return count_episodes(self._batches) >= self._size

    def reduce(self) -> dict[str, Any]:
        episode_count = max(self._size, self._new_count)
        window = {
            name: np.concatenate([batch[name] for batch in self._batches])[-episode_count:]
            for name in self._batches[0]
        }
        self._batches, self._new_count = [window], 0
        results: dict[str, Any] = {}
        # One NumPy call for all means is faster than one call for each.
        table = np.array(list(window.values()), float)
        is_valid = ~np.isnan(table)
        with np.errstate(invalid="ignore"):
            means = np.where(is_valid, table, 0).sum(1) / is_valid.sum(1)
        for name, row, mean in zip(window, table, means.tolist(), strict=True):
            for metric, reduction in get_reductions(name).items():
                group, _, key = metric.rpartition("/")
                extremum = _EXTREMA.get(reduction)
                value = float(extremum.reduce(row, initial=np.nan)) if extremum else mean
                (results.setdefault(group, {}) if group else results)[key] = value
        return results
