"""Nash averaging (Balduzzi et al. 2018, arXiv:1806.02643), a ranking that allows for cycles."""

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import LinearConstraint, linprog, minimize
from scipy.special import xlogy

_RESAMPLE_COUNT = 200
_TOLERANCE = 1e-9


def solve_max_entropy_nash(payoffs: np.ndarray) -> np.ndarray:
    """Return the distribution `p` of maximum entropy with `payoffs @ p <= 0`.

    `payoffs` is antisymmetric, and `payoffs[i, j]` is positive if strategy i beats j.
    """
    count = len(payoffs)
    payoffs = payoffs / (np.abs(payoffs).max() or 1)
    # By strict complementarity, some equilibrium gives each strategy either a positive weight or a
    # negative payoff. Maximising the least such margin finds the support of all equilibria.
    solution = linprog(
        np.append(np.zeros(count), -1),
        np.block([[payoffs, np.zeros((count, 1))], [payoffs - np.eye(count), np.ones((count, 1))]]),
        np.zeros(2 * count),
        [np.append(np.ones(count), 0)],
        [1],
    ).x[:count]
    is_used = solution > -payoffs @ solution
    start, columns = solution[is_used], payoffs[:, is_used]
    # The equilibria differ along the directions that keep the total weight and the used payoffs.
    directions = null_space(np.vstack([columns[is_used], np.ones(len(start))]), _TOLERANCE)
    weights = np.zeros(count)
    weights[is_used] = (
        _maximize_entropy(start, directions, columns[~is_used]) if directions.size else start
    )
    return weights.clip(0) / weights.clip(0).sum()


def _maximize_entropy(start: np.ndarray, directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Maximise the entropy of `p = start + directions @ x`, subject to `rows @ p <= 0`."""

    def compute_negative_entropy(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        weights = (start + directions @ offsets).clip(_TOLERANCE)
        return xlogy(weights, weights).sum(), np.log(weights) @ directions

    rows = np.vstack([rows, -np.eye(len(start))])
    result = minimize(
        compute_negative_entropy,
        np.zeros(directions.shape[1]),
        method="SLSQP",
        jac=True,
        constraints=LinearConstraint(rows @ directions, ub=-rows @ start),
        options={"ftol": 1e-13, "maxiter": 500},
    )
    return start + directions @ result.x


def resample_payoffs(payoffs_by_seed: np.ndarray) -> np.ndarray:
    """Return bootstrap means `[resamples, n, n]` of `[n, n, seeds]` payoffs from -0.5 to 0.5.

    Whole seeds are resampled, since all episodes of a seed share its spawn positions. One
    pseudo-seed with random winners is added, so that a few seeds that agree do not give a
    zero-width interval.
    """
    rng, (count, _, seed_count) = np.random.default_rng(0), payoffs_by_seed.shape
    resampled = np.zeros((_RESAMPLE_COUNT, count, count))
    for payoffs in resampled:
        weights = np.bincount(rng.integers(0, seed_count + 1, seed_count), minlength=seed_count + 1)
        prior = np.triu(rng.integers(0, 2, (count, count)) - 0.5, 1)
        totals = payoffs_by_seed @ weights[:-1].astype(payoffs_by_seed.dtype)
        payoffs[:] = (totals + weights[-1] * (prior - prior.T)) / seed_count
    return resampled
