"""The counters from which the behavior metrics are computed.

A *frame* is the state after a reset or a step. Actions are counted once per tick, and classified
using the frame before their step.
"""

import math

import numpy as np

from combatrl.games.combat.actions import ATTACK
from combatrl.games.combat.rules import set_action, simulate_tick
from combatrl.games.combat.state import NO_UNIT
from combatrl.games.combat.targeting import (
    find_nearest_ally,
    find_nearest_enemy,
    find_vulnerable_ally,
    get_direction,
    get_distance,
    get_hp_fraction,
    is_at_edge,
    is_enemy,
    project_move,
)
from combatrl.jit.decorators import Record, helper, kernel, make_record_dtype

COUNTERS = make_record_dtype(
    float64="damage_dealt damage_taken enemy_distance_sum ally_distance_sum",
    int64="kills hit_count last_live_tick ally_ticks invalid retreats low_hp_chases attack_intents "
    "shared_targets ally_defenses frames enemy_frames ally_frames in_range threatened "
    "center_frames at_edge",
)
_LOW_HP_FRACTION = 0.35
_MIN_THREAT_RANGE = 8.0


@kernel
def count_frames(
    was_running: np.ndarray,
    worlds: np.ndarray,
    episodes: np.ndarray,
    all_units: np.ndarray,
    agent_indices: np.ndarray,
    all_counters: np.ndarray,
    visits: np.ndarray,
) -> None:
    world, (rows, columns) = worlds[0], visits.shape
    for env_index in range(len(episodes)):
        units, tick = all_units[env_index], episodes[env_index].tick
        for column in range(len(agent_indices) * was_running[env_index]):
            unit_index, counters = agent_indices[column], all_counters[env_index, column]
            unit = units[unit_index]
            if unit.alive:
                counters.last_live_tick = tick
                _count_frame(world, units, unit_index, counters)
                row = min(int(unit.y / world.height * rows), rows - 1)
                visits[row, min(int(unit.x / world.width * columns), columns - 1)] += 1


@kernel
def count_steps(
    was_running: np.ndarray,
    worlds: np.ndarray,
    episodes: np.ndarray,
    all_units: np.ndarray,
    previous_episodes: np.ndarray,
    previous_units: np.ndarray,
    empty_log: np.ndarray,
    agent_indices: np.ndarray,
    all_counters: np.ndarray,
    actions: np.ndarray,
    threats: np.ndarray,
) -> None:
    """Count the latest step, then copy the current frame into the `previous_*` arrays."""
    for env_index in range(len(episodes)):
        if not was_running[env_index]:
            continue
        units = all_units[env_index]
        units_before = previous_units[env_index]
        episode = previous_episodes[env_index]
        ticks, has_attacker = episodes[env_index].tick - episode.tick, False
        for column, unit_index in enumerate(agent_indices):
            counters, action = all_counters[env_index, column], units[unit_index].action
            count_results(units, unit_index, ticks, counters)
            threats[column] = NO_UNIT
            if units_before[unit_index].alive:
                actions[env_index, column, action] += ticks
                if action == ATTACK:
                    has_attacker = True
                    threats[column] = find_threat_to_ally(units_before, unit_index)
                else:
                    count_move(units_before, unit_index, action, ticks, counters)
        if has_attacker:
            # Targets can change on every tick, so re-simulate the step from the previous frame.
            for unit_index in range(len(units)):
                set_action(units_before[unit_index], units[unit_index].action)
            for _ in range(ticks):
                for column, unit_index in enumerate(agent_indices):
                    if units_before[unit_index].action == ATTACK:
                        counters = all_counters[env_index, column]
                        _count_attack_intent(units_before, unit_index, threats[column], counters)
                simulate_tick(worlds[0], episode, units_before, empty_log)
        previous_episodes[env_index] = episodes[env_index]
        for unit_index in range(len(units)):
            units_before[unit_index] = units[unit_index]


@helper
def _count_frame(world: Record, units: np.ndarray, unit_index: int, counters: Record) -> None:
    unit = units[unit_index]
    enemy, enemy_distance = find_nearest_enemy(units, unit_index)
    ally, ally_distance = find_nearest_ally(units, unit_index)
    counters.frames += 1
    counters.at_edge += is_at_edge(world, unit)
    counters.center_frames += (0.25 * world.width <= unit.x <= 0.75 * world.width) and (
        0.25 * world.height <= unit.y <= 0.75 * world.height
    )
    if enemy != NO_UNIT:
        counters.enemy_frames += 1
        counters.enemy_distance_sum += enemy_distance
        counters.in_range += enemy_distance <= unit.range
        counters.threatened += enemy_distance <= units[enemy].range
    if ally != NO_UNIT:
        counters.ally_frames += 1
        counters.ally_distance_sum += ally_distance


@helper
def count_results(units: np.ndarray, unit_index: int, ticks: int, counters: Record) -> None:
    unit = units[unit_index]
    counters.damage_dealt += unit.damage_dealt
    counters.damage_taken += unit.damage_taken
    counters.hit_count += unit.hit_count
    counters.invalid += ticks * unit.invalid
    for index in range(len(units)):
        other = units[index]
        counters.kills += other.died & (other.last_attacker == unit_index)
        counters.ally_ticks += ticks * (
            other.alive & (other.team == unit.team) & (index != unit_index)
        )


@helper
def count_move(units: np.ndarray, unit_index: int, move: int, ticks: int, counters: Record) -> None:
    unit = units[unit_index]
    nearest, _ = find_nearest_enemy(units, unit_index)
    if nearest != NO_UNIT:
        counters.retreats += ticks * (
            project_move(move, get_direction(unit, units[nearest]))[1] > 0
        )
    target, min_distance = NO_UNIT, math.inf
    for index in range(len(units)):
        other = units[index]
        if (
            is_enemy(unit, other)
            and get_hp_fraction(other) < _LOW_HP_FRACTION
            and get_distance(unit, other) < min_distance
        ):
            target, min_distance = index, get_distance(unit, other)
    if target != NO_UNIT:
        counters.low_hp_chases += ticks * (
            project_move(move, get_direction(unit, units[target]))[0] > 0
        )


@helper
def find_threat_to_ally(units: np.ndarray, unit_index: int) -> int:
    _, threat, distance = find_vulnerable_ally(units, unit_index)
    is_near = threat != NO_UNIT and distance <= max(units[threat].range, _MIN_THREAT_RANGE)
    return threat if is_near else NO_UNIT


@helper
def _count_attack_intent(units: np.ndarray, unit_index: int, threat: int, counters: Record) -> None:
    intent, _ = find_nearest_enemy(units, unit_index)
    if intent == NO_UNIT:
        return
    counters.attack_intents += 1
    counters.ally_defenses += intent == threat
    for index in range(len(units)):
        other = units[index]
        is_attacking_ally = (
            index != unit_index and other.team == units[unit_index].team and other.action == ATTACK
        )
        if is_attacking_ally and find_nearest_enemy(units, index)[0] == intent:
            counters.shared_targets += 1
            break
