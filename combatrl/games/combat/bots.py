"""The five scripted policies. Each requires a living unit with a living enemy."""

import numpy as np

from combatrl.games.combat.actions import ATTACK, MOVE_BY_SIGNS, NO_OP, NUM_ACTIONS
from combatrl.games.combat.scripts import AGGRESSIVE, DEFENSIVE, KITER, PROTECTOR, RANDOM
from combatrl.games.combat.state import NO_UNIT
from combatrl.games.combat.targeting import (
    can_hit,
    find_nearest_ally,
    find_nearest_enemy,
    find_vulnerable_ally,
    find_weakest_enemy,
    get_distance,
    get_hp_fraction,
)
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import Record, helper

# Indexed by [phase, the move towards the enemy].
_SIDESTEPS = np.array([[0, 3, 3, 1, 1, 6, 5, 5, 6], [0, 4, 4, 2, 2, 7, 8, 8, 7]])


@helper
def select_bot_action(
    policy: int,
    world: Record,
    episode: Record,
    units: np.ndarray,
    unit_index: int,
    stream: np.ndarray,
) -> int:
    if policy == RANDOM:
        return int(draw_uniform(stream) * NUM_ACTIONS)
    if not world.two_teams:
        return NO_OP
    if policy == AGGRESSIVE:
        return _select_aggressive_action(units, unit_index)
    if policy == DEFENSIVE:
        return _select_defensive_action(units, unit_index)
    if policy == KITER:
        return _select_kiter_action(units, unit_index, episode.tick)
    if policy == PROTECTOR:
        return _select_protector_action(units, unit_index)
    return NO_OP


@helper
def _select_aggressive_action(units: np.ndarray, unit_index: int) -> int:
    target = units[find_weakest_enemy(units, unit_index)]
    return ATTACK if can_hit(units[unit_index], target) else _move_toward(units[unit_index], target)


@helper
def _select_defensive_action(units: np.ndarray, unit_index: int) -> int:
    unit = units[unit_index]
    enemy, distance = find_nearest_enemy(units, unit_index)
    if get_hp_fraction(unit) < 0.40 or distance < max(2.0, unit.range * 0.60):
        return _move_away(unit, units[enemy])
    if can_hit(unit, units[enemy]):
        return ATTACK
    ally, ally_distance = find_nearest_ally(units, unit_index)
    if ally != NO_UNIT and ally_distance > 16:
        return _move_toward(unit, units[ally])
    return NO_OP


@helper
def _select_kiter_action(units: np.ndarray, unit_index: int, tick: int) -> int:
    unit = units[unit_index]
    enemy, distance = find_nearest_enemy(units, unit_index)
    if distance < max(1.0, unit.range * 0.45):
        return _move_away(unit, units[enemy])
    if can_hit(unit, units[enemy]):
        return ATTACK
    approach = _move_toward(unit, units[enemy])
    return (
        approach if distance > unit.range * 0.95 else _SIDESTEPS[(tick + unit.parity) & 1, approach]
    )


@helper
def _select_protector_action(units: np.ndarray, unit_index: int) -> int:
    unit = units[unit_index]
    vulnerable_ally, threat, threat_distance = find_vulnerable_ally(units, unit_index)
    if vulnerable_ally == NO_UNIT:
        return _select_aggressive_action(units, unit_index)
    if get_distance(unit, units[vulnerable_ally]) > 10:
        return _move_toward(unit, units[vulnerable_ally])
    if can_hit(unit, units[threat]):
        return ATTACK
    if threat_distance <= max(units[vulnerable_ally].range * 1.25, 10.0):
        return _move_toward(unit, units[threat])
    return NO_OP


@helper
def _move_toward(unit: Record, other: Record) -> int:
    return MOVE_BY_SIGNS[_get_sign(other.y - unit.y) + 1, _get_sign(other.x - unit.x) + 1]


@helper
def _move_away(unit: Record, other: Record) -> int:
    return _move_toward(other, unit)


@helper
def _get_sign(value: float) -> int:
    return int(value > 0) - int(value < 0)
