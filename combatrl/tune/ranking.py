"""Ranks a sweep's candidates, and tests whether the best one's lead is significant."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from combatrl.evaluation.stats.intervals import (
    Interval,
    MeanEstimate,
    compute_difference_interval,
    compute_mean_interval,
    compute_rate_interval,
    compute_rate_variance,
)
from combatrl.tune.space import Params


class Scores(NamedTuple):
    """One score for each training seed, all from the same episodes."""

    by_seed: dict[str, float]
    #: None unless the metric is a rate.
    episode_count: int | None

    @property
    def mean(self) -> float:
        return float(np.mean([*self.by_seed.values()]))

    @property
    def interval(self) -> Interval | None:
        """The interval over seeds. For a rate, it covers the binomial interval too."""
        count = len(self.by_seed)
        seed_interval = compute_mean_interval(self.mean, self._standard_deviation, count)
        if not (seed_interval and self.episode_count):
            return seed_interval
        low, high = compute_rate_interval(self.mean * self.episode_count, self.episode_count)
        return max(0.0, min(low, seed_interval[0])), min(1.0, max(high, seed_interval[1]))

    @property
    def estimate(self) -> MeanEstimate:
        """All seeds play the same episodes, so more seeds do not reduce the episode variance."""
        count = len(self.by_seed)
        episode_variance = (
            compute_rate_variance(self.mean, self.episode_count) if self.episode_count else 0
        )
        return MeanEstimate(self._standard_deviation**2 / count + episode_variance, count - 1)

    @property
    def _standard_deviation(self) -> float:
        return float(np.std([*self.by_seed.values()], ddof=len(self.by_seed) > 1))


class CandidateResult(NamedTuple):
    trial_name: str
    params: Params
    #: finished, stopped (by the scheduler), unfinished or failed.
    status: str
    env_steps: int = 0
    scores: Scores | None = None
    #: A finalist's, from new training seeds and new episodes.
    final_scores: Scores | None = None
    error: str | None = None


def rank_candidates(results: Sequence[CandidateResult], mode: str) -> list[CandidateResult]:
    """Sort finalists first, then the finished candidates, then the others by their steps."""
    sign = -1 if mode == "max" else 1

    def get_sort_key(result: CandidateResult) -> tuple[float, ...]:
        if result.status == "failed" or not (scores := result.final_scores or result.scores):
            return (4 + (result.status == "failed"),)
        if result.status == "finished":
            return (result.final_scores is None, sign * scores.mean)
        return (2, -result.env_steps, sign * scores.mean)

    return sorted(results, key=get_sort_key)


def compute_lead_interval(
    best: Scores, other: Scores, mode: str, pair_count: int = 1
) -> Interval | None:
    """Welch's 95% interval for how much better `best` is, corrected for `pair_count` pairs."""
    difference = (best.mean - other.mean) * (1 if mode == "max" else -1)
    return compute_difference_interval(
        difference,
        best.estimate,
        other.estimate,
        pair_count,
        1.0 if best.episode_count else math.inf,
    )
