"""Tracks the states that each agent's monitor visits, and the step at which its formula fails."""

from itertools import compress

import numpy as np

from combatrl.arena.arena import Arena

_NOT_FAILED = 0


class MonitorTracker:
    """Tracks one batch. Construct it right after the reset of an arena that has an objective."""

    def __init__(self, arena: Arena) -> None:
        assert arena.monitors
        self._arena, self._monitors = arena, arena.monitors
        self._automata = automata = arena.monitors.automata[: len(arena.agent_ids)]
        self._state_offsets = np.cumsum([0, *(automaton.num_states for automaton in automata)])
        self._is_dead_state = np.concatenate([automaton.violating for automaton in automata])
        self._states = np.tile(self._state_offsets[:-1], (arena.num_envs, 1))
        self._visited = np.zeros((arena.num_envs, self._state_offsets[-1]), bool)
        self._visited[:, self._state_offsets[:-1]] = True
        self._failure_steps = np.full(self._states.shape, _NOT_FAILED)
        self._atom_indices = [
            [*map(arena.game.label_names.index, automaton.atoms)] for automaton in automata
        ]
        self._failure_labels = [
            np.zeros((arena.num_envs, len(atoms)), bool) for atoms in self._atom_indices
        ]

    def add_step(self) -> None:
        states = self._monitors.states[:, : len(self._automata)] + self._state_offsets[:-1]
        env_indices, agent_indices = np.nonzero(states != self._states)
        self._states, new_states = states, states[env_indices, agent_indices]
        self._visited[env_indices, new_states] = True
        has_failed = self._is_dead_state[new_states]
        for agent_index in set(agent_indices[has_failed].tolist()):
            is_selected = has_failed & (agent_indices == agent_index)
            self._record_failure(env_indices[is_selected], agent_index)
        if finished := self._arena.finished:
            is_pending = self._failure_steps[finished.env_indices] == _NOT_FAILED
            fails_at_end = is_pending & ~finished.outcomes[..., -1]
            for agent_index in np.flatnonzero(fails_at_end.any(0)).tolist():
                self._record_failure(
                    finished.env_indices[fails_at_end[:, agent_index]], agent_index
                )

    def build_columns(self) -> dict[str, np.ndarray]:
        """Return the episode table's columns for each agent's formula.

        A formula fails on entering a state that can never accept, or else at the last step.
        """
        columns: dict[str, np.ndarray] = {}
        for agent_index, agent in enumerate(self._arena.agent_ids):
            automaton = self._automata[agent_index]
            offset, end = self._state_offsets[agent_index : agent_index + 2]
            steps, labels = self._failure_steps[:, agent_index], self._failure_labels[agent_index]
            is_satisfied = steps == _NOT_FAILED
            state_names = list(map(str, range(automaton.num_states)))
            columns |= {
                f"satisfied/{agent}": is_satisfied,
                f"final_state/{agent}": self._states[:, agent_index] - offset,
                f"visited/{agent}": _join_selected_names(self._visited[:, offset:end], state_names),
                f"failed_at/{agent}": np.where(is_satisfied, np.nan, steps),
                f"failed_on/{agent}": _join_selected_names(labels, list(automaton.atoms)),
            }
        return columns

    def _record_failure(self, env_indices: np.ndarray, agent_index: int) -> None:
        self._failure_steps[env_indices, agent_index] = self._arena.lengths[env_indices]
        labels = self._arena.game.labels[env_indices][:, self._atom_indices[agent_index]]
        self._failure_labels[agent_index][env_indices] = labels


def _join_selected_names(mask: np.ndarray, names: list[str]) -> np.ndarray:
    """Return, for each row of `mask`, the selected `names` joined by spaces."""
    patterns, inverse = np.unique(np.packbits(mask, 1), return_inverse=True, axis=0)
    texts = [" ".join(compress(names, row)) for row in np.unpackbits(patterns, 1).tolist()]
    return np.array(texts, object)[inverse]
