"""Battle's tick: the phases of combat, with collisions, obstacles, healing and the zone.

Each phase completes for all units before the next, so the order of the units favours no team.
"""

import math

import numpy as np
from numpy import uint64

from combatrl.games.battle.geometry import can_target, is_in_zone, resolve_move
from combatrl.games.combat.event_log import (
    COOLDOWN_STARTED,
    ENDED,
    HEALED,
    NO_VALUES,
    SELECTED,
    log_event,
)
from combatrl.games.combat.rules import advance_unit, apply_attack, apply_deaths, check_termination
from combatrl.games.combat.state import CAPTURE, NO_UNIT
from combatrl.games.combat.targeting import compute_norm, compute_squared_norm, get_distance
from combatrl.jit.decorators import Record, helper

_ONE = uint64(1)


@helper
def simulate_tick(
    world: Record, obstacles: Record, episode: Record, units: np.ndarray, log: np.ndarray
) -> None:
    episode.tick += 1
    if len(log) == 0:
        episode.event_count += episode.present_count
    else:
        for unit_index in range(len(units)):
            if units[unit_index].present:
                intent = int(units[unit_index].intent)
                log_event(episode, log, SELECTED, unit_index, intent, NO_VALUES)
    _propose_positions(world, units)
    if world.max_radius > 0:
        _accumulate_pushes(world, units)
    if obstacles.count:
        for unit_index in range(len(units)):
            _slide_along_obstacles(world, obstacles, units[unit_index])
    if len(log):
        has_attacker, _ = _advance_units(world, episode, units, log)
    else:
        # The constant length removes the logging from this copy of the loop.
        has_attacker, move_count = _advance_units(world, episode, units, log[:0])
        episode.event_count += move_count
    has_death = has_attacker and _resolve_targets(obstacles, episode, units, log)
    if has_death:
        apply_deaths(episode, units, log)
        for unit_index in range(len(units)):
            if units[unit_index].died:
                units[unit_index].sweep_offset = math.inf
    if world.ticks_to_win and _score_zone(world, episode, units):
        episode.status, episode.winner = CAPTURE, episode.zone_holder
        log_event(episode, log, ENDED, NO_UNIT, NO_UNIT, NO_VALUES)
    elif has_death or episode.tick >= world.max_ticks:
        check_termination(world, episode, units, log)


@helper
def _propose_positions(world: Record, units: np.ndarray) -> None:
    """Set `next_*`, and sort `sweep_*`. The previous order makes the sort nearly linear."""
    tick_seconds, max_x = world.tick_seconds, -math.inf
    for old_rank in range(uint64(len(units))):
        rank, unit_index = uint64(old_rank), units[old_rank].sweep_index
        unit = units[unit_index]
        x, y = unit.x + unit.vx * tick_seconds, unit.y + unit.vy * tick_seconds
        unit.next_x, unit.next_y, unit.push_x, unit.push_y = x, y, 0.0, 0.0
        x += unit.sweep_offset
        if x >= max_x:
            units[old_rank].sweep_x, units[old_rank].sweep_y, max_x = x, y, x
            continue
        while rank > 0 and units[rank - _ONE].sweep_x > x:
            entry, previous = units[rank], units[rank - _ONE]
            entry.sweep_x, entry.sweep_y = previous.sweep_x, previous.sweep_y
            entry.sweep_index = previous.sweep_index
            rank -= _ONE
        units[rank].sweep_x, units[rank].sweep_y, units[rank].sweep_index = x, y, unit_index


@helper
def _accumulate_pushes(world: Record, units: np.ndarray) -> None:
    """Sweep and prune along x.

    The length of a unit's sweep is unpredictable, so a branch-free test of the next three units
    skips the sweeps that would find no overlap.
    """
    max_distance, unit_count = 2 * world.max_radius, uint64(len(units))
    max_square = max_distance * max_distance
    point, next_1 = _get_sweep_point(units, 0), _get_sweep_point(units, 1)
    next_2, next_3 = _get_sweep_point(units, 2), _get_sweep_point(units, 3)
    for first_rank in range(unit_count - _ONE):
        next_4 = _get_sweep_point(units, first_rank + uint64(4))
        x, y = point
        min_square = min(
            compute_squared_norm(next_1[0] - x, next_1[1] - y),
            compute_squared_norm(next_2[0] - x, next_2[1] - y),
            compute_squared_norm(next_3[0] - x, next_3[1] - y),
            compute_squared_norm(next_4[0] - x, 0.0),
        )
        point, next_1, next_2, next_3 = next_1, next_2, next_3, next_4
        if min_square < max_square:
            for other_rank in range(uint64(first_rank) + _ONE, unit_count):
                entry = units[other_rank]
                if entry.sweep_x >= x + max_distance:
                    break
                first, second = units[first_rank].sweep_index, entry.sweep_index
                dx, dy = entry.sweep_x - x, entry.sweep_y - y
                _push_apart(units[first], units[second], dx, dy, first < second)


@helper
def _get_sweep_point(units: np.ndarray, rank: int | np.integer) -> tuple[float, float]:
    if uint64(rank) < uint64(len(units)):
        return units[rank].sweep_x, units[rank].sweep_y
    return math.inf, 0.0


@helper
def _push_apart(unit: Record, other: Record, dx: float, dy: float, has_lower_index: bool) -> None:
    min_distance = unit.radius + other.radius
    if compute_squared_norm(dx, dy) < min_distance * min_distance:
        distance = compute_norm(dx, dy)
        # Coincident units separate along y in index order, which is the same for both sides.
        dx, dy = (
            (dx / distance, dy / distance) if distance > 0 else (0.0, 2.0 * has_lower_index - 1)
        )
        push = (min_distance - distance) / 2
        unit.push_x, unit.push_y = unit.push_x - push * dx, unit.push_y - push * dy
        other.push_x, other.push_y = other.push_x + push * dx, other.push_y + push * dy


@helper
def _slide_along_obstacles(world: Record, obstacles: Record, unit: Record) -> None:
    """Fold `push_*` into `next_*`, and reduce a blocked move to its part along one axis."""
    x, y = unit.next_x + unit.push_x, unit.next_y + unit.push_y
    unit.next_x, unit.next_y = resolve_move(world, obstacles, unit.x, unit.y, x, y, unit.radius)
    unit.push_x = unit.push_y = 0.0


@helper
def _advance_units(
    world: Record, episode: Record, units: np.ndarray, log: np.ndarray
) -> tuple[bool, int]:
    """Return whether any unit can attack, and the number of units that moved."""
    has_attacker, move_count = False, 0
    for unit_index in range(len(units)):
        unit = units[unit_index]
        x, y = unit.next_x + unit.push_x, unit.next_y + unit.push_y
        move_count += advance_unit(world, episode, unit, unit_index, x, y, log)
        has_attacker |= unit.can_attack
    return has_attacker, move_count


@helper
def _resolve_targets(
    obstacles: Record, episode: Record, units: np.ndarray, log: np.ndarray
) -> bool:
    """Apply all healing and then all attacks. Return whether any hp reached 0."""
    for unit_index in range(len(units)):
        unit = units[unit_index]
        if unit.can_attack:
            target = units[uint64(unit.intent)]
            unit.can_attack = can_target(obstacles, unit, target, get_distance(unit, target))
            if unit.can_attack and target.team == unit.team:
                unit.can_attack = False
                _apply_healing(episode, units, unit_index, log)
    has_death = False
    for unit_index in range(len(units)):
        unit = units[unit_index]
        if unit.can_attack:
            has_death |= apply_attack(episode, units, unit_index, int(unit.intent), log)
    return has_death


@helper
def _apply_healing(episode: Record, units: np.ndarray, unit_index: int, log: np.ndarray) -> None:
    unit = units[unit_index]
    target = units[unit.intent]
    hp_before, hp_after = target.hp, min(target.max_hp, target.hp + unit.healing)
    target.hp = hp_after
    target.healing_received += hp_after - hp_before
    unit.healing_done += hp_after - hp_before
    unit.cooldown, unit.target = unit.max_cooldown, unit.intent
    log_event(episode, log, HEALED, unit_index, int(unit.intent), (hp_before, hp_after, 0.0, 0.0))
    log_event(episode, log, COOLDOWN_STARTED, unit_index, NO_UNIT, NO_VALUES)


@helper
def _score_zone(world: Record, episode: Record, units: np.ndarray) -> bool:
    """Give a point to the team that is alone in the zone. Return whether it has won."""
    team_bits = 0
    for unit_index in range(len(units)):
        team_bits |= int(is_in_zone(world, units[unit_index])) << units[unit_index].team
    episode.zone_holder = 0 if team_bits == 1 else 1 if team_bits == 2 else NO_UNIT
    episode.score_0 += team_bits == 1
    episode.score_1 += team_bits == 2
    episode.score_lead_change += int(team_bits == 1) - int(team_bits == 2)
    return max(episode.score_0, episode.score_1) >= world.ticks_to_win
