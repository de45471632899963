"""Invariants that are checked after each reset and each tick."""

import math

import numpy as np

from combatrl.games.combat.state import CAPTURE, ELIMINATION, INVARIANT_FAILURE, NO_UNIT
from combatrl.jit.decorators import Record, helper

#: In the bit order of an episode's `violations` mask.
INVARIANTS = (
    "the tick is between 0 and max_ticks, and only an elimination or a capture has a winner",
    "positions are inside the arena",
    "hp is between 0 and max_hp, and a unit is alive exactly when it has hp",
    "cooldowns are not negative",
    "a last target names a unit",
    "velocities and facings are finite",
    "stats are finite and positive, though damage may be 0",
)
_TICK, _POSITION, _HEALTH, _COOLDOWN, _TARGET, _MOTION, _STATS = (
    1 << bit for bit in range(len(INVARIANTS))
)


def describe_violations(violations: int) -> str:
    descriptions = [text for bit, text in enumerate(INVARIANTS) if violations >> bit & 1]
    return "violated invariant: " + "; ".join(descriptions)


@helper
def check_initial_state(world: Record, episode: Record, units: np.ndarray) -> None:
    """Check every invariant. Ticks preserve those on stats, motion and targets."""
    for unit_index in range(len(units)):
        unit = units[unit_index]
        is_positive = (
            unit.speed > 0 and unit.range > 0 and unit.max_hp > 0 and unit.max_cooldown > 0
        )
        total = unit.max_hp + unit.speed + unit.range + unit.damage
        _check_invariant(episode, _STATS, is_positive and unit.damage >= 0 and total < math.inf)
        _check_invariant(
            episode, _MOTION, abs(unit.vx + unit.vy + unit.facing_x + unit.facing_y) < math.inf
        )
        _check_invariant(episode, _TARGET, NO_UNIT <= unit.target < len(units))
    check_tick(world, episode, units)


@helper
def check_tick(world: Record, episode: Record, units: np.ndarray) -> None:
    """Check the invariants on the fields that a tick computes."""
    is_winner_valid = (
        episode.winner == NO_UNIT or episode.status == ELIMINATION or episode.status == CAPTURE
    )
    _check_invariant(episode, _TICK, 0 <= episode.tick <= world.max_ticks and is_winner_valid)
    width, height = world.width, world.height
    for unit_index in range(len(units)):
        unit = units[unit_index]
        _check_invariant(episode, _POSITION, 0 <= unit.x <= width and 0 <= unit.y <= height)
        _check_invariant(
            episode, _HEALTH, 0 < unit.hp <= unit.max_hp if unit.alive else unit.hp == 0
        )
        _check_invariant(episode, _COOLDOWN, unit.cooldown >= 0)


@helper
def _check_invariant(episode: Record, invariant: int, condition: bool) -> None:
    if not condition:
        episode.violations |= invariant
        episode.status, episode.winner = INVARIANT_FAILURE, NO_UNIT
