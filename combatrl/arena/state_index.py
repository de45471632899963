"""A hash table that assigns consecutive indices to states, and that kernels can read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from combatrl.jit.decorators import helper, kernel
from combatrl.jit.devices import ArrayOwner

MISSING = -1
_HASH_MULTIPLIER, _HASH_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class StateIndex(ArrayOwner):
    """Indexes int64 rows of length `state_size`, in the order of their insertion."""

    def __init__(self, state_size: int) -> None:
        #: The number of states, as an array that `insert_state` updates.
        self.count = np.zeros(1, np.int64)
        #: The first argument of `find_state_index`: the hash slots, and the states by index.
        self.tables = np.full(1, MISSING, np.int32), np.empty((0, state_size), np.int64)

    def __len__(self) -> int:
        return self.count.item()

    @property
    def states(self) -> np.ndarray:
        return self.tables[1][: len(self)]

    def get_indices(self, states: np.ndarray, insert: bool = False) -> np.ndarray:
        """Return the index of each row of `states`. A new one is `MISSING`, unless `insert`."""
        if insert:
            self.reserve(len(states))
        states, indices = np.ascontiguousarray(states, np.int64), np.empty(len(states), np.int32)
        _fill_indices(self.tables, self.count, states, insert, indices)
        return indices

    def iterate_breadth_first(
        self, depth_count: int, chunk_size: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield (depth, chunk of states), including the states that the caller inserts meanwhile.

        The states that are present at the start have depth 0.
        """
        start = depth = 0
        while start < (end := len(self)) and depth < depth_count:
            for offset in range(start, end, chunk_size):
                yield depth, self.states[offset : min(offset + chunk_size, end)]
            start, depth = end, depth + 1

    def reserve(self, count: int) -> None:
        """Allow `count` calls of `insert_state`. This may replace `tables`."""
        if len(self) + count <= len(self.tables[1]):
            return
        states, capacity = self.states, 1 << (len(self) + count - 1).bit_length()
        slots = np.full(2 * capacity, MISSING, np.int32)
        self.tables, self.count[0] = (slots, np.zeros((capacity, states.shape[1]), np.int64)), 0
        self.get_indices(states, insert=True)


@helper
def find_state_index(tables: tuple[np.ndarray, np.ndarray], state: np.ndarray) -> int:
    """Return the index of `state`, such as `game.states[env_index]`, or `MISSING`."""
    return tables[0][_find_slot(tables, state)]


@helper
def insert_state(tables: tuple[np.ndarray, np.ndarray], count: np.ndarray, state: Any) -> int:
    """Return the index of `state`, which is inserted if it is new. See `StateIndex.reserve`."""
    (slots, states), slot = tables, _find_slot(tables, state)
    if slots[slot] == MISSING:
        slots[slot] = count[0]
        for column in range(len(state)):
            states[count[0], column] = state[column]
        count[0] += 1
    return slots[slot]


@helper
def _find_slot(tables: tuple[np.ndarray, np.ndarray], state: np.ndarray) -> np.int64:
    """Return the slot that holds `state`, or else the empty slot at which linear probing ends."""
    slots, states = tables
    digest = np.uint64(0)
    for column in range(len(state)):
        digest = (digest ^ np.uint64(state[column])) * _HASH_MULTIPLIER
        digest ^= digest >> _HASH_SHIFT
    slot = np.int64(digest * _HASH_MULTIPLIER >> _HASH_SHIFT) & (len(slots) - 1)
    while slots[slot] != MISSING:
        is_equal = True
        for column in range(len(state)):
            is_equal &= states[slots[slot], column] == state[column]
        if is_equal:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _fill_indices(
    tables: tuple[np.ndarray, np.ndarray],
    count: np.ndarray,
    queries: np.ndarray,
    insert: bool,
    indices: np.ndarray,
) -> None:
    for row in range(len(queries)):
        query = queries[row]
        indices[row] = (
            insert_state(tables, count, query) if insert else find_state_index(tables, query)
        )
