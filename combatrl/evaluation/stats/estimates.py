"""Estimates a method's score over its training seeds (Agarwal et al. 2021, arXiv:2108.13264).

In the paper each task has its own runs. Here one run plays every opponent, so runs are resampled
whole and episodes are resampled within each opponent. A percentile interval from a few runs is too
narrow, so it is widened to reach its nominal coverage.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from combatrl.evaluation.stats.intervals import (
    Interval,
    MeanEstimate,
    compute_mean_interval,
    compute_rate_interval,
    compute_rate_variance,
)

RESAMPLE_COUNT = 2000
#: Above this many episodes, block means are resampled, which gives the same variance.
_MAX_BLOCKS = 500


class Estimate(NamedTuple):
    value: float
    interval: Interval | None
    uncertainty: MeanEstimate
    #: `[runs]` or `[tasks, runs]`
    run_means: np.ndarray
    #: `[resamples, *run_means.shape]`
    resampled: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        return {"value": self.value, "interval": self.interval}


def compute_interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of `values` along the last axis."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def estimate_score(scores: np.ndarray, strata: np.ndarray, is_rate: bool) -> Estimate:
    """Estimate the interquartile mean over runs from `scores[runs, episodes]`.

    With one run, the interval describes that policy and not its training method.
    """
    (run_count, episode_count), run_means = scores.shape, scores.mean(1)
    value = float(compute_interquartile_mean(run_means))
    # The uncertainty from episode sampling alone.
    std = float(scores.mean(0).std(ddof=episode_count > 1))
    min_variance = max(
        std**2 / episode_count, is_rate and compute_rate_variance(value, episode_count)
    )
    episode_interval = (
        compute_rate_interval(value * episode_count, episode_count)
        if is_rate
        else compute_mean_interval(value, std, episode_count)
    )
    if run_count == 1 or not episode_interval:
        uncertainty = MeanEstimate(min_variance, episode_count - 1)
        return Estimate(value, episode_interval, uncertainty, run_means, run_means[None])

    resampled = resample_run_means(scores, strata)
    values = compute_interquartile_mean(resampled)
    # Resampling n runs shrinks their variance by (n - 1) / n, and holds the opponents' mix fixed.
    variance = float(values.var()) * run_count / (run_count - 1)
    variance += _compute_opponent_variance(scores.mean(0), strata)
    count = min(run_count, max(episode_count, 2))
    widened = widen_bootstrap_interval(value, values, MeanEstimate(variance, count - 1), is_rate)
    interval = _merge_intervals(widened, episode_interval)
    uncertainty = MeanEstimate(max(variance, min_variance), count - 1)
    return Estimate(value, interval, uncertainty, run_means, resampled)


def widen_bootstrap_interval(
    value: float, resampled_values: np.ndarray, uncertainty: MeanEstimate, is_rate: bool
) -> Interval:
    """Return the union of the percentile interval and Student's interval from `uncertainty`."""
    count = uncertainty.degrees_of_freedom + 1
    t_interval = compute_mean_interval(value, math.sqrt(uncertainty.variance * count), count)
    low, high = _merge_intervals(_compute_percentile_interval(resampled_values), t_interval)
    return (max(low, 0.0), min(high, 1.0)) if is_rate else (low, high)


def resample_run_means(scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return mean scores `[resamples, runs]`. All runs of a resample share its episodes."""
    rng, (run_count, episode_count) = np.random.default_rng(0), scores.shape
    totals = np.zeros((RESAMPLE_COUNT, run_count))
    for stratum in np.unique(strata):
        stratum_scores = scores[:, strata == stratum]
        size = stratum_scores.shape[1]
        count = min(size, max(20, size * _MAX_BLOCKS // episode_count))
        starts = np.arange(count) * size // count
        means = np.add.reduceat(stratum_scores, starts, 1) / np.diff(starts, append=size)
        totals += size * means.T[rng.integers(0, count, (RESAMPLE_COUNT, count))].mean(1)
    return np.take_along_axis(totals / episode_count, rng.integers(0, run_count, totals.shape), 1)


def compute_improvement_probability(first: Estimate, second: Estimate) -> tuple[float, Interval]:
    """Return the probability that a run of `first` outscores one of `second`, with its interval.

    Ties count as one half. With several tasks, it is the mean of the tasks' probabilities.
    """
    task_probabilities = _compute_superiority(first.run_means, second.run_means)
    probability = float(np.mean(task_probabilities))
    # Both were resampled with one seed, so equal rows would pick the same runs.
    resampled = _compute_superiority(first.resampled, np.roll(second.resampled, 1, 0))
    resampled = resampled.reshape(len(resampled), -1).mean(1)
    score_interval = _compute_newcombe_interval(
        probability, first.run_means.shape[-1], second.run_means.shape[-1], task_probabilities.size
    )
    return probability, _merge_intervals(_compute_percentile_interval(resampled), score_interval)


def _compute_opponent_variance(episode_means: np.ndarray, strata: np.ndarray) -> float:
    """Return the variance that sampling the opponents adds to a mean score."""
    _, stratum_indices = np.unique(strata, return_inverse=True)
    means = np.bincount(stratum_indices, episode_means) / np.bincount(stratum_indices)
    return float(means[stratum_indices].var() / max(len(episode_means) - 1, 1))


def _compute_superiority(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (np.sign(first[..., None] - second[..., None, :]).mean((-2, -1)) + 1) / 2


def _compute_newcombe_interval(probability: float, m: int, n: int, task_count: int) -> Interval:
    """Return method 5 of Newcombe (2006) for U / mn, which has nonzero width at 0 and 1.

    The variance of a mean over tasks is at most that of one task divided by `task_count`.
    """
    theta = np.linspace(0, 1, 2001)
    overlap = (1 - theta) / (2 - theta) + theta / (1 + theta)
    variance = theta * (1 - theta) * (1 + ((m + n) / 2 - 1) * overlap) / task_count
    accepted = theta[(probability - theta) ** 2 <= ndtri(0.975) ** 2 * variance / (m * n)]
    return float(accepted[0]), float(accepted[-1])


def _compute_percentile_interval(values: np.ndarray) -> Interval:
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    return low, high


def _merge_intervals(*intervals: Interval | None) -> Interval:
    lows, highs = zip(*filter(None, intervals), strict=True)
    return min(lows), max(highs)
