"""Masks the actions from which the violation of an agent's goal can be forced."""

from typing import NamedTuple

import numpy as np

from combatrl.arena.monitors import Monitors
from combatrl.arena.state_index import MISSING, find_state_index
from combatrl.games.game import Game
from combatrl.games.temporal import FiniteGame
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import helper
from combatrl.jit.devices import ArrayOwner, to_numpy
from combatrl.validation.errors import InputError, RunError

#: An env's fault is one of these, or 1 + the index of the agent whose action was masked.
NO_FAULT, UNSAFE_STATE = 0, -1


class ShieldTables(NamedTuple):
    """Read-only arrays, with one entry per shielded agent in the first four."""

    #: Indices into `all_agent_ids`.
    agent_indices: np.ndarray
    #: `[agents, all agents]`: see `SafetyGame.strides`.
    strides: np.ndarray
    goal_state_counts: np.ndarray
    #: `[agents, horizon]`: the first row of `masks` for each timestep.
    offsets: np.ndarray
    #: int8 `[rows, actions]`. The row is `offset + game state * goal state count + goal state`.
    masks: np.ndarray
    #: See `StateIndex.tables`.
    slots: np.ndarray
    game_states: np.ndarray


class Shield(ArrayOwner):
    """Writes the safe actions to `game.masks`, and checks that `game.actions` follow the masks."""

    def __init__(
        self, tables: ShieldTables, game: Game, monitors: Monitors, running: np.ndarray
    ) -> None:
        assert isinstance(game, FiniteGame)
        self._agent_ids = [game.all_agent_ids[index] for index in game.controlled_indices]
        self._action_names = game.action_names
        #: `[num_envs]`. A fault stays until `raise_faults` reports it.
        self.faults = np.zeros(game.num_envs, np.int32)
        self._masked_actions = np.zeros(game.num_envs, np.int64)
        columns = game.agent_columns[tables.agent_indices]
        strides = tables.strides.take(game.controlled_indices, 1)
        states = game.states, monitors.states, monitors.timesteps
        outputs = running, game.masks, self.faults
        #: The first argument of `write_safe_masks`.
        self.lookup = columns, strides, *tables[2:]
        self.update_masks = _update_masks.bind(game.num_envs, self.lookup, *states, *outputs)
        #: Replaces each masked action by a safe one, so a device stays safe until it is read.
        self.enforce_masks = _enforce_masks.bind(
            game.num_envs, game.actions, self._masked_actions, *outputs
        )

    def raise_faults(self) -> None:
        """Raise the first fault, if any, and clear them all. This waits for the device."""
        faults = to_numpy(self.faults)
        if not np.count_nonzero(faults):
            return
        env_index = faults.nonzero()[0][0]
        fault, action = faults[env_index], int(self._masked_actions[env_index])
        self.faults[:] = NO_FAULT
        if fault == UNSAFE_STATE:
            raise RunError(
                f"shield: env {env_index} is in a state that the enumeration found unsafe or "
                "unreachable. The game's rules and labels must depend only on its state, the "
                "actions and `draws`."
            )
        name = f" ({self._action_names[action]})" if 0 <= action < len(self._action_names) else ""
        raise InputError(
            f"shield: action {action}{name} of {self._agent_ids[fault - 1]} is masked in env "
            f"{env_index}. With a shield, every agent must select an action that its mask allows."
        )


@batch_kernel(chunk_size=512)
def _update_masks(
    env_index: int,
    lookup: tuple[np.ndarray, ...],
    game_states: np.ndarray,
    goal_states: np.ndarray,
    timesteps: np.ndarray,
    running: np.ndarray,
    masks: np.ndarray,
    faults: np.ndarray,
) -> None:
    if running[env_index] and not write_safe_masks(
        lookup,
        game_states[env_index],
        goal_states[env_index],
        timesteps[env_index],
        masks[env_index],
    ):
        faults[env_index] = UNSAFE_STATE


@helper
def write_safe_masks(
    lookup: tuple[np.ndarray, ...],
    game_state: np.ndarray,
    goal_states: np.ndarray,
    timestep: int,
    masks: np.ndarray,
) -> bool:
    """Fill the shielded agents' rows of `masks [agents, actions]`, unless the state is unsafe."""
    columns, strides, goal_state_counts, offsets, safe_masks, slots, indexed_states = lookup
    state = find_state_index((slots, indexed_states), game_state)
    if state == MISSING:
        return False
    for index in range(len(columns)):
        column, safe_count = columns[index], 0
        row = state * goal_state_counts[index]
        for goal in range(strides.shape[1]):
            row += strides[index, goal] * goal_states[goal]
        mask = safe_masks[offsets[index, timestep] + row]
        for action in range(len(mask)):
            safe_count += mask[action]
        if not safe_count:
            return False
        for action in range(len(mask)):
            masks[column, action] = mask[action]
    return True


@helper
def write_counterfactual_masks(
    lookup: tuple[np.ndarray, ...],
    game_states: tuple[np.ndarray, np.ndarray],
    goal_states: tuple[np.ndarray, np.ndarray],
    masks: tuple[np.ndarray, np.ndarray],
    actions: np.ndarray,
    next_timestep: int,
    has_ended: bool,
) -> bool:
    """Fill `masks` for a step from other `goal_states`, and return whether they allow `actions`.

    Each pair holds the values before and after the step.
    """
    is_allowed = write_safe_masks(
        lookup, game_states[0], goal_states[0], next_timestep - 1, masks[0]
    )
    for agent in range(len(actions)):
        is_allowed &= masks[0][agent, actions[agent]] != 0
    if has_ended or not is_allowed:
        return is_allowed
    return write_safe_masks(lookup, game_states[1], goal_states[1], next_timestep, masks[1])


@batch_kernel(chunk_size=1024)
def _enforce_masks(
    env_index: int,
    actions: np.ndarray,
    masked_actions: np.ndarray,
    running: np.ndarray,
    masks: np.ndarray,
    faults: np.ndarray,
) -> None:
    if not running[env_index]:
        return
    for column in range(actions.shape[1]):
        action, mask = actions[env_index, column], masks[env_index, column]
        if 0 <= action < len(mask) and mask[action]:
            continue
        faults[env_index], masked_actions[env_index] = 1 + column, action
        for replacement in range(len(mask)):
            if mask[replacement]:
                actions[env_index, column] = replacement
