"""Finds a Nash equilibrium of a two-player matrix game, in a kernel."""

from typing import NamedTuple

import numpy as np

from combatrl.jit.decorators import helper, subroutine

_TOLERANCE = 1e-11
_MAX_PIVOTS_PER_ACTION = 50
#: The steps to which payoffs are rounded in successive attempts, as fractions of their range.
_PRECISIONS = 2.0**-30, 2.0**-20, 2.0**-10


class StageGame(NamedTuple):
    """Arrays for one game at a time. Each has a first axis for the player, except the last two."""

    #: Input `[2, ego action, other's action]`.
    payoffs: np.ndarray
    #: Input `[2, actions]`: 1 for a legal action.
    masks: np.ndarray
    #: Output `[2, actions]`: the probabilities.
    strategies: np.ndarray
    tableau: np.ndarray
    basis: np.ndarray

    @classmethod
    def allocate(cls, action_count: int) -> "StageGame":
        size = 2 * action_count
        return cls(
            np.zeros((2, action_count, action_count)),
            np.ones((2, action_count), np.int8),
            np.zeros((2, action_count)),
            np.zeros((size, 2 * size + 1)),
            np.zeros(size, np.int64),
        )


@subroutine
def solve_stage_game(game: StageGame) -> None:
    """Select the pure equilibrium with the largest sum of payoffs, or else a mixed one."""
    if _select_pure_equilibrium(game):
        return
    # The first attempt fails only if payoffs are so nearly equal that pivoting loses its accuracy.
    for precision in _PRECISIONS:
        for label in range(len(game.basis)):
            if game.masks.flat[label]:
                _fill_tableau(game, precision)
                if _run_lemke_howson(game, label) and _is_equilibrium(game, 2 * precision):
                    return
    raise FloatingPointError("no equilibrium was found for the Q-values of a state.")


@helper
def compute_payoff(game: StageGame, player: int) -> float:
    """Return the expected payoff of `player` under `game.strategies`."""
    total = 0.0
    for ego in range(game.masks.shape[1]):
        for other in range(game.masks.shape[1]):
            prob = game.strategies[player, ego] * game.strategies[1 - player, other]
            total += prob * game.payoffs[player, ego, other]
    return total


@helper
def _select_pure_equilibrium(game: StageGame) -> bool:
    """Ties go to the largest minimum payoff, and then to the first pair of actions."""
    payoffs, masks, action_count = game.payoffs, game.masks, game.masks.shape[1]
    best_sum, best_min, best_row, best_column = -np.inf, -np.inf, -1, -1
    for row in range(action_count):
        for column in range(action_count):
            first, second = payoffs[0, row, column], payoffs[1, column, row]
            total, minimum = first + second, min(first, second)
            is_better = total > best_sum or (total == best_sum and minimum > best_min)
            if not (is_better and masks[0, row] and masks[1, column]):
                continue
            for action in range(action_count):
                if (masks[0, action] and payoffs[0, action, column] > first) or (
                    masks[1, action] and payoffs[1, action, row] > second
                ):
                    break
            else:
                best_sum, best_min, best_row, best_column = total, minimum, row, column
    for action in range(action_count):
        game.strategies[0, action] = action == best_row
        game.strategies[1, action] = action == best_column
    return best_row >= 0


@helper
def _run_lemke_howson(game: StageGame, first_label: int) -> bool:
    """Solve `w + payoffs @ z = 1` with `w * z = 0`, whose `z` is proportional to the strategies.

    A label is `player * action_count + action`. The tableau's columns are w, z and the constant.
    """
    tableau, basis, action_count = game.tableau, game.basis, game.masks.shape[1]
    size = len(basis)
    entering = size + first_label
    for _ in range(_MAX_PIVOTS_PER_ACTION * size):
        row = _find_pivot_row(tableau, entering)
        if row < 0:
            return False
        _apply_pivot(tableau, row, entering)
        leaving, basis[row] = basis[row], entering
        if leaving % size == first_label:
            break
        entering = (leaving + size) % (2 * size)
    else:
        return False

    game.strategies[:] = 0.0
    for row in range(size):
        if basis[row] >= size:
            player, action = divmod(basis[row] - size, action_count)
            game.strategies[player, action] = max(0.0, tableau[row, 2 * size])
    for player in range(2):
        total = game.strategies[player].sum()
        for action in range(action_count):
            game.strategies[player, action] /= total
    return True


@helper
def _is_equilibrium(game: StageGame, tolerance: float) -> bool:
    """Return whether no legal action gains more than `tolerance` times the range of payoffs."""
    for player in range(2):
        low, span = _get_payoff_range(game, player)
        limit = compute_payoff(game, player) - low + tolerance * span + _TOLERANCE * abs(low)
        for ego in range(game.masks.shape[1]):
            value = 0.0
            for other in range(game.masks.shape[1]):
                value += game.strategies[1 - player, other] * (
                    game.payoffs[player, ego, other] - low
                )
            if game.masks[player, ego] and not value <= limit:
                return False
    return True


@helper
def _get_payoff_range(game: StageGame, player: int) -> tuple[float, float]:
    """Return the lowest payoff, and its distance from the highest or else 1."""
    low, high = np.inf, -np.inf
    for payoff in game.payoffs[player].flat:
        low, high = min(low, payoff), max(high, payoff)
    return low, high - low or 1.0


@helper
def _fill_tableau(game: StageGame, precision: float) -> None:
    """Scale each player's payoffs to [1, 2]. An illegal action pays 0, so it is never played."""
    tableau, action_count, size = game.tableau, game.masks.shape[1], len(game.basis)
    tableau[:] = 0.0
    for player in range(2):
        low, span = _get_payoff_range(game, player)
        for ego in range(action_count):
            row = player * action_count + ego
            game.basis[row], tableau[row, row], tableau[row, 2 * size] = row, 1.0, 1.0
            for other in range(action_count * game.masks[player, ego]):
                steps = np.rint((game.payoffs[player, ego, other] - low) / span / precision)
                tableau[row, size + (1 - player) * action_count + other] = 1.0 + steps * precision


@helper
def _find_pivot_row(tableau: np.ndarray, entering: int) -> int:
    """The lexicographic minimum ratio test, which never cycles in a degenerate game."""
    size, best = len(tableau), -1
    for row in range(size):
        if not tableau[row, entering] > _TOLERANCE:
            continue
        if best < 0:
            best = row
            continue
        for index in range(size + 1):
            column = index - 1 if index else 2 * size
            difference = (
                tableau[row, column] / tableau[row, entering]
                - tableau[best, column] / tableau[best, entering]
            )
            if abs(difference) > _TOLERANCE:
                best = row if difference < 0 else best
                break
    return best


@helper
def _apply_pivot(tableau: np.ndarray, pivot_row: int, entering: int) -> None:
    pivot = tableau[pivot_row, entering]
    for column in range(tableau.shape[1]):
        tableau[pivot_row, column] /= pivot
    for row in range(len(tableau)):
        factor = tableau[row, entering]
        if factor and row != pivot_row:
            for column in range(tableau.shape[1]):
                tableau[row, column] -= factor * tableau[pivot_row, column]
