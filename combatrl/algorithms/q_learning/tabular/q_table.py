"""The Q-values of all trained policies, in one table that grows with the observations visited."""

from typing import NamedTuple

import numpy as np

from combatrl.arena.state_index import MISSING, StateIndex, insert_state
from combatrl.jit.decorators import helper
from combatrl.policies.networks.architecture import MAX_TABLE_VALUES
from combatrl.policies.networks.lookup_table import (
    LOGIT_GAP,
    LookupTable,
    create_hash_coefficients,
)
from combatrl.validation.errors import InputError, RunError


class Rows(NamedTuple):
    """One row for each pair of a policy and an observation."""

    #: `[rows, actions]`. For joint actions, the column is `ego * action_count + other`.
    q_values: np.ndarray
    visit_counts: np.ndarray
    #: These three have rows only for joint actions. They hold the equilibrium's strategy and
    #: payoff, and the other agent's row in the same state.
    strategies: np.ndarray
    values: np.ndarray
    partner_rows: np.ndarray


class QTable:
    def __init__(self, action_count: int, key_size: int, is_joint: bool, initial_q: float) -> None:
        self._action_count, self._is_joint, self._initial_q = action_count, is_joint, initial_q
        self.coefficients = create_hash_coefficients(key_size)
        #: A state is (policy index, key).
        self.index, self.rows = StateIndex(2), self._allocate_rows(0)

    def reserve_rows(self, count: int) -> None:
        """Allow a kernel to insert `count` rows. This may replace `rows` and `index.tables`."""
        row_count = len(self.index)
        if row_count + count <= len(self.rows.q_values):
            return
        if row_count * self.rows.q_values.shape[1] > MAX_TABLE_VALUES:
            raise RunError(
                f"the Q-table has passed the limit of {MAX_TABLE_VALUES:,} values, with "
                f"{row_count:,} distinct observations. Use `run: BatchedPQN`."
            )
        self.index.reserve(count)
        self._replace_rows(self.rows)

    def create_actor(self, policy_index: int) -> LookupTable:
        """Return the equilibrium policy, or else the greedy one among the actions tried."""
        states = self.index.states
        is_tried = self.rows.visit_counts[: len(states)] > 0
        (rows,) = np.nonzero((states[:, 0] == policy_index) & is_tried.any(1))
        if self._is_joint:
            with np.errstate(divide="ignore"):
                logits = np.log(self.rows.strategies[rows]).clip(LOGIT_GAP)
        else:
            # Ranks keep the policy greedy under any mask, even when its actions are sampled.
            costs = np.where(is_tried[rows], -self.rows.q_values[rows], np.inf)
            logits = LOGIT_GAP * costs.argsort(1, kind="stable").argsort(1)
        return LookupTable.from_rows(states[rows, 1], logits, len(self.coefficients))

    def get_state(self) -> dict[str, np.ndarray]:
        arrays = self.rows._asdict() | {"states": self.index.states}
        state = {name: array[: len(self.index)].copy() for name, array in arrays.items()}
        return state | {"key_size": np.array(len(self.coefficients))}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        rows = Rows(*(state[name] for name in Rows._fields))
        if rows.q_values.shape[1] != self.rows.q_values.shape[1]:
            raise InputError("its Q-table has other actions. Compare `equilibrium` with the run's.")
        if state["key_size"] != len(self.coefficients):
            raise InputError(
                "its Q-table has other keys. Compare observe_time_left with the run's."
            )
        self.index = StateIndex(2)
        self.index.get_indices(state["states"], insert=True)
        self._replace_rows(rows)

    def _replace_rows(self, source: Rows) -> None:
        self.rows = self._allocate_rows(len(self.index.tables[1]))
        for target, array in zip(self.rows, source, strict=True):
            target[: len(array)] = array

    def _allocate_rows(self, count: int) -> Rows:
        shape = count, self._action_count ** (1 + self._is_joint)
        joint_count = count * self._is_joint
        return Rows(
            np.full(shape, self._initial_q, np.float64),
            np.zeros(shape, np.int64),
            np.zeros((joint_count, self._action_count)),
            np.full(joint_count, self._initial_q, np.float64),
            np.full(joint_count, MISSING, np.int32),
        )


@helper
def find_row(index_arrays: tuple[np.ndarray, ...], policy_index: int, key: int) -> int:
    """Insert the row if it is new. `index_arrays` are `StateIndex.tables` and its `count`."""
    return insert_state((index_arrays[0], index_arrays[1]), index_arrays[2], (policy_index, key))
