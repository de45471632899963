"""Battle's scripted policies: `focus_fire`, and those of combat. They use only what a unit sees."""

import math

import numpy as np

from combatrl.games.battle.geometry import (
    can_target,
    get_target_range,
    has_clear_line,
    is_in_zone,
    is_segment_clear,
)
from combatrl.games.combat import scripts as combat
from combatrl.games.combat.actions import ATTACK, HEADINGS, NO_OP
from combatrl.games.combat.bots import select_bot_action
from combatrl.games.combat.reranking import rerank_action
from combatrl.games.combat.state import NO_UNIT
from combatrl.games.combat.targeting import (
    clear_cached_targets,
    compute_norm,
    get_direction,
    get_distance,
    get_hp_fraction,
    project_move,
)
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import Record, helper

POLICY_NAMES = (*combat.POLICY_NAMES, "focus_fire")
FOCUS_FIRE, RANDOM = POLICY_NAMES.index("focus_fire"), combat.RANDOM
#: A pseudo-action: follow the shortest path to the unit's `next_x` and `next_y`.
NAVIGATE = -1
#: A healer follows an ally at this fraction of its range.
_FOLLOW_DISTANCE = 0.6
#: The probability per step of abandoning a search goal, which may be unreachable.
_GOAL_RESAMPLE_PROB = 0.03


@helper
def select_scripted_action(
    script: Record,
    world: Record,
    obstacles: Record,
    episode: Record,
    units: np.ndarray,
    unit_index: int,
    stream: np.ndarray,
) -> int:
    """Return a combat action or NAVIGATE for a living unit. For ATTACK, set its `intent`."""
    unit, is_focusing = units[unit_index], script.policy == FOCUS_FIRE
    enemy, target = _scan_enemies(world, obstacles, units, unit, is_focusing)
    ally = NO_UNIT
    if unit.healing > 0:
        ally, patient = _scan_allies(obstacles, units, unit_index)
        target = target if patient == NO_UNIT else patient
    if target != NO_UNIT and is_focusing:
        action = ATTACK
    else:
        action = _select_movement(world, units, unit, enemy, ally, stream)
    is_healing = target != NO_UNIT and units[target].team == unit.team
    is_fighting = enemy != NO_UNIT and unit.damage > 0 and not is_healing
    if script.policy == RANDOM or (is_fighting and (script.reranks or not is_focusing)):
        proposal = _select_combat_action(script, world, episode, units, unit_index, action, stream)
        if script.policy == RANDOM or not _is_detour_needed(
            world, obstacles, unit, units[enemy], proposal
        ):
            action = proposal
    elif is_healing:
        action = ATTACK
    if action == ATTACK and target != NO_UNIT:
        unit.intent = target
        if not is_healing and unit.cooldown < world.ticks_per_step:
            units[target].planned_damage += unit.damage
        return ATTACK
    is_drawn_to_zone = script.reranks and world.ticks_to_win > 0 and not is_in_zone(world, unit)
    if is_drawn_to_zone and draw_uniform(stream) < script.objective_bias:
        return _set_destination(unit, world.zone_x, world.zone_y)
    return NO_OP if action == ATTACK else action


@helper
def _scan_enemies(
    world: Record, obstacles: Record, units: np.ndarray, unit: Record, is_focusing: bool
) -> tuple[int, int]:
    """Return the nearest visible enemy, and the targetable one to attack.

    That is the nearest, or if `is_focusing`, the one with the least hp after its `planned_damage`.
    An enemy that `planned_damage` already eliminates has the lowest priority.
    """
    nearest, min_distance, target, min_cost = NO_UNIT, math.inf, NO_UNIT, math.inf
    start, stop = (0, world.team_0_size) if unit.team else (world.team_0_size, len(units))
    attack_range = get_target_range(unit, True)
    for index in range(start, stop):
        other = units[np.uint64(index)]
        if other.alive:
            distance = get_distance(unit, other)
            if distance < min_distance:
                nearest, min_distance = index, distance
            if distance <= attack_range:
                remaining_hp = other.hp - other.planned_damage
                cost = distance
                if is_focusing:
                    cost = remaining_hp + 1e-6 * distance if remaining_hp > 0 else 1e9 + distance
                if cost < min_cost and has_clear_line(obstacles, unit, other):
                    target, min_cost = index, cost
    return nearest if min_distance <= unit.sight_range else NO_UNIT, target


@helper
def _scan_allies(obstacles: Record, units: np.ndarray, unit_index: int) -> tuple[int, int]:
    """Return the visible attacker and the targetable ally with the lowest hp fractions."""
    unit = units[unit_index]
    attacker, min_attacker_hp, patient, min_patient_hp = NO_UNIT, math.inf, NO_UNIT, math.inf
    for index in range(len(units)):
        other = units[index]
        if other.alive & (other.team == unit.team) & (index != unit_index):
            distance, hp = get_distance(unit, other), get_hp_fraction(other)
            if other.damage > 0 and distance <= unit.sight_range and hp < min_attacker_hp:
                attacker, min_attacker_hp = index, hp
            if hp < min_patient_hp and can_target(obstacles, unit, other, distance):
                patient, min_patient_hp = index, hp
    return attacker, patient


@helper
def _select_movement(
    world: Record, units: np.ndarray, unit: Record, enemy: int, ally: int, stream: np.ndarray
) -> int:
    """Enter the zone, or else follow `ally`, approach `enemy`, or search the arena."""
    if world.ticks_to_win:
        is_engaged = enemy != NO_UNIT and (
            is_in_zone(world, units[enemy])
            or get_distance(unit, units[enemy]) <= units[enemy].range
        )
        if not (is_engaged and (unit.damage > 0 or ally != NO_UNIT)):
            is_inside = is_in_zone(world, unit)
            return NO_OP if is_inside else _set_destination(unit, world.zone_x, world.zone_y)
    if ally != NO_UNIT and (unit.damage == 0 or enemy == NO_UNIT):
        is_near = get_distance(unit, units[ally]) <= _FOLLOW_DISTANCE * unit.range
        if is_near and units[ally].hp == units[ally].max_hp:
            return NO_OP
        return _set_destination(unit, units[ally].x, units[ally].y)
    if enemy != NO_UNIT:
        return _set_destination(unit, units[enemy].x, units[enemy].y)
    step_length = _get_step_length(world, unit)
    has_arrived = compute_norm(unit.goal_x - unit.x, unit.goal_y - unit.y) <= step_length
    if has_arrived or draw_uniform(stream) < _GOAL_RESAMPLE_PROB:
        unit.goal_x = world.width * draw_uniform(stream)
        unit.goal_y = world.height * draw_uniform(stream)
    return _set_destination(unit, unit.goal_x, unit.goal_y)


@helper
def _set_destination(unit: Record, x: float, y: float) -> int:
    unit.next_x, unit.next_y = x, y
    return NAVIGATE


@helper
def _select_combat_action(
    script: Record,
    world: Record,
    episode: Record,
    units: np.ndarray,
    unit_index: int,
    focus_action: int,
    stream: np.ndarray,
) -> int:
    """Run combat's bot and profile, for which the units out of sight count as dead."""
    unit, action = units[unit_index], focus_action
    has_limited_sight = unit.sight_range < math.inf
    for index in range(len(units) * has_limited_sight):
        units[index].alive &= get_distance(unit, units[index]) <= unit.sight_range
    clear_cached_targets(units)
    if script.policy != FOCUS_FIRE:
        action = select_bot_action(script.policy, world, episode, units, unit_index, stream)
    if script.reranks:
        action = rerank_action(script, units, unit_index, action)
    for index in range(len(units) * has_limited_sight):
        units[index].alive = units[index].hp > 0
    return action


@helper
def _is_detour_needed(
    world: Record, obstacles: Record, unit: Record, enemy: Record, action: int
) -> bool:
    """Return whether `action` attacks or approaches `enemy` through or into an obstacle."""
    if action == ATTACK:
        return not has_clear_line(obstacles, unit, enemy)
    if obstacles.count == 0 or project_move(action, get_direction(unit, enemy))[0] == 0:
        return False
    step_length = _get_step_length(world, unit)
    x, y = unit.x + HEADINGS[action, 0] * step_length, unit.y + HEADINGS[action, 1] * step_length
    return not (
        is_segment_clear(obstacles, unit.x, unit.y, enemy.x, enemy.y, unit.radius)
        and is_segment_clear(obstacles, unit.x, unit.y, x, y, unit.radius)
        and is_segment_clear(obstacles, x, y, enemy.x, enemy.y, unit.radius)
    )


@helper
def _get_step_length(world: Record, unit: Record) -> float:
    return unit.speed * world.tick_seconds * world.ticks_per_step
