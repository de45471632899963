"""Tests of maximum-entropy Nash averaging against equilibria that are known in closed form."""

import numpy as np
import pytest

from combatrl.evaluation.stats.nash import resample_payoffs, solve_max_entropy_nash

#: 0 beats 1 at 70%, 1 beats 2 at 80%, and 2 beats 0 at 60%.
CYCLE = np.array([[0, 0.2, -0.1], [-0.2, 0, 0.3], [0.1, -0.3, 0]])


@pytest.mark.parametrize(
    ("payoffs", "expected"),
    [
        (CYCLE, [1 / 2, 1 / 6, 1 / 3]),
        (CYCLE[np.ix_([0, 0, 1, 2], [0, 0, 1, 2])], [1 / 4, 1 / 4, 1 / 6, 1 / 3]),
        (np.zeros((4, 4)), [1 / 4] * 4),
        (np.zeros((1, 1)), [1]),
        ([[0, 1e-7], [-1e-7, 0]], [1, 0]),
        # 0 and 1 tie. Strategy 2 exploits any mix of them with less than 3/4 on 0.
        ([[0, 0, 0.1], [0, 0, -0.3], [-0.1, 0.3, 0]], [3 / 4, 1 / 4, 0]),
    ],
)
def test_the_equilibrium_has_maximum_entropy(payoffs, expected):
    assert solve_max_entropy_nash(np.array(payoffs)) == pytest.approx(expected, abs=1e-6)


def test_no_strategy_beats_the_equilibrium_and_copies_share_their_weight():
    rng = np.random.default_rng(0)
    for count in range(2, 30):
        upper = np.triu(rng.integers(-1, 2, (count, count)) / 2, 1)
        indices = [*range(count), 0]
        payoffs = (upper - upper.T)[np.ix_(indices, indices)]
        weights = solve_max_entropy_nash(payoffs)
        assert (payoffs @ weights).max() < 1e-7
        assert weights[0] == pytest.approx(weights[-1], abs=1e-5)


def test_resampled_payoffs_have_the_standard_error_of_the_mean():
    payoffs = np.zeros((2, 2, 400), np.float32)
    payoffs[0, 1] = [0.5, -0.5] * 200
    payoffs[1, 0] = -payoffs[0, 1]
    resampled = resample_payoffs(payoffs)
    assert resampled[:, 0, 1].std() == pytest.approx(0.5 / 20, rel=0.15)
    assert (resampled == -resampled.swapaxes(1, 2)).all()
