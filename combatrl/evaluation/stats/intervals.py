"""95% confidence intervals and significance tests."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv, stdtrit

Interval = tuple[float, float]
_TAIL_PROBABILITY = 0.025


class MeanEstimate(NamedTuple):
    """The sampling variance of an estimated mean, and its degrees of freedom."""

    variance: float
    degrees_of_freedom: int


def compute_rate_interval(successes: float, trials: int, family_size: int = 1) -> Interval:
    """Return the exact Clopper-Pearson interval, whose coverage is at least 95%.

    The Bonferroni correction makes `family_size` such intervals hold jointly.
    """
    failures, tail = trials - successes, _TAIL_PROBABILITY / family_size
    low = betaincinv(successes, failures + 1, tail) if successes > 0 else 0.0
    high = betaincinv(successes + 1, failures, 1 - tail) if failures > 0 else 1.0
    return float(low), float(high)


def compute_score_interval(scores: np.ndarray) -> Interval:
    """Return an interval for the mean of `scores` in [-1, 1], which has a width if all are equal.

    It is that of a rate, whose variance is the largest that a bounded score with its mean can have.
    """
    low, high = compute_rate_interval((float(scores.sum()) + len(scores)) / 2, len(scores))
    return 2 * low - 1, 2 * high - 1


def compute_rate_variance(rate: float, trials: int) -> float:
    """Return the Agresti-Coull variance of `rate`, which is positive even at 0 and 1."""
    rate = (rate * trials + 2) / (trials + 4)
    return rate * (1 - rate) / trials


def compute_difference_interval(
    difference: float,
    first: MeanEstimate,
    second: MeanEstimate,
    family_size: int = 1,
    max_difference: float = math.inf,
) -> Interval | None:
    """Return Welch's interval for `difference`, clipped to `max_difference` in magnitude.

    It has the Bonferroni correction for `family_size` comparisons.
    """
    if min(first.degrees_of_freedom, second.degrees_of_freedom) < 1:
        return None
    if not (variance := first.variance + second.variance):
        return difference, difference
    degrees_of_freedom = variance**2 / sum(
        estimate.variance**2 / estimate.degrees_of_freedom for estimate in (first, second)
    )
    quantile = float(stdtrit(degrees_of_freedom, 1 - _TAIL_PROBABILITY / family_size))
    half_width = quantile * math.sqrt(variance)
    low, high = difference - half_width, difference + half_width
    return max(low, -max_difference), min(high, max_difference)


def compute_gain_lower_bound(before: np.ndarray, after: np.ndarray, family_size: int = 1) -> float:
    """Return a lower confidence bound on the increase in a rate, from paired boolean outcomes."""
    min_gain_rate, _ = compute_rate_interval(int((after > before).sum()), len(before), family_size)
    _, max_loss_rate = compute_rate_interval(int((after < before).sum()), len(before), family_size)
    return min_gain_rate - max_loss_rate


def differs_from_zero(differences: np.ndarray, family_size: int = 1) -> bool:
    """Apply the exact two-sided sign test at 5%, Bonferroni-corrected for `family_size` tests."""
    positive, negative = int((differences > 0).sum()), int((differences < 0).sum())
    return bool(
        bdtr(min(positive, negative), positive + negative, 0.5) < _TAIL_PROBABILITY / family_size
    )


def compute_mean_interval(mean: float, std: float, count: int) -> Interval | None:
    """Return Student's interval from the sample standard deviation, or None if `count` < 2."""
    if count < 2:
        return None
    half_width = float(stdtrit(count - 1, 1 - _TAIL_PROBABILITY)) * std / math.sqrt(count)
    return mean - half_width, mean + half_width


def compute_sample_interval(values: np.ndarray) -> Interval | None:
    """Return Student's interval for the mean of `values`."""
    count = len(values)
    return compute_mean_interval(float(values.mean()), float(values.std(ddof=count > 1)), count)
