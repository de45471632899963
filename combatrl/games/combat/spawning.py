"""Samples the initial state of a combat episode's units."""

import math

import numpy as np

from combatrl.games.combat.rules import set_position
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import Record, helper


@helper
def spawn_units(
    world: Record, units: np.ndarray, initial_units: np.ndarray, stream: np.ndarray
) -> None:
    for unit_index in range(len(units)):
        units[unit_index] = initial_units[unit_index]
    for team_order in range(1 + world.two_teams):
        _shift_team(world, units, world.first_team ^ team_order, stream)
    # A probability of 0 uses no draw, so it leaves the `random` bot's actions unchanged.
    if world.scatter_probability and draw_uniform(stream) < world.scatter_probability:
        _scatter_units(world, units, stream)


@helper
def _scatter_units(world: Record, units: np.ndarray, stream: np.ndarray) -> None:
    for unit_index in range(len(units)):
        unit = units[unit_index]
        unit.x = world.width * draw_uniform(stream)
        unit.y = world.height * draw_uniform(stream)
        if draw_uniform(stream) < world.injury_probability:
            unit.hp -= int(unit.max_hp * draw_uniform(stream))


@helper
def _shift_team(world: Record, units: np.ndarray, team: int, stream: np.ndarray) -> None:
    left, right, top, bottom = math.inf, -math.inf, math.inf, -math.inf
    for unit_index in range(len(units)):
        unit = units[unit_index]
        if unit.team == team:
            left, right = min(left, unit.x), max(right, unit.x)
            top, bottom = min(top, unit.y), max(bottom, unit.y)
    dx = _draw_shift(stream, world.max_offset_x, left, world.width - right)
    dy = _draw_shift(stream, world.max_offset_y, top, world.height - bottom)
    for unit_index in range(len(units)):
        unit = units[unit_index]
        if unit.team == team:
            set_position(world, unit, unit.x + dx, unit.y + dy)


@helper
def _draw_shift(
    stream: np.ndarray, limit: float, margin_before: float, margin_after: float
) -> float:
    low, high = max(-limit, -margin_before), min(limit, margin_after)
    return low + (high - low) * draw_uniform(stream) if high > low else 0.0
