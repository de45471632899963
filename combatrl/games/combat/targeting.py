"""Geometry and target selection. The lowest unit index wins ties."""

import math

import numpy as np

from combatrl.games.combat.actions import HEADINGS
from combatrl.games.combat.state import NO_UNIT, UNKNOWN
from combatrl.jit.decorators import Record, helper

_EDGE_WIDTH = 5.0


@helper
def compute_squared_norm(dx: float, dy: float) -> float:
    return dx * dx + dy * dy


@helper
def compute_norm(dx: float, dy: float) -> float:
    # `math.hypot` rounds differently, and the bots' decisions depend on the last bit.
    return math.sqrt(compute_squared_norm(dx, dy))


@helper
def get_distance(a: Record, b: Record) -> float:
    return compute_norm(a.x - b.x, a.y - b.y)


@helper
def get_direction(unit: Record, other: Record) -> tuple[float, float]:
    dx, dy = other.x - unit.x, other.y - unit.y
    distance = compute_norm(dx, dy)
    return (dx / distance, dy / distance) if distance > 0 else (0.0, 0.0)


@helper
def project_move(move: int, direction: tuple[float, float]) -> tuple[float, float]:
    """Return the non-negative components of `move` along and against `direction`."""
    cosine = HEADINGS[move, 0] * direction[0] + HEADINGS[move, 1] * direction[1]
    return max(0.0, cosine), max(0.0, -cosine)


@helper
def get_hp_fraction(unit: Record) -> float:
    return unit.hp / unit.max_hp


@helper
def is_at_edge(world: Record, unit: Record) -> bool:
    return min(unit.x, world.width - unit.x, unit.y, world.height - unit.y) <= _EDGE_WIDTH


@helper
def is_enemy(unit: Record, other: Record) -> bool:
    return other.alive & (other.team != unit.team)


@helper
def is_ally(units: np.ndarray, unit_index: int, other: int) -> bool:
    return (
        units[other].alive & (units[other].team == units[unit_index].team) & (other != unit_index)
    )


@helper
def can_hit(unit: Record, target: Record) -> bool:
    return unit.cooldown == 0 and get_distance(unit, target) <= unit.range


@helper
def find_nearest_enemy(units: np.ndarray, unit_index: int) -> tuple[int, float]:
    nearest, min_distance = NO_UNIT, math.inf
    for other in range(len(units)):
        if is_enemy(units[unit_index], units[other]):
            distance = get_distance(units[unit_index], units[other])
            if distance < min_distance:
                nearest, min_distance = other, distance
    return nearest, min_distance


@helper
def find_nearest_ally(units: np.ndarray, unit_index: int) -> tuple[int, float]:
    nearest, min_distance = NO_UNIT, math.inf
    for other in range(len(units)):
        if is_ally(units, unit_index, other):
            distance = get_distance(units[unit_index], units[other])
            if distance < min_distance:
                nearest, min_distance = other, distance
    return nearest, min_distance


@helper
def find_weakest_enemy(units: np.ndarray, unit_index: int) -> int:
    weakest, min_hp = NO_UNIT, math.inf
    for other in range(len(units)):
        if is_enemy(units[unit_index], units[other]) and units[other].hp < min_hp:
            weakest, min_hp = other, units[other].hp
    return weakest


@helper
def find_vulnerable_ally(units: np.ndarray, unit_index: int) -> tuple[int, int, float]:
    """Return the lowest-health ally, the enemy nearest to it, and their distance."""
    vulnerable_ally, threat, min_hp_fraction, min_distance = NO_UNIT, NO_UNIT, math.inf, math.inf
    for other in range(len(units)):
        if is_ally(units, unit_index, other) and get_hp_fraction(units[other]) <= min_hp_fraction:
            if units[other].enemy_index == UNKNOWN:
                units[other].enemy_index, units[other].enemy_distance = find_nearest_enemy(
                    units, other
                )
            enemy, distance = int(units[other].enemy_index), units[other].enemy_distance
            if get_hp_fraction(units[other]) < min_hp_fraction or distance < min_distance:
                vulnerable_ally, threat = other, enemy
                min_hp_fraction, min_distance = get_hp_fraction(units[other]), distance
    return vulnerable_ally, threat, min_distance


@helper
def is_threatened(units: np.ndarray, unit: Record) -> bool:
    if unit.threatened == UNKNOWN:
        unit.threatened = 0
        for other in range(len(units)):
            enemy = units[other]
            if is_enemy(unit, enemy) and get_distance(unit, enemy) <= enemy.range:
                unit.threatened = 1
                break
    return unit.threatened == 1


@helper
def clear_cached_targets(units: np.ndarray) -> None:
    """Invalidate the values cached for the previous positions."""
    for index in range(len(units)):
        units[index].enemy_index = units[index].threatened = UNKNOWN


@helper
def count_alive(units: np.ndarray, team: int) -> int:
    count = 0
    for index in range(len(units)):
        count += units[index].alive & (units[index].team == team)
    return count
