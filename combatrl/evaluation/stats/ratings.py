"""Bradley-Terry ratings, on the Elo scale: 400 points are odds of 10 to 1."""

import numpy as np
from scipy.special import expit

_ELO_PER_LOGIT = 400 / np.log(10)
_RESAMPLE_COUNT = 400


def fit_ratings(points: np.ndarray) -> np.ndarray:
    """Fit ratings with mean 0 to `points[i, j]`: i's wins over j, plus half their draws.

    A prior of one draw per pair keeps the rating of an unbeaten policy finite.
    """
    count = len(points)
    points = points + 0.5 * (1 - np.eye(count))
    episode_counts, strengths = points + points.T, np.zeros(count)
    for _ in range(200):
        expected = expit(strengths[:, None] - strengths)
        curvature = episode_counts * expected * expected.T
        # Newton's method. Adding 1 constrains the mean, which the results do not determine.
        hessian = np.diag(curvature.sum(1)) - curvature + 1
        step = np.linalg.solve(hessian, (points - episode_counts * expected).sum(1))
        strengths += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            break
    return strengths * _ELO_PER_LOGIT


def compute_rating_intervals(points_by_seed: np.ndarray) -> np.ndarray:
    """Return 95% bootstrap intervals `[policies, 2]` from `[seeds, policies, policies]`.

    Whole seeds are resampled, since all episodes of a seed share its spawn positions. One
    pseudo-seed with random outcomes is added, so that a few seeds that agree do not give a
    zero-width interval.
    """
    rng, (seed_count, policy_count, _) = np.random.default_rng(0), points_by_seed.shape
    ratings = []
    for _ in range(_RESAMPLE_COUNT):
        weights = rng.multinomial(seed_count, np.full(seed_count + 1, 1 / (seed_count + 1))).astype(
            np.float32
        )
        random_wins = rng.integers(0, 2, (policy_count, policy_count))
        prior_points = 2 * (np.triu(random_wins, 1) + np.triu(1 - random_wins, 1).T)
        ratings.append(
            fit_ratings(np.tensordot(weights[:-1], points_by_seed, 1) + weights[-1] * prior_points)
        )
    return np.percentile(ratings, [2.5, 97.5], axis=0).T
