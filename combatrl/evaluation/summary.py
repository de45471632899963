"""Outcome rates and mean rewards of the evaluated agents, with confidence intervals."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from combatrl.arena.arena import FinishedEpisodes
from combatrl.arena.assignment import PolicyAssignment
from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.episodes import run_episodes
from combatrl.evaluation.metrics import LENGTH, RETURN
from combatrl.evaluation.stats.intervals import compute_rate_interval, compute_sample_interval


def evaluate_assignment(
    config: EnvConfig, assignment: PolicyAssignment, seeds: np.ndarray
) -> dict[str, Any]:
    return summarize_episodes(config, assignment, seeds, run_episodes(config, assignment, seeds))


def compute_result_columns(
    config: EnvConfig, episodes: FinishedEpisodes, agents: slice = slice(None)
) -> dict[str, np.ndarray]:
    """Return each episode's outcomes, return and length, averaged over the evaluated `agents`."""
    outcomes = dict(zip(config.outcome_names, episodes.outcomes[:, agents].mean(1).T, strict=True))
    return outcomes | {"return": episodes.returns[:, agents].mean(1), "length": episodes.lengths}


def summarize_episodes(
    config: EnvConfig,
    assignment: PolicyAssignment,
    seeds: np.ndarray,
    batches: Iterable[FinishedEpisodes],
) -> dict[str, Any]:
    """Aggregate `batches`. Each episode counts once, with its mean over the evaluated agents."""
    arena = config.create_arena(1, assignment=assignment)
    outcomes = np.zeros((len(arena.agent_ids), len(arena.outcome_names)))
    components, returns, lengths = np.zeros(len(arena.component_names)), [], []
    for episodes in batches:
        outcomes += episodes.outcomes.sum(0)
        components += episodes.components.mean(1).sum(0)
        returns.append(episodes.returns.mean(1))
        lengths.append(episodes.lengths)

    episode_count = len(seeds)
    results: dict[str, Any] = {"episodes": episode_count, "first_seed": int(seeds[0])}
    intervals: dict[str, Any] = {}
    for name, successes in zip(arena.outcome_names, outcomes.mean(0).tolist(), strict=True):
        results[f"{name}_rate"] = successes / episode_count
        intervals[f"{name}_rate"] = compute_rate_interval(successes, episode_count)
    for name, batch_values in ((RETURN, returns), (LENGTH, lengths)):
        values = np.concatenate(batch_values)
        results[name] = float(values.mean())
        intervals[name] = compute_sample_interval(values)
    if arena.monitors:
        satisfied_counts = dict(zip(arena.agent_ids, outcomes[:, -1].tolist(), strict=True))
        results["satisfaction"] = {
            agent: satisfied_counts[agent] / episode_count for agent in satisfied_counts
        }
        results["satisfaction_intervals"] = {
            agent: compute_rate_interval(satisfied_counts[agent], episode_count)
            for agent in satisfied_counts
        }
    means = dict(zip(arena.component_names, (components / episode_count).tolist(), strict=True))
    return results | {"intervals": intervals, "reward_components": means}
