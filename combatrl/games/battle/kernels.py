"""The kernels of a batch of Battle episodes. A step selects actions, simulates and observes."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from combatrl.games.battle.bots import NAVIGATE, select_scripted_action
from combatrl.games.battle.navigation import navigate_to
from combatrl.games.battle.observations import (
    FIRST_TARGET_ACTION,
    count_allies,
    get_enemy_distance,
    update_status_features,
    write_observation,
)
from combatrl.games.battle.rewards import (
    compute_team_losses,
    fill_battle_components,
    fill_battle_outcomes,
)
from combatrl.games.battle.rules import simulate_tick
from combatrl.games.battle.spawning import spawn_units
from combatrl.games.battle.waypoints import WaypointGraphs
from combatrl.games.combat.actions import ATTACK
from combatrl.games.combat.invariants import check_tick
from combatrl.games.combat.rules import begin_step, reset_status, set_action
from combatrl.games.combat.scripts import EXTERNAL_POLICY
from combatrl.games.combat.state import CAPTURE, ELIMINATION, NO_UNIT, RUNNING
from combatrl.games.streams import seed_stream
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import Record, fill_zeros, helper


class EpisodeArrays(NamedTuple):
    """The arrays that both a reset and a step use."""

    world: np.ndarray
    obstacles: np.ndarray
    episodes: np.ndarray
    units: np.ndarray
    streams: np.ndarray
    controlled_indices: np.ndarray
    rankings: np.ndarray
    observations: np.ndarray
    masks: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


@batch_kernel(chunk_size=256)
def reset_episodes(
    env_index: int,
    is_selected: np.ndarray,
    seeds: np.ndarray,
    templates: np.ndarray,
    spawn_tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    arrays: EpisodeArrays,
) -> None:
    if not is_selected[env_index]:
        return
    world, episode, units = arrays.world[0], arrays.episodes[env_index], arrays.units[env_index]
    stream = arrays.streams[env_index]
    seed_stream(stream, seeds[env_index])
    reset_status(episode)
    episode.score_0, episode.score_1, episode.zone_holder = 0, 0, NO_UNIT
    episode.present_count = spawn_units(world, units, templates, spawn_tables, stream)
    arrays.terminated[env_index] = arrays.truncated[env_index] = False
    update_status_features(world, units)
    for column in range(len(arrays.controlled_indices)):
        _write_observation(arrays, env_index, column)


@batch_kernel(chunk_size=32)
def step_episodes(
    env_index: int,
    actions: np.ndarray,
    scripts: np.ndarray,
    seating: np.ndarray,
    graphs: WaypointGraphs,
    search_scratch: tuple[np.ndarray, np.ndarray],
    logs: np.ndarray,
    components: np.ndarray,
    outcomes: np.ndarray,
    arrays: EpisodeArrays,
) -> None:
    world, obstacles = arrays.world[0], arrays.obstacles[0]
    episode, units = arrays.episodes[env_index], arrays.units[env_index]
    if episode.status != RUNNING:
        fill_zeros(components[env_index])
        return
    _select_actions(env_index, actions, scripts, seating, graphs, search_scratch, arrays)
    for _ in range(world.ticks_per_step):
        simulate_tick(world, obstacles, episode, units, logs[env_index])
        if episode.status != RUNNING:
            break
    check_tick(world, episode, units)
    update_status_features(world, units)
    losses = (
        compute_team_losses(units, 0, world.team_0_size),
        compute_team_losses(units, world.team_0_size, len(units)),
    )
    for column, unit_index in enumerate(arrays.controlled_indices):
        unit, ranking = units[uint64(unit_index)], arrays.rankings[env_index, column]
        previous_distance = get_enemy_distance(world, units, unit, ranking)
        _write_observation(arrays, env_index, column)
        distances = previous_distance, get_enemy_distance(world, units, unit, ranking)
        row = components[env_index, column]
        fill_battle_components(world, episode, unit, losses, distances, row)
    if episode.status != RUNNING:
        is_terminated = episode.status == ELIMINATION or episode.status == CAPTURE
        arrays.terminated[env_index], arrays.truncated[env_index] = is_terminated, not is_terminated
        for column, unit_index in enumerate(arrays.controlled_indices):
            fill_battle_outcomes(episode, units[unit_index], outcomes[env_index, column])


@helper
def _write_observation(arrays: EpisodeArrays, env_index: int, column: int) -> None:
    world, obstacles = arrays.world[0], arrays.obstacles[0]
    episode, units = arrays.episodes[env_index], arrays.units[env_index]
    unit_index = int(np.uint16(arrays.controlled_indices[column]))
    ranking, mask = arrays.rankings[env_index, column], arrays.masks[env_index, column]
    features = arrays.observations[env_index, column]
    write_observation(world, obstacles, episode, units, unit_index, ranking, features, mask)


@helper
def _select_actions(
    env_index: int,
    actions: np.ndarray,
    scripts: np.ndarray,
    seating: np.ndarray,
    graphs: WaypointGraphs,
    search_scratch: tuple[np.ndarray, np.ndarray],
    arrays: EpisodeArrays,
) -> None:
    world, obstacles = arrays.world[0], arrays.obstacles[0]
    episode, units = arrays.episodes[env_index], arrays.units[env_index]
    stream = arrays.streams[env_index]
    begin_step(episode, units)
    episode.score_lead_change = 0
    for unit_index in range(len(units)):
        unit = units[unit_index]
        unit.healing_done = unit.healing_received = unit.planned_damage = 0.0
        unit.intent = NO_UNIT
    for column, unit_index in enumerate(arrays.controlled_indices):
        if scripts[uint64(seating[env_index, uint64(unit_index)])].policy == EXTERNAL_POLICY:
            ranking, mask = arrays.rankings[env_index, column], arrays.masks[env_index, column]
            _decode_action(
                world, units, units[uint64(unit_index)], actions[env_index, column], ranking, mask
            )
    for unit_index in range(len(units)):
        unit, script = units[unit_index], scripts[uint64(seating[env_index, unit_index])]
        action = int(unit.action)
        if unit.alive and script.policy != EXTERNAL_POLICY:
            action = select_scripted_action(
                script, world, obstacles, episode, units, unit_index, stream
            )
            if action == NAVIGATE:
                scratch = search_scratch[0][env_index], search_scratch[1][env_index]
                action = navigate_to(world, obstacles, graphs, scratch, unit, stream)
        set_action(unit, action)


@helper
def _decode_action(
    world: Record,
    units: np.ndarray,
    unit: Record,
    action: int,
    ranking: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Resolve a target slot to the unit that the latest observation showed in it."""
    is_legal = 0 <= action < len(mask) and mask[action] != 0
    unit.invalid, unit.action = not is_legal, min(action, ATTACK) * is_legal  # NO_OP is 0.
    if unit.action == ATTACK:
        rank = action - FIRST_TARGET_ACTION
        if rank >= world.ally_slots:
            rank += count_allies(world, units, unit) - world.ally_slots
        unit.intent = ranking[rank].unit
