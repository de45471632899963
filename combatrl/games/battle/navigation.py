"""Finds shortest paths around obstacles, and the moves that follow them."""

import math

import numpy as np
from numpy import uint64

from combatrl.games.battle.geometry import is_segment_clear, resolve_move
from combatrl.games.battle.waypoints import WaypointGraphs, measure_leg
from combatrl.games.combat.actions import ATTACK, HEADINGS, MOVE_BY_SIGNS, NO_OP
from combatrl.games.combat.targeting import compute_norm
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import Record, helper, make_record_dtype, subroutine

_TAN_22_5_DEGREES = math.sqrt(2) - 1
#: Of two paths along the same line, this selects the one whose first waypoint is farther.
_FIRST_LEG_WEIGHT = 0.999
#: Each pass of the search covers the paths up to this multiple of the straight-line distance.
_DETOUR_LIMITS = (1.01, 1.05, 1.25, 2.0, math.inf)
#: Keeps a lower bound below the length of a path whose sum is rounded differently.
_BOUND_FACTOR = 1 - 1e-9
#: Avoids the product of 0 and the last of _DETOUR_LIMITS.
_MIN_DISTANCE = 1e-9
#: A waypoint with a clear line from the unit (`first_leg`) or to its destination (`last_leg`).
_CANDIDATE = make_record_dtype(float64="first_leg last_leg", uint64="waypoint")
#: The length of a path, and the indices of its last and first waypoints.
_Path = tuple[float, uint64, uint64]


def make_search_scratch(num_envs: int, graphs: WaypointGraphs) -> tuple[np.ndarray, np.ndarray]:
    """Return the two arrays of `scratch` for `navigate_to`, with one row per env."""
    shape = num_envs, graphs.waypoints.shape[2]
    return np.zeros(shape), np.zeros(shape, _CANDIDATE)


@helper
def navigate_to(
    world: Record,
    obstacles: Record,
    graphs: WaypointGraphs,
    scratch: tuple[np.ndarray, np.ndarray],
    unit: Record,
    stream: np.ndarray,
) -> int:
    """Return the move that best follows the shortest path to `unit.next_x` and `unit.next_y`."""
    if obstacles.count == 0:
        return _quantize_direction(unit.next_x - unit.x, unit.next_y - unit.y)
    return _select_path_move(world, obstacles, graphs, scratch, unit, stream)


@subroutine
def _select_path_move(
    world: Record,
    obstacles: Record,
    graphs: WaypointGraphs,
    scratch: tuple[np.ndarray, np.ndarray],
    unit: Record,
    stream: np.ndarray,
) -> int:
    """Move towards the path's first point if that shortens the path, or else try all moves.

    Moves have a fixed length and eight directions, so near a corner or a gap none may shorten the
    path. A random move then leads to another position from which to approach it.
    """
    length, point_x, point_y = _find_path(obstacles, graphs, scratch, unit, unit.x, unit.y)
    preferred_move = _quantize_direction(point_x - unit.x, point_y - unit.y)
    if length == math.inf:
        return preferred_move
    x, y = _simulate_move(world, obstacles, unit, preferred_move)
    distance = compute_norm(point_x - unit.x, point_y - unit.y)
    is_closer = compute_norm(point_x - x, point_y - y) < distance
    # Near the destination itself, a move may overshoot.
    is_direct = point_x == unit.next_x and point_y == unit.next_y and (x, y) != (unit.x, unit.y)
    if (is_closer or is_direct) and is_segment_clear(
        obstacles, x, y, point_x, point_y, unit.radius
    ):
        return preferred_move
    if _find_path(obstacles, graphs, scratch, unit, x, y)[0] < length:
        return preferred_move
    best_move = NO_OP
    for move in range(NO_OP + 1, ATTACK):
        x, y = _simulate_move(world, obstacles, unit, move)
        remaining_length = _find_path(obstacles, graphs, scratch, unit, x, y)[0]
        if remaining_length < length:
            best_move, length = move, remaining_length
    return best_move if best_move != NO_OP else 1 + int(draw_uniform(stream) * (ATTACK - 1))


@helper
def _simulate_move(
    world: Record, obstacles: Record, unit: Record, move: int
) -> tuple[float, float]:
    """Return the position of `unit` after one step of `move`, ignoring other units."""
    x, y = unit.x, unit.y
    dx = HEADINGS[move, 0] * unit.speed * world.tick_seconds
    dy = HEADINGS[move, 1] * unit.speed * world.tick_seconds
    for _ in range(world.ticks_per_step):
        x, y = resolve_move(world, obstacles, x, y, x + dx, y + dy, unit.radius)
    return x, y


@subroutine
def _find_path(
    obstacles: Record,
    graphs: WaypointGraphs,
    scratch: tuple[np.ndarray, np.ndarray],
    unit: Record,
    start_x: float,
    start_y: float,
) -> tuple[float, float, float]:
    """Return the length and the first point of the shortest path to the destination of `unit`.

    Without a path, the length is infinite and the point is the destination.

    This is a branch and bound: line of sight is tested only for a waypoint whose lower bound does
    not exceed the shortest path so far. The lowest last and then first waypoint index wins ties.
    """
    x, y = unit.next_x, unit.next_y
    distance = max(compute_norm(x - start_x, y - start_y), _MIN_DISTANCE)
    if is_segment_clear(obstacles, start_x, start_y, x, y, unit.radius):
        return _FIRST_LEG_WEIGHT * distance, x, y
    graph_index, (bounds, candidates) = graphs.graph_indices[unit.type_index], scratch
    waypoints, lengths = graphs.waypoints[graph_index], graphs.path_lengths[graph_index]
    waypoint_count = uint64(graphs.waypoint_counts[graph_index])
    for index in range(waypoint_count):
        first_leg = compute_norm(waypoints[0, index] - start_x, waypoints[1, index] - start_y)
        last_leg = compute_norm(waypoints[0, index] - x, waypoints[1, index] - y)
        bounds[index] = _BOUND_FACTOR * (_FIRST_LEG_WEIGHT * first_leg + last_leg)
    # A smaller unit can stand closer to an obstacle than `unit` can.
    last_radius = unit.radius if is_segment_clear(obstacles, x, y, x, y, unit.radius) else 0.0
    best_path, candidate_count, max_bound = (math.inf, uint64(0), uint64(0)), 0, -1.0
    for detour_limit in _DETOUR_LIMITS:
        min_bound, max_bound = max_bound, detour_limit * distance
        for index in range(waypoint_count):
            if not (bounds[index] > min_bound) & (bounds[index] <= min(max_bound, best_path[0])):
                continue
            candidate = candidates[candidate_count]
            waypoint = waypoints[0, index], waypoints[1, index]
            first_leg = measure_leg(obstacles, start_x, start_y, waypoint, unit.radius)
            candidate.first_leg = _FIRST_LEG_WEIGHT * first_leg if first_leg > 0 else math.inf
            candidate.last_leg = measure_leg(obstacles, x, y, waypoint, last_radius)
            candidate.waypoint = index
            if min(candidate.first_leg, candidate.last_leg) < math.inf:
                candidate_count += 1
                for other_index in range(candidate_count):
                    other = candidates[other_index]
                    best_path = _select_shorter_path(best_path, lengths, candidate, other)
                    best_path = _select_shorter_path(best_path, lengths, other, candidate)
        if best_path[0] <= max_bound:
            break
    length, _, first = best_path
    if length < math.inf:
        x, y = waypoints[0, first], waypoints[1, first]
    return length, x, y


@helper
def _select_shorter_path(path: _Path, lengths: np.ndarray, first: Record, last: Record) -> _Path:
    length = first.first_leg + lengths[last.waypoint, first.waypoint] + last.last_leg
    other_path = length, last.waypoint, first.waypoint
    return other_path if other_path < path else path


@helper
def _quantize_direction(dx: float, dy: float) -> int:
    return MOVE_BY_SIGNS[_quantize_component(dy, dx) + 1, _quantize_component(dx, dy) + 1]


@helper
def _quantize_component(component: float, other_component: float) -> int:
    threshold = _TAN_22_5_DEGREES * abs(other_component)
    return int(component > threshold) - int(component < -threshold)
