"""Selects the actions of the agents that a frozen policy controls."""

from typing import Any, NamedTuple

import numpy as np

from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.arena.reflector import Reflector
from combatrl.arena.sampling import sample_legal_action
from combatrl.arena.seeding import ACTION_STREAM, derive_uniforms
from combatrl.games.game import Game
from combatrl.games.streams import derive_uniform
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import helper
from combatrl.jit.devices import CPU, Array, ArrayOwner, move_to_device, to_numpy

#: Far above the difference between a network's float32 probabilities on a CPU and on a GPU.
_TIE_MARGIN = 1e-4


class _DevicePolicy(NamedTuple):
    actor: Any
    #: The range of the game's controlled agents that includes all that the player may control.
    columns: slice
    hidden_states: Array  # [num_envs, columns, memory_size]
    is_near_tie: Array  # [num_envs, columns]


class FrozenPolicies(ArrayOwner):
    """On the CPU, an actor runs on the rows that it controls.

    Their number varies, so on a device it runs on every row that it might control.
    """

    #: If set, the CPU repeats each decision that rounding on the device might change, so episodes
    #: equal the CPU's. That synchronises with the device in every step.
    matches_cpu = False

    def __init__(
        self,
        game: Game,
        assignment: PolicyAssignment,
        lengths: np.ndarray,
        running: np.ndarray,
        device: str,
        reflector: Reflector | None,
    ) -> None:
        self._reflector = reflector
        self._game, self._lengths, self._running, self._device = game, lengths, running, device
        self._players = {
            index: player for index, player in enumerate(assignment.players) if player.actor
        }
        # The arrays in a dict stay on the host.
        self._hidden_states: dict[int, np.ndarray] = {}
        self._device_policies: dict[int, _DevicePolicy] = {}
        for index, player in self._players.items():
            actor: Any = player.actor
            shape = (*game.masks.shape[:2], actor.memory_size)
            self._hidden_states[index] = np.zeros(shape, np.float32)
            if device != CPU:
                columns = _find_columns(assignment, player)
                hidden_states = self._hidden_states[index][:, columns].copy()
                arrays = hidden_states, np.zeros(hidden_states.shape[:2], bool)
                self._device_policies[index] = _DevicePolicy(
                    actor.get_device_copy(device), columns, *move_to_device(arrays, device)
                )

    def select_actions(self) -> None:
        if self._device == CPU:
            self._reset_hidden_states()
            player_indices = self._get_acting_players()
            for index in self._players:
                self._select_on_cpu(index, *np.nonzero(player_indices == index))
            return
        if self.matches_cpu:
            self._reset_hidden_states()
        for index, policy in self._device_policies.items():
            if self.matches_cpu and policy.actor.memory_size:
                # Rounding errors accumulate in a hidden state, so no margin covers them.
                self._select_on_cpu(index, *np.nonzero(self._get_acting_players() == index))
                continue
            self._select_on_device(index, policy)
            if self.matches_cpu:
                env_indices, columns = to_numpy(policy.is_near_tie.nonzero()).T
                self._select_on_cpu(index, env_indices, columns + policy.columns.start)

    def _reset_hidden_states(self) -> None:
        """An agent may be inactive in its episode's first step, so this includes every agent."""
        for hidden_states in self._hidden_states.values():
            if hidden_states.size:
                hidden_states[to_numpy(self._lengths) == 0] = 0

    def _get_acting_players(self) -> np.ndarray:
        """Return the player index of each controlled agent, or -1 where it does not act now."""
        player_indices = to_numpy(self._game.seating[:, self._game.controlled_indices])
        is_acting = to_numpy(self._running)[:, None]
        if status := self._game.agent_status:
            is_acting = is_acting & status.is_active
        return np.where(is_acting, player_indices, -1)

    def _select_on_cpu(
        self, player_index: int, env_indices: np.ndarray, columns: np.ndarray
    ) -> None:
        if not len(env_indices):
            return
        game, player, rows = self._game, self._players[player_index], (env_indices, columns)
        assert player.actor
        lengths = to_numpy(self._lengths[env_indices])
        uniforms = hidden_state = None
        if player.samples:
            agent_indices = to_numpy(game.controlled_indices[columns])
            streams = _get_action_stream(lengths, len(game.all_agent_ids), agent_indices)
            uniforms = derive_uniforms(to_numpy(game.seeds[env_indices]), streams)
        if player.actor.memory_size:
            hidden_state = self._hidden_states[player_index][rows]
        observations, masks = game.observations[..., : player.num_features][rows], game.masks[rows]
        if reflector := self._reflector if player.mirrors_sides else None:
            reflector.reflect_observations(observations, columns)
            reflector.reflect_action_columns(masks, columns)
        inputs = to_numpy(observations), to_numpy(masks), uniforms, hidden_state
        actions = move_to_device(player.actor.select_actions(*inputs), self._device)
        game.actions[rows] = reflector.reflect_actions(actions, columns) if reflector else actions
        if hidden_state is not None:
            self._hidden_states[player_index][rows] = hidden_state

    def _select_on_device(self, player_index: int, policy: _DevicePolicy) -> None:
        game: Any = self._game
        player, columns = self._players[player_index], policy.columns
        if policy.actor.memory_size:
            policy.hidden_states.masked_fill_(self._lengths[:, None, None] == 0, 0)
        observations = game.observations[:, columns, : player.num_features].flatten(0, 1)
        masks = game.masks[:, columns].flatten(0, 1)
        if reflector := self._reflector if player.mirrors_sides else None:
            observations, masks = observations.clone(), masks.clone()
            reflector.reflect_observations(observations, columns)
            reflector.reflect_action_columns(masks, columns)
        weights = policy.actor.compute_action_weights(
            observations, masks, policy.hidden_states.flatten(0, 1)
        )
        _select_actions(
            len(masks),
            *(weights, masks.contiguous(), game.seating, game.controlled_indices, game.seeds),
            *(self._lengths, self._running, player_index, player.samples, columns.start),
            *(game.actions, policy.is_near_tie),
        )
        if reflector:
            # Reflecting after sampling gives the CPU's action for the same uniform.
            is_acting = game.seating[:, game.controlled_indices] == player_index
            is_acting &= self._running[:, None]
            actions = game.actions.where(is_acting, 0)
            game.actions.copy_(reflector.reflect_actions(actions).where(is_acting, game.actions))


def _find_columns(assignment: PolicyAssignment, player: Player) -> slice:
    agent_ids = [assignment.all_agent_ids[index] for index in assignment.controlled_indices]
    columns = [
        column for column, agent in enumerate(agent_ids) if player in assignment.candidates[agent]
    ]
    return slice(columns[0], columns[-1] + 1)


@helper
def _get_action_stream(timestep: Any, num_agents: int, agent_index: Any) -> Any:
    return ACTION_STREAM + timestep * num_agents + agent_index


@batch_kernel(chunk_size=512)
def _select_actions(
    row: int,
    all_weights: np.ndarray,
    masks: np.ndarray,
    seating: np.ndarray,
    controlled_indices: np.ndarray,
    seeds: np.ndarray,
    lengths: np.ndarray,
    running: np.ndarray,
    player_index: int,
    samples: bool,
    first_column: int,
    actions: np.ndarray,
    is_near_tie: np.ndarray,
) -> None:
    env_index, offset = divmod(row, is_near_tie.shape[1])
    column = first_column + offset
    agent_index = controlled_indices[column]
    is_near_tie[env_index, offset] = False
    if not running[env_index] or seating[env_index, agent_index] != player_index:
        return
    weights, mask = all_weights[min(row, len(all_weights) - 1)], masks[row]
    if samples:
        stream = _get_action_stream(lengths[env_index], seating.shape[1], agent_index)
        uniform = derive_uniform(seeds[env_index], stream)
        action = sample_legal_action(weights, mask, uniform)[0]
        lower = sample_legal_action(weights, mask, max(uniform - _TIE_MARGIN, 0.0))[0]
        upper = sample_legal_action(weights, mask, min(uniform + _TIE_MARGIN, 1.0))[0]
        is_near_tie[env_index, offset] = lower != upper
    else:
        action, largest, second_largest = _find_top_two(weights, mask)
        is_near_tie[env_index, offset] = second_largest > largest * (1 - _TIE_MARGIN)
    actions[env_index, column] = action


@helper
def _find_top_two(weights: np.ndarray, mask: np.ndarray) -> tuple[int, float, float]:
    """Return the legal action with the largest weight, that weight, and the next largest."""
    best_action, largest, second_largest = 0, -1.0, -1.0
    for action in range(len(weights)):
        weight = float(weights[action]) if mask[action] else -1.0
        second_largest = max(second_largest, min(weight, largest))
        if weight > largest:
            best_action, largest = action, weight
    return best_action, largest, second_largest
