"""The tick. Each phase completes for all units before the next."""

import numpy as np

from combatrl.games.combat.actions import ATTACK, HEADINGS, NO_OP
from combatrl.games.combat.event_log import (
    ATTACKED,
    COOLDOWN_STARTED,
    DAMAGED,
    ELIMINATED,
    ENDED,
    MOVED,
    NO_VALUES,
    SELECTED,
    log_event,
)
from combatrl.games.combat.state import ELIMINATION, NO_UNIT, RUNNING, TIMEOUT
from combatrl.games.combat.targeting import count_alive, find_nearest_enemy
from combatrl.jit.decorators import Record, helper

_IS_STATIONARY = 1.0 - HEADINGS.any(axis=1)


@helper
def reset_status(episode: Record) -> None:
    episode.tick = episode.event_count = episode.violations = 0
    episode.status, episode.winner = RUNNING, NO_UNIT


@helper
def begin_step(episode: Record, units: np.ndarray) -> None:
    episode.event_count = 0
    for unit_index in range(len(units)):
        unit = units[unit_index]
        unit.start_x, unit.start_y = unit.x, unit.y
        unit.damage_dealt = unit.damage_taken = 0.0
        unit.action, unit.hit_count = NO_OP, 0
        unit.invalid = unit.died = False


@helper
def set_action(unit: Record, action: int) -> None:
    """Set the legal `action` that `unit` repeats on every tick of a step."""
    heading_x, heading_y = HEADINGS[np.uint8(action), 0], HEADINGS[np.uint8(action), 1]
    unit.action, unit.vx, unit.vy = action, heading_x * unit.speed, heading_y * unit.speed
    # Only a move changes the facing. A branch on a sampled action would be mispredicted.
    weight = _IS_STATIONARY[np.uint8(action)]
    unit.facing_x = weight * unit.facing_x + heading_x
    unit.facing_y = weight * unit.facing_y + heading_y


@helper
def simulate_tick(world: Record, episode: Record, units: np.ndarray, log: np.ndarray) -> None:
    episode.tick += 1
    _log_actions(episode, units, log)
    has_attacker = _update_positions_and_cooldowns(world, episode, units, log)
    has_death = has_attacker and _resolve_attacks(episode, units, log)
    if has_death:
        apply_deaths(episode, units, log)
    if has_death or episode.tick >= world.max_ticks:
        check_termination(world, episode, units, log)


@helper
def set_position(world: Record, unit: Record, x: float, y: float) -> None:
    unit.x, unit.y = min(max(x, 0.0), world.width), min(max(y, 0.0), world.height)


@helper
def _log_actions(episode: Record, units: np.ndarray, log: np.ndarray) -> None:
    if len(log) == 0:
        episode.event_count += len(units)
        return
    for unit_index in range(len(units)):
        is_attacking = units[unit_index].action == ATTACK
        intent = find_nearest_enemy(units, unit_index)[0] if is_attacking else NO_UNIT
        log_event(episode, log, SELECTED, unit_index, intent, NO_VALUES)


@helper
def _update_positions_and_cooldowns(
    world: Record, episode: Record, units: np.ndarray, log: np.ndarray
) -> bool:
    """Return whether any unit can attack."""
    has_attacker, move_count, tick_seconds = False, 0, world.tick_seconds
    for unit_index in range(len(units)):
        unit = units[unit_index]
        x, y = unit.x + unit.vx * tick_seconds, unit.y + unit.vy * tick_seconds
        move_count += advance_unit(world, episode, unit, unit_index, x, y, log)
        has_attacker |= unit.can_attack
    if len(log) == 0:
        episode.event_count += move_count
    return has_attacker


@helper
def advance_unit(
    world: Record,
    episode: Record,
    unit: Record,
    unit_index: int,
    next_x: float,
    next_y: float,
    log: np.ndarray,
) -> bool:
    """Move `unit` and decrement its cooldown. One that expires here still blocks this tick.

    Return whether it moved. If `log` is empty, the caller adds the moves to `event_count`.
    """
    x, y = unit.x, unit.y
    set_position(world, unit, next_x, next_y)
    moved = (unit.x != x) | (unit.y != y)
    if len(log) and moved:
        log_event(episode, log, MOVED, unit_index, NO_UNIT, (x, y, unit.x, unit.y))
    unit.can_attack = unit.alive & (unit.action == ATTACK) & (unit.cooldown == 0)
    unit.cooldown -= unit.cooldown > 0
    return moved


@helper
def _resolve_attacks(episode: Record, units: np.ndarray, log: np.ndarray) -> bool:
    """Return whether any hp reached 0. Such a unit attacks and is targeted until the next phase."""
    has_death = False
    for unit_index in range(len(units)):
        if units[unit_index].can_attack:
            target, distance = find_nearest_enemy(units, unit_index)
            if distance <= units[unit_index].range:
                has_death |= apply_attack(episode, units, unit_index, target, log)
    return has_death


@helper
def apply_attack(
    episode: Record, units: np.ndarray, unit_index: int, target: int, log: np.ndarray
) -> bool:
    """Return whether the hp of `target` reached 0."""
    unit, target_unit = units[unit_index], units[target]
    hp_before, hp_after = target_unit.hp, max(0.0, target_unit.hp - unit.damage)
    target_unit.hp, target_unit.last_attacker = hp_after, unit_index
    target_unit.damage_taken += hp_before - hp_after
    unit.cooldown, unit.target = unit.max_cooldown, target
    unit.damage_dealt += hp_before - hp_after
    unit.hit_count += 1
    values = (hp_before, hp_after, 0.0, 0.0)
    log_event(episode, log, ATTACKED, unit_index, target, values)
    log_event(episode, log, DAMAGED, unit_index, target, values)
    log_event(episode, log, COOLDOWN_STARTED, unit_index, NO_UNIT, NO_VALUES)
    return hp_after == 0


@helper
def apply_deaths(episode: Record, units: np.ndarray, log: np.ndarray) -> None:
    for unit_index in range(len(units)):
        unit = units[unit_index]
        if unit.alive and unit.hp == 0:
            unit.alive, unit.died = False, True
            unit.vx = unit.vy = 0.0
            log_event(episode, log, ELIMINATED, int(unit.last_attacker), unit_index, NO_VALUES)


@helper
def check_termination(world: Record, episode: Record, units: np.ndarray, log: np.ndarray) -> None:
    team_0_alive, team_1_alive = count_alive(units, 0) > 0, count_alive(units, 1) > 0
    if world.two_teams and not (team_0_alive and team_1_alive):
        episode.status = ELIMINATION
        episode.winner = 0 if team_0_alive else 1 if team_1_alive else NO_UNIT
    elif episode.tick >= world.max_ticks:
        episode.status = TIMEOUT
    if episode.status != RUNNING:
        log_event(episode, log, ENDED, NO_UNIT, NO_UNIT, NO_VALUES)
