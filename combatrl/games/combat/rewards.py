"""A unit's unweighted reward components and episode outcomes."""

import math

import numpy as np

from combatrl.games.combat.state import (
    CONTROLLED_DEAD,
    ELIMINATION,
    INVARIANT_FAILURE,
    NO_UNIT,
    TIMEOUT,
)
from combatrl.games.combat.targeting import compute_squared_norm, is_at_edge, is_enemy
from combatrl.jit.decorators import Record, helper

DEFAULT_WEIGHTS = {
    "win_bonus": 1.0,
    "loss_penalty": 1.0,
    "damage_dealt": 1.0,
    "damage_taken_penalty": 1.0,
    "death_penalty": 1.0,
    "ally_death_penalty": 1.0,
    "invalid_action_penalty": 1.0,
    "time_penalty": 1.0,
    "approach_reward": 0.0,
    "attack_range_bonus": 0.0,
    "attack_landed_bonus": 0.0,
    "edge_penalty": 0.0,
}
FAILURE_OUTCOME_NAMES = ("loss", "draw", "timeout", "unfinished", "death")
OUTCOME_NAMES = ("win", "win_alive", *FAILURE_OUTCOME_NAMES)


@helper
def fill_reward_components(
    world: Record, episode: Record, units: np.ndarray, unit_index: int, components: np.ndarray
) -> None:
    """Fill `components` in the order of DEFAULT_WEIGHTS."""
    unit = units[unit_index]
    ally_death_count, min_square_before, min_square = 0, math.inf, math.inf
    for index in range(len(units)):
        other = units[index]
        ally_death_count += other.died & (other.team == unit.team) & (index != unit_index)
        if is_enemy(unit, other):
            dx, dy = unit.start_x - other.start_x, unit.start_y - other.start_y
            min_square_before = min(min_square_before, compute_squared_norm(dx, dy))
            min_square = min(min_square, compute_squared_norm(unit.x - other.x, unit.y - other.y))
    # The rounded square root is monotonic, so these equal the minima of the distances.
    distances = math.sqrt(min_square_before), math.sqrt(min_square)
    write_reward_components(world, episode, unit, ally_death_count, distances, components)


@helper
def write_reward_components(
    world: Record,
    episode: Record,
    unit: Record,
    ally_death_count: int,
    enemy_distances: tuple[float, float],
    components: np.ndarray,
) -> None:
    """`enemy_distances` are to the nearest enemy that is still alive, before and after the step."""
    min_distance_before, min_distance = enemy_distances
    components[0] = episode.winner == unit.team
    components[1] = -int(episode.winner == 1 - unit.team)
    components[2] = unit.damage_dealt / 100
    components[3] = -unit.damage_taken / 150
    components[4] = -0.5 * unit.died
    components[5] = -0.25 * ally_death_count
    components[6] = -0.02 * unit.invalid
    components[7] = -0.001
    components[8] = (
        min_distance_before - min_distance if unit.alive & (min_distance < math.inf) else 0.0
    )
    components[9] = unit.alive & (min_distance <= unit.range)
    components[10] = unit.hit_count
    components[11] = -int(unit.alive & is_at_edge(world, unit))


@helper
def fill_outcomes(episode: Record, unit: Record, outcomes: np.ndarray) -> None:
    """Fill `outcomes` in the order of OUTCOME_NAMES, for a finished episode."""
    outcomes[0] = episode.winner == unit.team
    outcomes[1] = outcomes[0] and unit.alive
    fill_failure_outcomes(episode, unit, outcomes[2:])


@helper
def fill_failure_outcomes(episode: Record, unit: Record, outcomes: np.ndarray) -> None:
    """Fill `outcomes` in the order of FAILURE_OUTCOME_NAMES."""
    outcomes[0] = episode.winner == 1 - unit.team
    outcomes[1] = episode.status == ELIMINATION and episode.winner == NO_UNIT
    outcomes[2] = episode.status == TIMEOUT
    outcomes[3] = episode.status == CONTROLLED_DEAD or episode.status == INVARIANT_FAILURE
    outcomes[4] = not unit.alive
