"""Steps an objective's automata over a batch of episodes, for `Arena` and `BoolRewardWrapper`."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from combatrl.arena.monitor_transitions import (
    MonitorTables,
    build_tables,
    compute_transition,
    list_automata,
    write_state_features,
    write_time_left,
)
from combatrl.arena.objective import Objective
from combatrl.jit.batch import batch_kernel
from combatrl.jit.devices import Array, ArrayOwner
from combatrl.validation.errors import InputError


class GameArrays(Protocol):
    """A game's arrays. Monitors read the labels and done flags, and write the extra columns."""

    label_names: tuple[str, ...]
    labels: np.ndarray
    observations: np.ndarray
    components: np.ndarray
    outcomes: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Monitors(ArrayOwner):
    """One monitor for each of `agents`, in the order of the agent axis, then one per reward term.

    The end of an episode is the end of the objective, so it is always reported as `terminated`:
    values must not be bootstrapped past a verdict.
    """

    def __init__(self, objective: Objective, agents: Sequence[str], arrays: GameArrays) -> None:
        self.objective, self.agents = objective, tuple(agents)
        self.automata = list_automata(objective, agents)
        self.sizes = tuple(automaton.num_states for automaton in self.automata)
        self.tables = build_tables(
            objective, agents, arrays.label_names, arrays.observations, arrays.components.shape[-1]
        )
        self._num_envs = num_envs = len(arrays.labels)
        #: `[num_envs, monitors]`: each monitor's state id within its own automaton.
        self.states = np.zeros((num_envs, len(self.sizes)), np.int32)
        self.timesteps = np.zeros(num_envs, np.int64)
        #: Whether the latest step would have ended the episode in any state of the monitors.
        #: A reset keeps it.
        self.is_last_step = np.zeros(num_envs, bool)
        self._initial_states = np.zeros((1, len(self.sizes)), np.int32)
        running = np.zeros(num_envs, bool)
        self._episode_arrays = self.states, self.timesteps, running, arrays.observations
        self._step = _step_monitors.bind(
            num_envs,
            *(self.tables, arrays.labels, arrays.components, arrays.outcomes, arrays.terminated),
            *(arrays.truncated, self.is_last_step, *self._episode_arrays),
        )

    def reset(self, mask: Array) -> None:
        arguments = mask, self._initial_states, 0, *self._episode_arrays, *self.tables
        _load_states(self._num_envs, *arguments)

    def validate_states(self, states: Any, timestep: Any, is_running: bool) -> None:
        """Raise InputError unless one episode's `states` and `timestep` are in range."""
        max_timestep = (
            self.objective.horizon - is_running if self.objective.horizon else sys.maxsize
        )
        ranges = [range(max_timestep + 1), *map(range, self.sizes)]
        values = [timestep, *states]
        if len(values) != len(ranges) or not all(map(operator.contains, ranges, values)):
            raise InputError(f"the monitors cannot be in the states {states} at step {timestep}.")

    def load(self, states: np.ndarray, timestep: int) -> None:
        """Set every env to running, with these valid `states` at `timestep`."""
        mask, new_states = np.ones(self._num_envs, bool), np.array(states, np.int32, order="C")
        _load_states(
            self._num_envs, mask, new_states, timestep, *self._episode_arrays, *self.tables
        )

    def step(self) -> None:
        """Advance the monitors of every running episode on the current labels."""
        self._step()

    def compute_transitions(
        self,
        states: Array,
        labels: Array,
        is_last_step: Array,
        next_states: Array,
        components: Array,
        ended: Array,
    ) -> None:
        """Apply `compute_transition` to any number of rows, without changing these monitors.

        The last three arguments are outputs. States are int32 `[rows, monitors]`, and `components`
        has the game's columns too, which stay as they are.
        """
        arguments = states, labels, is_last_step, next_states, components, ended
        _compute_transitions(len(states), *arguments, self.tables)

    def write_features(self, states: Array, observations: Array) -> None:
        """Make `observations [rows, agents, features]` show `states [rows, monitors]`."""
        _write_features(len(states), states, observations, self.tables)


@batch_kernel(chunk_size=1024)
def _load_states(
    env_index: int,
    is_selected: np.ndarray,
    new_states: np.ndarray,
    timestep: int,
    states: np.ndarray,
    timesteps: np.ndarray,
    running: np.ndarray,
    observations: np.ndarray,
    *table_arrays: np.ndarray,
) -> None:
    """Load `new_states`, which has one row per env, or one row for all.

    The tables are separate arguments, because Numba is slow to infer a named tuple's type.
    """
    if not is_selected[env_index]:
        return
    tables = MonitorTables(*table_arrays)
    for monitor in range(states.shape[1]):
        states[env_index, monitor] = new_states[min(env_index, len(new_states) - 1), monitor]
    timesteps[env_index], running[env_index] = timestep, True
    write_state_features(tables, states[env_index], observations[env_index])
    write_time_left(tables, timestep, observations[env_index])


@batch_kernel(chunk_size=512)
def _step_monitors(
    env_index: int,
    tables: MonitorTables,
    labels: np.ndarray,
    components: np.ndarray,
    outcomes: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    is_last_step: np.ndarray,
    states: np.ndarray,
    timesteps: np.ndarray,
    running: np.ndarray,
    observations: np.ndarray,
) -> None:
    params = tables.params[0]
    if not running[env_index]:
        components[env_index, :, params.verdict :] = 0.0
        terminated[env_index] |= truncated[env_index]
        return
    timesteps[env_index] = timestep = timesteps[env_index] + 1
    is_last = terminated[env_index] | truncated[env_index] | (timestep == params.horizon)
    is_last_step[env_index], state = is_last, states[env_index]
    has_ended, has_changed = compute_transition(
        tables, state, labels[env_index], is_last, state, components[env_index]
    )
    if has_changed:
        write_state_features(tables, state, observations[env_index])
    write_time_left(tables, timestep, observations[env_index])
    if has_ended:
        terminated[env_index], truncated[env_index], running[env_index] = True, False, False
        for agent_index in range(len(tables.feature_columns)):
            row = tables.offsets[agent_index] + state[agent_index]
            outcomes[env_index, agent_index, -1] = tables.states[row].accepting


@batch_kernel(chunk_size=512)
def _compute_transitions(
    row: int,
    states: np.ndarray,
    labels: np.ndarray,
    is_last_step: np.ndarray,
    next_states: np.ndarray,
    components: np.ndarray,
    ended: np.ndarray,
    tables: MonitorTables,
) -> None:
    ended[row] = compute_transition(
        tables, states[row], labels[row], is_last_step[row], next_states[row], components[row]
    )[0]


@batch_kernel(chunk_size=512)
def _write_features(
    row: int, states: np.ndarray, observations: np.ndarray, tables: MonitorTables
) -> None:
    write_state_features(tables, states[row], observations[row])
