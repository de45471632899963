"""Aggregates over runs that have one score each, such as a point of a learning curve."""

import numpy as np

from combatrl.evaluation.stats.estimates import (
    RESAMPLE_COUNT,
    Estimate,
    compute_interquartile_mean,
    widen_bootstrap_interval,
)
from combatrl.evaluation.stats.intervals import MeanEstimate, compute_rate_interval


def estimate_from_runs(scores: np.ndarray, is_rate: bool) -> Estimate:
    """Estimate the interquartile mean of `scores[runs]`, or of `scores[tasks, runs]`.

    The bootstrap is stratified: it resamples runs within each task. One run gives no interval.
    """
    count, value = scores.shape[-1], float(compute_interquartile_mean(scores.ravel()))
    if count == 1:
        return Estimate(value, None, MeanEstimate(0, 0), scores, scores[None])
    indices = np.random.default_rng(0).integers(0, count, (RESAMPLE_COUNT, *scores.shape))
    resampled = np.take_along_axis(scores[None], indices, -1)
    values = compute_interquartile_mean(resampled.reshape(RESAMPLE_COUNT, -1))
    # Resampling n runs shrinks their variance by (n - 1) / n.
    variance = float(values.var()) * count / (count - 1)
    uncertainty = MeanEstimate(variance, (count - 1) * _count_effective_tasks(scores))
    interval = widen_bootstrap_interval(value, values, uncertainty, is_rate)
    return Estimate(value, interval, uncertainty, scores, resampled)


def compute_performance_profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return `[thresholds, 3]`: the fraction of `scores` above each, and its exact 95% interval."""
    counts = (scores > thresholds[:, None]).sum(1).tolist()
    return np.array(
        [(count / len(scores), *compute_rate_interval(count, len(scores))) for count in counts]
    )


def _count_effective_tasks(scores: np.ndarray) -> int:
    """Return Satterthwaite's number of tasks whose runs make the interquartile mean vary."""
    variances = scores.clip(*np.percentile(scores, [25, 75])).var(-1)
    return int(variances.sum() ** 2 / np.sum(variances**2) + 1e-9) if variances.any() else 1
