"""Applies a `SideMirror` to the rows of team 1, for policies that use `mirror_sides`."""

import numpy as np

from combatrl.games.entity_layout import SideMirror
from combatrl.jit.batch import batch_kernel
from combatrl.jit.devices import Array, ArrayOwner


class Reflector(ArrayOwner):
    """Each method is its own inverse, and changes only the agents in `is_mirrored`.

    An array's rows are in agent order, repeated for each env. `agents` selects or reorders the
    agents that it has rows for. Arrays that change in place must be contiguous.
    """

    def __init__(self, mirror: SideMirror, is_mirrored: np.ndarray) -> None:
        self.is_mirrored = is_mirrored
        self._action_indices = np.array(mirror.action_indices)
        self._feature_swaps = _list_swaps(*mirror[:3])
        count = len(mirror.action_indices)
        self._action_swaps = _list_swaps(mirror.action_indices, (1.0,) * count, (0.0,) * count)

    def reflect_observations(self, observations: Array, agents: Array = slice(None)) -> None:
        self._reflect_rows(observations, agents, self._feature_swaps)

    def reflect_action_columns(self, values: Array, agents: Array = slice(None)) -> None:
        """`values [..., actions]` are masks, logits or probabilities."""
        self._reflect_rows(values, agents, self._action_swaps)

    def reflect_actions(self, actions: Array, agents: Array = slice(None)) -> Array:
        """Return a reflected copy of `actions [..., agents]`."""
        return actions + self.is_mirrored[agents] * (self._action_indices[actions] - actions)

    def _reflect_rows(self, values: Array, agents: Array, swaps: tuple[Array, Array]) -> None:
        rows = values.reshape(-1, values.shape[-1])
        _reflect_row(len(rows), rows, self.is_mirrored[agents], *swaps)


def _list_swaps(
    indices: tuple[int, ...], signs: tuple[float, ...], offsets: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of columns that change, and the sign and offset of each pair."""
    columns = [
        column
        for column, source in enumerate(indices)
        if source > column or (source == column and signs[column] < 0)
    ]
    pairs = np.column_stack([columns, np.take(indices, columns)])
    return pairs, np.column_stack([signs, offsets]).astype(np.float32)[columns]


@batch_kernel(chunk_size=1024)
def _reflect_row(
    row: int, values: np.ndarray, is_mirrored: np.ndarray, pairs: np.ndarray, terms: np.ndarray
) -> None:
    if is_mirrored[row % len(is_mirrored)]:
        for index in range(len(pairs)):
            left, right = pairs[index, 0], pairs[index, 1]
            sign, offset, left_value = terms[index, 0], terms[index, 1], values[row, left]
            values[row, left] = values[row, right] * sign + offset
            values[row, right] = left_value * sign + offset
