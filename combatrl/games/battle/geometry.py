"""Obstacles, the zone, and what a unit can see and target."""

import numpy as np

from combatrl.games.battle.scenario import MAX_OBSTACLES, BattleScenario
from combatrl.games.bitsets import pop_lowest_bit
from combatrl.games.combat.targeting import compute_squared_norm
from combatrl.jit.decorators import Record, helper

_CELL_COUNT = 64
#: The rectangles and their spatial index, which divides each axis into _CELL_COUNT cells. Bit `i`
#: of `start_masks[axis, cell]` is set if obstacle `i`, grown by the largest unit radius, starts in
#: or before that cell. `end_masks` likewise has the obstacles that end in or after it.
OBSTACLES = np.dtype(
    [
        ("count", np.int64),
        ("cells_per_length", np.float64, 2),
        *((name, np.float64, MAX_OBSTACLES) for name in ("left", "top", "right", "bottom")),
        *((name, np.uint64, (2, _CELL_COUNT)) for name in ("start_masks", "end_masks")),
    ]
)


def make_obstacles_record(scenario: BattleScenario) -> np.ndarray:
    records = np.zeros(1, OBSTACLES)
    record, margin = records[0], scenario.max_radius
    record["count"] = len(scenario.obstacles)
    scales = _CELL_COUNT / np.array([scenario.arena_width, scenario.arena_height])
    record["cells_per_length"] = scales
    for index, box in enumerate(scenario.obstacles):
        starts, ends = (box.x, box.y), (box.x + box.width, box.y + box.height)
        record["left"][index], record["top"][index] = starts
        record["right"][index], record["bottom"][index] = ends
        bit = np.uint64(1 << index)
        for axis, scale in enumerate(scales):
            record["start_masks"][axis, _get_cell(starts[axis] - margin, scale) :] |= bit
            record["end_masks"][axis, : _get_cell(ends[axis] + margin, scale) + 1] |= bit
    return records


@helper
def _get_cell(coordinate: float, cells_per_length: float) -> np.uint8:
    return np.uint8(min(max(coordinate * cells_per_length, 0.0), _CELL_COUNT - 1.0))


@helper
def find_obstacle_candidates(obstacles: Record, axis: int, start: float, end: float) -> np.uint64:
    """Return a bit mask that includes each obstacle within a unit radius of an interval."""
    scale = obstacles.cells_per_length[axis]
    low, high = _get_cell(min(start, end), scale), _get_cell(max(start, end), scale)
    return obstacles.start_masks[axis, high] & obstacles.end_masks[axis, low]


@helper
def is_segment_clear(
    obstacles: Record, x0: float, y0: float, x1: float, y1: float, margin: float
) -> bool:
    """Return whether the segment touches no obstacle, each grown by `margin` on every side.

    `margin` must not exceed the largest unit radius.
    """
    if obstacles.count == 0:
        return True
    candidates = find_obstacle_candidates(obstacles, 0, x0, x1)
    candidates &= find_obstacle_candidates(obstacles, 1, y0, y1)
    while candidates:
        index, candidates = pop_lowest_bit(candidates)
        left, right = obstacles.left[index] - margin, obstacles.right[index] + margin
        top, bottom = obstacles.top[index] - margin, obstacles.bottom[index] + margin
        if max(x0, x1) < left or min(x0, x1) > right or max(y0, y1) < top or min(y0, y1) > bottom:
            continue
        # The only other separating axis is the segment's normal.
        dx, dy = x1 - x0, y1 - y0
        offset = (left + right - x0 - x1) * dy - (top + bottom - y0 - y1) * dx
        if abs(offset) <= (right - left) * abs(dy) + (bottom - top) * abs(dx):
            return False
    return True


@helper
def resolve_move(
    world: Record, obstacles: Record, x0: float, y0: float, x1: float, y1: float, radius: float
) -> tuple[float, float]:
    """Return (`x1`, `y1`) if it is reachable, or else the part of that move along one axis."""
    x1, y1 = min(max(x1, 0.0), world.width), min(max(y1, 0.0), world.height)
    if x1 != x0 or y1 != y0:
        for attempt in range(3):
            x, y = x0 if attempt == 2 else x1, y0 if attempt == 1 else y1
            if (x != x0 or y != y0) and is_segment_clear(obstacles, x0, y0, x, y, radius):
                return x, y
    return x0, y0


@helper
def has_clear_line(obstacles: Record, unit: Record, other: Record) -> bool:
    return is_segment_clear(obstacles, unit.x, unit.y, other.x, other.y, 0.0)


@helper
def get_target_range(unit: Record, is_enemy: bool) -> float:
    """Return the range of `unit` for enemies or for allies, or -1 if it has no effect on them."""
    effect = unit.damage if is_enemy else unit.healing
    return unit.range if unit.alive & (effect > 0) else -1.0


@helper
def is_valid_target(other: Record, is_enemy: bool) -> bool:
    """Return whether the living `other` is an enemy or a wounded ally."""
    return is_enemy | (other.hp < other.max_hp)


@helper
def can_target(obstacles: Record, unit: Record, other: Record, distance: float) -> bool:
    """Return whether `unit` can attack or heal `other` at `distance`, ignoring its cooldown."""
    is_enemy = other.team != unit.team
    is_in_range = is_valid_target(other, is_enemy) & (distance <= get_target_range(unit, is_enemy))
    return (is_in_range & other.alive) and has_clear_line(obstacles, unit, other)


@helper
def is_in_zone(world: Record, unit: Record) -> bool:
    squared_distance = compute_squared_norm(unit.x - world.zone_x, unit.y - world.zone_y)
    is_inside = squared_distance <= world.zone_radius * world.zone_radius
    return unit.alive & (world.ticks_to_win > 0) & is_inside
