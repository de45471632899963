"""Samples the teams and the spawn positions of an episode."""

import math

import numpy as np

from combatrl.games.battle.state import RANDOM_TYPE
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import Record, helper


@helper
def spawn_units(
    world: Record,
    units: np.ndarray,
    templates: np.ndarray,
    spawn_tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    stream: np.ndarray,
) -> int:
    """Return the number of units that are present."""
    spawns, size_ranges, cumulative_probs = spawn_tables
    size = present_count = 0
    for team in range(2):
        is_copy = team == 1 and world.copies_units
        min_size, max_size = size_ranges[team, 0], size_ranges[team, 1]
        if not is_copy:
            size = min_size + int(draw_uniform(stream) * (max_size - min_size + 1))
        present_count += size
        for rank in range(max_size):
            unit_index = team * world.team_0_size + rank
            spawn = spawns[unit_index]
            type_index = int(units[rank].type_index) if is_copy else spawn.type_index
            if type_index == RANDOM_TYPE:
                type_index, uniform = 0, draw_uniform(stream)
                while cumulative_probs[team, type_index] <= uniform:
                    type_index += 1
            units[unit_index] = templates[type_index]
            unit = units[unit_index]
            unit.team, unit.facing_x, unit.parity = team, 1 - 2 * team, rank & 1
            unit.x = min(max(spawn.x + spawn.width * draw_uniform(stream), 0.0), world.width)
            unit.y = min(spawn.y + spawn.height * draw_uniform(stream), world.height)
            unit.sweep_index = unit_index
            if rank >= size:
                unit.present, unit.alive, unit.hp = False, False, 0.0
                unit.sweep_offset = math.inf
    return present_count
