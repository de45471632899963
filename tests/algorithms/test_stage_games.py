import numpy as np
import pytest

from combatrl.algorithms.q_learning.tabular.stage_games import StageGame, solve_stage_game
from combatrl.jit.decorators import kernel


@kernel
def _solve(game):
    solve_stage_game(game)


def solve(payoffs, masks=1):
    """Each player's `payoffs` are indexed by its own action first."""
    game = StageGame.allocate(len(payoffs[0]))
    game.payoffs[:], game.masks[:] = payoffs, masks
    _solve(game)
    return game.strategies


@pytest.mark.parametrize(
    ("payoffs", "expected"),
    [
        # Stag Hunt has two pure equilibria, and stag pays more.
        ([[[3, 3], [0, 4]]] * 2, [[0, 1], [0, 1]]),
        # In the prisoner's dilemma, the largest sum is no equilibrium.
        ([[[3, 0], [5, 1]]] * 2, [[0, 1], [0, 1]]),
        # An inspection game: each mixture makes the other player indifferent.
        ([[[3, 0], [0, 1]], [[0, 1], [4, 0]]], [[0.2, 0.8], [0.25, 0.75]]),
        # Rock, paper and scissors, where rock wins double.
        ([[[0, -1, 2], [1, 0, -1], [-2, 1, 0]]] * 2, [[0.25, 0.5, 0.25]] * 2),
    ],
)
def test_known_equilibrium(payoffs, expected):
    np.testing.assert_allclose(solve(payoffs), expected, atol=1e-12)


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-9, 1e-6, 1])
def test_no_legal_deviation_gains_in_degenerate_games(noise):
    rng, mixed_count = np.random.default_rng(0), 0
    for index in range(600):
        size = rng.integers(2, 9)
        payoffs = rng.integers(3, size=(2, size, size)) + noise * rng.random((2, size, size))
        if index % 3:
            payoffs[1] = -payoffs[0].T
        masks = rng.random((2, size)) < 0.8
        masks[:, rng.integers(size)] = True
        strategies = solve(payoffs, masks)
        mixed_count += strategies.max() < 1
        assert strategies.sum(1) == pytest.approx(1)
        assert not strategies[~masks].any()
        values = np.einsum("pab,pb->pa", payoffs, strategies[::-1])
        gains = np.where(masks, values, -np.inf).max(1) - (values * strategies).sum(1)
        assert gains.max() < 1e-5
    assert mixed_count > 100
