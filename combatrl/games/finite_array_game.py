"""A user-defined game whose rules opt in to enumeration."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from combatrl.games.array_game import ArrayGame, ArrayRules, Turn
from combatrl.games.game import NO_EXTRA_COLUMNS, ExtraColumns
from combatrl.games.temporal import FiniteGame
from combatrl.validation.errors import InputError

#: Keeps a probe inside its interval, whichever way the rules round a threshold.
_PROBE_MARGIN = 1e-9
_RANDOM_PROBE_COUNT = 6


class FiniteArrayGame(ArrayGame, FiniteGame):
    """A chance outcome is one interval between `draw_thresholds` for each draw.

    Every call of `start` and `play`, in real episodes too, is compared with a call at the midpoints
    of its intervals. So an episode cannot differ from the enumeration without an error.
    """

    #: NumPy rules, with their probes, are much slower than a kernel.
    max_transitions = 10_000_000

    def __init__(
        self,
        rules: ArrayRules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        super().__init__(rules, controlled_indices, num_envs, extra_columns)
        if self._states.dtype.kind not in "biuf":
            raise InputError(
                f"is_enumerable requires a numeric state; got dtype={self._states.dtype}."
            )
        self._edges = [np.unique([0.0, *thresholds, 1.0]) for thresholds in rules.draw_thresholds]
        intervals = np.array([*np.ndindex(*(len(edges) - 1 for edges in self._edges))], int)
        #: `[chance_outcomes, num_draws]`
        self._lower_bounds, self._widths = np.empty((2, *intervals.shape))
        for draw, edges in enumerate(self._edges):
            self._lower_bounds[:, draw] = edges[intervals[:, draw]]
            self._widths[:, draw] = np.diff(edges)[intervals[:, draw]]
        self.chance_probs = self._widths.prod(1)
        self.states = _encode_states(self._states)
        self._rng = np.random.default_rng(0)

    def list_initial_states(self) -> list[tuple[int, ...]]:
        probes = self._sample_probes(np.arange(len(self.chance_probs)))
        states = np.asarray(self._call_rules("start", self._get_start_outputs, probes)[0])
        return list(map(tuple, _encode_states(states.astype(self._states.dtype)).tolist()))

    def get_initial_weights(self) -> np.ndarray:
        return self.chance_probs

    def load(self, states: np.ndarray, timestep: int) -> None:
        self.timesteps[:], self.terminated[:], self.truncated[:] = timestep, False, False
        values = states.view(np.float64) if self._states.dtype.kind == "f" else states
        decoded_states = values.astype(self._states.dtype).reshape(self._states.shape)
        self._store_state(np.arange(self.num_envs), decoded_states)

    def step_deterministically(self, chance_indices: np.ndarray) -> None:
        env_indices = np.arange(self.num_envs)
        play = partial(super()._play_turn, env_indices)
        turn = self._call_rules("play", play, self._sample_probes(chance_indices), env_indices)
        self._apply_turn(env_indices, turn)

    def _get_start_outputs(self, draws: np.ndarray) -> Turn:
        return Turn(self.rules.start(draws))

    def _create_states(self, draws: np.ndarray) -> np.ndarray:
        return self._call_rules("start", self._get_start_outputs, [draws]).state

    def _play_turn(self, env_indices: np.ndarray, draws: np.ndarray) -> Turn:
        play = partial(super()._play_turn, env_indices)
        return self._call_rules("play", play, [draws], env_indices)

    def _store_state(self, env_indices: np.ndarray, state: Any) -> None:
        super()._store_state(env_indices, state)
        self.states[env_indices] = _encode_states(self._states[env_indices])

    def _sample_probes(self, chance_indices: np.ndarray) -> np.ndarray:
        """Return draws `[probes, rows, num_draws]` at both ends of the intervals, and inside."""
        widths = self._widths[chance_indices]
        fractions = self._rng.random((2 + _RANDOM_PROBE_COUNT * bool(widths.size), *widths.shape))
        fractions[0], fractions[1] = _PROBE_MARGIN, 1 - _PROBE_MARGIN
        return self._lower_bounds[chance_indices] + fractions * widths

    def _call_rules(
        self,
        method_name: str,
        method: Callable[[np.ndarray], Turn],
        probes: Sequence[np.ndarray] | np.ndarray,
        env_indices: np.ndarray | None = None,
    ) -> Turn:
        """Return `method(probes[-1])`. Every probe must give the outcome of its midpoints."""
        midpoints = np.empty(probes[0].shape)
        for draw, edges in enumerate(self._edges):
            upper_indices = np.searchsorted(edges, probes[0][:, draw], "right")
            midpoints[:, draw] = (edges[upper_indices - 1] + edges[upper_indices]) / 2
        expected = method(midpoints.copy())
        expected_states = _encode_states(np.asarray(expected.state))
        for draws in probes:
            turn = method(draws.copy())
            differs = (_encode_states(np.asarray(turn.state)) != expected_states).any(1)
            for row in np.flatnonzero(differs | np.not_equal(turn.ended, expected.ended)):
                context = ""
                if env_indices is not None:
                    actions = self.actions[env_indices[row], self.agent_columns]
                    context = f" from state={self._states[env_indices[row]]}, actions={actions}"
                raise InputError(
                    f"draw_thresholds={self.rules.draw_thresholds} does not describe the chance in "
                    f"{method_name}: draws={draws[row].tolist()} and {midpoints[row].tolist()} are "
                    f"in the same intervals, but give different outcomes{context}. List every "
                    "value that a draw is compared with, and use no other random source."
                )
        return turn


def _encode_states(states: np.ndarray) -> np.ndarray:
    """Return a copy of `states` as int64 rows. A float is represented by its bits."""
    rows = states.reshape(len(states), -1)
    return (
        rows.astype(np.float64).view(np.int64) if rows.dtype.kind == "f" else rows.astype(np.int64)
    )
