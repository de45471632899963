"""The product of a game's state graph and the automata of its goals."""

import math

import numpy as np

from combatrl.arena.arena import Arena
from combatrl.arena.shield import NO_FAULT
from combatrl.arena.state_graph import ENDED, NotEnumerableError, StateGraph
from combatrl.arena.state_index import StateIndex
from combatrl.games.temporal import FiniteGame

_TRANSITIONS_PER_CHUNK = 1 << 16


class ProductGraph:
    """The reachable combinations of a game state and a state of each goal, breadth first.

    `states` has a column for the index in `graph`, then one per goal. `successors` and
    `last_successors`, which applies to the horizon's last step, have the axes of
    `graph.successors`. Where the episode ends they hold `~verdicts`, with one bit per goal.
    The goals are those of `arena`, in the order of `all_agent_ids`.
    """

    def __init__(self, graph: StateGraph, arena: Arena) -> None:
        assert isinstance(arena.game, FiniteGame)
        assert arena.monitors
        self._graph, self._arena = graph, arena
        self._game, self._monitors = arena.game, arena.monitors
        self._goals = goals = [self._monitors.automata[index] for index in self._game.agent_columns]
        self._final_flags = [*map(self._monitors.objective.list_final_flags, goals)]
        self._tables = [graph.tabulate_automaton(goal) for goal in goals]
        self._shape = (len(graph.index), *(goal.num_states for goal in goals))
        if math.prod(self._shape) >= 1 << 62:
            raise NotEnumerableError("the monitors have too many states")
        self._index = index = StateIndex(1)
        initial_keys = np.arange(len(graph.initial_probs)) * math.prod(self._shape[1:])
        index.get_indices(initial_keys[:, None], insert=True)

        #: The number of states that are reachable within each number of steps.
        self.state_counts: list[int] = []
        chunks, chunk_size = [], _TRANSITIONS_PER_CHUNK // graph.branch_count + 1
        for depth, keys in index.iterate_breadth_first(graph.horizon, chunk_size):
            if depth == len(self.state_counts):
                self.state_counts.append(len(index))
            chunks.append(self._compute_successors(keys, insert=depth + 1 < graph.horizon))
            if len(index) * graph.branch_count > graph.game.max_transitions:
                raise NotEnumerableError(
                    f"the game and its monitors have {len(index):,} states or more, with "
                    f"{graph.branch_count:,} transitions from each, and the limit is "
                    f"{graph.game.max_transitions:,} transitions"
                )
        self.successors, self.last_successors = map(np.concatenate, zip(*chunks, strict=True))
        self.states = np.column_stack(np.unravel_index(index.states[:, 0], self._shape))

    def load_states(self, rows: slice, timestep: int) -> None:
        """Load `states[rows]` into the arena, repeated to fill it, and update its masks."""
        states, arena = self.states[rows], self._arena
        if len(states) < arena.num_envs:
            states = np.resize(states, (arena.num_envs, states.shape[1]))
        monitor_states = np.zeros_like(self._monitors.states)
        monitor_states[:, self._game.agent_columns] = states[:, 1:]
        self._game.load(self._graph.index.states.take(states[:, 0], 0), timestep)
        self._monitors.load(monitor_states, timestep)
        if arena.shield:
            arena.running[:], arena.shield.faults[:] = True, NO_FAULT
            arena.shield.update_masks()

    def _compute_successors(self, keys: np.ndarray, insert: bool) -> tuple[np.ndarray, np.ndarray]:
        graph = self._graph
        game_states, *goal_states = np.unravel_index(keys[:, 0], self._shape)
        next_keys = graph.successors[game_states].astype(np.int64)
        has_ended, is_final = next_keys == ENDED, np.ones(next_keys.shape, bool)
        verdicts, last_verdicts = np.zeros((2, *next_keys.shape), np.int32)
        for bit, (goal, table) in enumerate(zip(self._goals, self._tables, strict=True)):
            offsets = goal_states[bit][:, None, None] * table.shape[1]
            entries = offsets + graph.letters[game_states]
            next_keys = next_keys * goal.num_states + table.take(entries)
            is_final &= np.take(self._final_flags[bit], table).take(entries)
            verdict_bits = np.take(goal.accepting, table).astype(np.int32) << bit
            verdicts |= verdict_bits.take(entries)
            last_verdicts |= verdict_bits.take(offsets + graph.last_letters[game_states])
        successors, is_running = ~verdicts, ~(has_ended | is_final)
        successors[is_running] = self._index.get_indices(next_keys[is_running][:, None], insert)
        return successors, ~last_verdicts
