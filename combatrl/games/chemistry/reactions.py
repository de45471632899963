"""Chemistry's step function. Slot indices cover the cells first, then the inventories."""

from typing import NamedTuple

import numpy as np

from combatrl.games.bitsets import NO_MEMBER, find_next_member, has_member, set_membership
from combatrl.games.chemistry.graph import (
    EMPTY,
    INPUTS,
    MAX_NEIGHBOR_SLOTS,
    NO_EVENT,
    OUTPUTS,
    ReactionTables,
    get_species_bit,
)
from combatrl.games.grid.beams import try_fire
from combatrl.games.grid.kernels import build_kernels
from combatrl.games.grid.moves import (
    MOVES,
    move_sequentially,
    set_avatar_state,
    spawn_avatars,
    turn_avatars,
)
from combatrl.games.grid.sampling import draw_index, draw_next_success, shuffle_in_place
from combatrl.games.grid.world import EpisodeState, is_solid, record_event
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import fill_zeros, helper, make_record_dtype
from combatrl.jit.local_arrays import make_local_array

SWAP = len(MOVES)
COOLDOWN = 2
PICKED_UP = 0
#: A slot's age is `timestep - filled_step`. `reaction` is the index, plus 1, of the last reaction
#: that claimed it. A slot claimed in step t is activated after t, and holds its product from t + 2.
SLOT = make_record_dtype(int32="filled_step", int16="reaction", uint8="product")
REACTION_DURATION, MIN_AGE_TO_REACT, MIN_AGE_TO_SWAP = 2, 1, 2


class Slots(NamedTuple):
    """The slots of one episode or, with a leading env axis, of a batch."""

    records: np.ndarray  # [slots] of SLOT
    occupied: np.ndarray  # a bitset of the cells that are not EMPTY, and of every inventory
    claimed: np.ndarray  # a bitset of the slots of the reactions in progress


class Data(NamedTuple):
    graph: ReactionTables
    activated_id: int
    first_counter: int  # the index of the first reaction's counter
    initial_slots: np.ndarray  # the members of `Slots.occupied` after a reset
    slots: Slots
    initiators: np.ndarray  # [envs, slots], scratch


@helper
def _reset_episode(episode: EpisodeState, data: Data) -> None:
    slots = _get_slots(data, episode.env_index)
    fill_zeros(slots.records)
    fill_zeros(slots.occupied)
    fill_zeros(slots.claimed)
    for slot in data.initial_slots:
        set_membership(slots.occupied, slot, True)
    spawn_avatars(episode)


@helper
def _step_episode(episode: EpisodeState, data: Data) -> None:
    graph, slots = data.graph, _get_slots(data, episode.env_index)
    for agent_index in range(len(episode.avatars)):
        _apply_reward(episode, slots, graph, agent_index)
    initiators = data.initiators[episode.env_index, : _sample_initiators(episode, slots, data)]
    shuffle_in_place(episode.stream, initiators)
    for class_index in range(graph.num_classes):
        for initiator in initiators:
            if graph.species[_get_species(episode, initiator)].class_index == class_index:
                _start_reaction(episode, slots, data, initiator)
    for agent_index, avatar in enumerate(episode.avatars):
        if avatar.state == data.activated_id:
            avatar.move_step = episode.timestep + 1
        elif try_fire(episode, agent_index, SWAP, COOLDOWN):
            _swap_molecules(episode, slots, agent_index)
    turn_avatars(episode)
    move_sequentially(episode)
    slot = find_next_member(slots.claimed, -1)
    while slot != NO_MEMBER:
        is_done = _get_species(episode, slot) == data.activated_id
        set_membership(slots.claimed, slot, not is_done)
        species = slots.records[slot].product if is_done else data.activated_id
        _set_species(episode, slots, slot, species)
        slot = find_next_member(slots.claimed, slot)


@helper
def _get_slots(data: Data, env_index: int) -> Slots:
    slots = data.slots
    return Slots(slots.records[env_index], slots.occupied[env_index], slots.claimed[env_index])


@helper
def _apply_reward(
    episode: EpisodeState, slots: Slots, graph: ReactionTables, agent_index: int
) -> None:
    inventory = slots.records[len(episode.cells) + agent_index]
    if inventory.reaction and inventory.filled_step == episode.timestep:
        reaction, inventory.reaction = graph.reactions[inventory.reaction - 1], 0
        episode.avatars[agent_index].reward = reaction.reward
        if reaction.event != NO_EVENT:
            record_event(episode, agent_index, reaction.event)


@helper
def _sample_initiators(episode: EpisodeState, slots: Slots, data: Data) -> int:
    """List the slots that attempt a reaction in `data.initiators`, and return their count.

    Each occupied slot takes one sample. Geometric samples skip over the empty cells.
    """
    graph, num_cells = data.graph, len(episode.cells)
    initiators, count = data.initiators[episode.env_index], 0
    next_occupied = find_next_member(slots.occupied, -1)
    next_empty = draw_next_success(episode.stream, graph.empty_log_failure, -1)
    while next_occupied != NO_MEMBER:
        slot = min(next_occupied, next_empty)
        if slot == next_occupied:
            next_occupied = find_next_member(slots.occupied, slot)
        species = _get_species(episode, slot)
        is_empty_ground = species == EMPTY and slot < num_cells
        if slot == next_empty:
            next_empty = draw_next_success(episode.stream, graph.empty_log_failure, slot)
        elif is_empty_ground:
            continue
        age = episode.timestep - slots.records[slot].filled_step
        if species == data.activated_id or age < MIN_AGE_TO_REACT:
            continue
        initiators[count], reactivity = slot, graph.species[species]
        if is_empty_ground:
            count += not is_solid(episode, slot)
        else:
            probability = reactivity.ground if slot < num_cells else reactivity.carried
            count += draw_uniform(episode.stream) < probability
    return count


@helper
def _start_reaction(episode: EpisodeState, slots: Slots, data: Data, initiator: int) -> None:
    """Start a random one of the reactions that are feasible around `initiator`, if any is."""
    graph, num_cells = data.graph, len(episode.cells)
    center = initiator if initiator < num_cells else episode.avatars[initiator - num_cells].cell
    first_side, nearby_mask = draw_index(episode.stream, 4), _get_nearby_species(episode, center)
    neighbors = make_local_array(MAX_NEIGHBOR_SLOTS, np.int32)
    input_slots = make_local_array(MAX_NEIGHBOR_SLOTS, np.int32)
    reaction = num_feasible = num_neighbors = 0
    species = graph.species[_get_species(episode, initiator)]
    for index in range(species.start, species.stop):
        candidate = graph.reactions_by_species[index]
        if graph.reactions[candidate].input_mask & ~nearby_mask:
            continue
        if not num_neighbors:
            num_neighbors = _list_free_neighbors(episode, slots, center, first_side, neighbors)
        if _find_inputs(episode, graph, candidate, neighbors[:num_neighbors], input_slots):
            num_feasible += 1
            reaction = candidate if draw_index(episode.stream, num_feasible) == 0 else reaction
    if not num_feasible:
        return
    _find_inputs(episode, graph, reaction, neighbors[:num_neighbors], input_slots)
    episode.counters[data.first_counter + reaction] += 1
    for input_index in range(graph.reactions[reaction].size):
        set_membership(slots.claimed, input_slots[input_index], True)
        record = slots.records[input_slots[input_index]]
        record.filled_step, record.reaction = episode.timestep + REACTION_DURATION, reaction + 1
        record.product = graph.species_ids[reaction, OUTPUTS, input_index]


@helper
def _get_nearby_species(episode: EpisodeState, center: int) -> int:
    """Return a Bloom filter of the species on or carried at `center` and its four neighbors."""
    mask = 0
    for side in range(5):
        cell_record = episode.cells[episode.adjacent[center, side] if side < 4 else center]
        mask |= get_species_bit(cell_record.item) | get_species_bit(cell_record.state)
    return mask


@helper
def _list_free_neighbors(
    episode: EpisodeState, slots: Slots, center: int, first_side: int, neighbors: np.ndarray
) -> int:
    """Fill `neighbors` with the unclaimed slots around the cell `center`, and return their count.

    Ground slots precede inventories. Each group lists the center, then the sides in clockwise order
    after `first_side`.
    """
    num_cells, count = len(episode.cells), 0
    for is_carried in range(2):
        for side in range(5):
            cell = episode.adjacent[center, (first_side + side) & 3] if side else center
            carrier = episode.cells[cell].avatar
            slot = num_cells + carrier - 1 if is_carried else cell
            exists = carrier != 0 if is_carried else not is_solid(episode, cell)
            if exists and not has_member(slots.claimed, slot):
                neighbors[count], count = slot, count + 1
    return count


@helper
def _find_inputs(
    episode: EpisodeState,
    graph: ReactionTables,
    reaction: int,
    neighbors: np.ndarray,
    input_slots: np.ndarray,
) -> bool:
    used_mask = 0
    for input_index in range(graph.reactions[reaction].size):
        species = graph.species_ids[reaction, INPUTS, input_index]
        for neighbor_index, slot in enumerate(neighbors):
            if not used_mask >> neighbor_index & 1 and _get_species(episode, slot) == species:
                input_slots[input_index], used_mask = slot, used_mask | 1 << neighbor_index
                break
        else:
            return False
    return True


@helper
def _swap_molecules(episode: EpisodeState, slots: Slots, agent_index: int) -> None:
    cell, inventory_slot = episode.avatars[agent_index].cell, len(episode.cells) + agent_index
    ground, inventory = slots.records[cell], slots.records[inventory_slot]
    if (
        has_member(slots.claimed, cell)
        or has_member(slots.claimed, inventory_slot)
        or episode.timestep - ground.filled_step < MIN_AGE_TO_SWAP
    ):
        return
    ground_species = _get_species(episode, cell)
    _set_species(episode, slots, cell, _get_species(episode, inventory_slot))
    _set_species(episode, slots, inventory_slot, ground_species)
    ground.filled_step = inventory.filled_step = episode.timestep + 1
    if ground_species != EMPTY:
        record_event(episode, agent_index, PICKED_UP)


@helper
def _get_species(episode: EpisodeState, slot: int) -> int:
    agent_index = slot - len(episode.cells)
    return episode.cells[slot].item if agent_index < 0 else episode.avatars[agent_index].state


@helper
def _set_species(episode: EpisodeState, slots: Slots, slot: int, species: int) -> None:
    if slot < len(episode.cells):
        episode.cells[slot].item = species
        set_membership(slots.occupied, slot, species != EMPTY)
    else:
        set_avatar_state(episode, slot - len(episode.cells), species)


KERNELS = build_kernels(_reset_episode, _step_episode, num_actions=SWAP + 1)
