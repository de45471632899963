"""The visibility graphs of the obstacles' corners, one for each unit radius."""

import math
from typing import NamedTuple

import numpy as np

from combatrl.games.battle.geometry import is_segment_clear
from combatrl.games.battle.state import BattleSetup
from combatrl.games.combat.targeting import compute_norm
from combatrl.jit.decorators import Record, helper, kernel

#: As fractions of the longest move of one step: the clearance of a waypoint, and the least amount
#: by which a gap must exceed a unit's diameter to get waypoints on its centre line.
_WAYPOINT_CLEARANCE, _MIN_GAP_CLEARANCE = 0.25, 0.025


class WaypointGraphs(NamedTuple):
    """The axes of waypoints are padded to the largest count."""

    graph_indices: np.ndarray  # [unit types]
    waypoint_counts: np.ndarray  # [graphs]
    waypoints: np.ndarray  # [graphs, 2, waypoints], so that loops over waypoints vectorize
    path_lengths: np.ndarray  # [graphs, waypoints, waypoints]


def build_waypoint_graphs(setup: BattleSetup, obstacle_records: np.ndarray) -> WaypointGraphs:
    unit_types = setup.scenario.unit_types.values()
    radii, indices = np.unique([unit_type.radius for unit_type in unit_types], return_inverse=True)
    graphs = [_build_graph(setup, obstacle_records, radius) for radius in radii]
    counts = np.array([len(points) for points, _ in graphs])
    waypoints = np.zeros((len(graphs), 2, counts.max()))
    path_lengths = np.zeros((len(graphs), counts.max(), counts.max()))
    for index, (points, lengths) in enumerate(graphs):
        count = len(points)
        waypoints[index, :, :count], path_lengths[index, :count, :count] = points.T, lengths
    return WaypointGraphs(indices, counts, waypoints, path_lengths)


def _build_graph(
    setup: BattleSetup, obstacle_records: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the waypoints `[count, 2]`, and the path lengths `[count, count]` between them."""
    if not setup.scenario.obstacles:
        return np.zeros((0, 2)), np.zeros((0, 0))
    waypoints = _place_waypoints(setup, radius)
    lengths = np.empty((len(waypoints), len(waypoints)))
    _fill_edge_lengths(obstacle_records, waypoints, radius, lengths)
    # A waypoint inside an obstacle has no edge, even to itself.
    is_free = np.isfinite(lengths.diagonal())
    lengths = lengths[np.ix_(is_free, is_free)]
    for index in range(len(lengths)):  # Floyd-Warshall.
        np.minimum(lengths, lengths[:, index, None] + lengths[index], out=lengths)
    return waypoints[is_free], lengths


def _place_waypoints(setup: BattleSetup, radius: float) -> np.ndarray:
    """Offset each obstacle's sides by a margin, or to the centre line of a narrower gap."""
    scenario = setup.scenario
    max_speed = max(unit_type.speed for unit_type in scenario.unit_types.values())
    step_length = max_speed * setup.ticks_per_step / scenario.tick_rate_hz
    margin = scenario.max_radius + _WAYPOINT_CLEARANCE * step_length
    starts = np.array([(box.x, box.y) for box in scenario.obstacles])
    ends = starts + [(box.width, box.height) for box in scenario.obstacles]
    # `gaps[i, j, axis]` is the distance from the end of obstacle `i` to the start of obstacle `j`.
    gaps = starts - ends[:, None]
    is_near = np.maximum(gaps, gaps.swapaxes(0, 1)).max(2, keepdims=True) < 2 * margin
    is_passable = gaps > 2 * radius + _MIN_GAP_CLEARANCE * step_length
    offsets = np.where(is_near & is_passable, gaps / 2, margin)
    sides = np.stack([starts - offsets.min(0), ends + offsets.min(1)], 2)
    corners = [(x, y) for xs, ys in sides for x in xs for y in ys]
    return np.clip(corners, 0.0, (scenario.arena_width, scenario.arena_height))


@kernel
def _fill_edge_lengths(
    obstacle_records: np.ndarray, waypoints: np.ndarray, radius: float, lengths: np.ndarray
) -> None:
    for first in range(len(waypoints)):
        x, y = waypoints[first, 0], waypoints[first, 1]
        for second in range(len(waypoints)):
            end = waypoints[second, 0], waypoints[second, 1]
            lengths[first, second] = measure_leg(obstacle_records[0], x, y, end, radius)


@helper
def measure_leg(
    obstacles: Record, x: float, y: float, waypoint: tuple[float, float], radius: float
) -> float:
    """Return the distance to `waypoint`, or infinity if an obstacle blocks a unit of `radius`."""
    if is_segment_clear(obstacles, x, y, waypoint[0], waypoint[1], radius):
        return compute_norm(waypoint[0] - x, waypoint[1] - y)
    return math.inf
