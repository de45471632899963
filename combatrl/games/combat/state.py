"""The record dtypes that store a batch of combat episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from combatrl.games.combat.scenario import ROLES, BaseScenario, Scenario, SpawnRandomization
from combatrl.jit.decorators import make_record_dtype

NO_UNIT, UNKNOWN = -1, -2

TERMINAL_REASONS = (
    *(None, "elimination", "timeout", "controlled_agent_dead", "invariant_failure"),
    "objective_control",
)
RUNNING, ELIMINATION, TIMEOUT, CONTROLLED_DEAD, INVARIANT_FAILURE, CAPTURE = range(
    len(TERMINAL_REASONS)
)

#: Constants shared by a batch. It includes the fields of `SpawnRandomization`.
WORLD = make_record_dtype(
    float64="width height tick_seconds max_offset_x max_offset_y scatter_probability "
    "injury_probability",
    int64="max_ticks ticks_per_step first_team team_0_size",
    uint8="ally_slots enemy_slots",
    bool="two_teams ends_on_death",
)
#: `event_count` covers the latest step. `violations` is a bit mask of violated invariants.
EPISODE = make_record_dtype(int32="tick status winner event_count violations")
#: `start_*`, `damage_*`, `hit_count`, `invalid` and `died` cover the latest step. `can_attack`
#: covers the current tick. `parity` is that of the sum of the agent id's character codes.
#: `enemy_index`, `enemy_distance` and `threatened` are cached once per step.
UNIT = make_record_dtype(
    float64="x y vx vy facing_x facing_y hp max_hp speed range damage start_x start_y "
    "damage_dealt damage_taken enemy_distance",
    int16="cooldown max_cooldown target last_attacker hit_count enemy_index",
    int8="team role parity action threatened",
    bool="alive invalid died can_attack",
)
#: `key` is the bits of the distance or its square, with the sign bit set if the unit is alive.
RANKED_UNIT = make_record_dtype(int64="key", uint32="unit")


@dataclass(frozen=True)
class Setup:
    """A scenario, with the environment's stepping and observation settings."""

    scenario: Scenario
    spawn_randomization: SpawnRandomization = field(default_factory=SpawnRandomization)
    ticks_per_step: int = 1
    #: Terminate the episode when the first controlled unit dies.
    ends_on_death: bool = False
    ally_slots: int = 1
    enemy_slots: int = 2


def make_base_world(scenario: BaseScenario, ticks_per_step: int, dtype: np.dtype) -> np.ndarray:
    """Return one record of `dtype`, which has the fields of WORLD."""
    world = np.zeros(1, dtype)
    world["width"], world["height"] = scenario.arena_width, scenario.arena_height
    world["tick_seconds"] = 1.0 / scenario.tick_rate_hz
    world["max_ticks"], world["ticks_per_step"] = scenario.max_ticks, ticks_per_step
    world["team_0_size"] = len(scenario.team(0))
    world["two_teams"] = bool(scenario.team(0) and scenario.team(1))
    return world


def make_world_record(setup: Setup) -> np.ndarray:
    world = make_base_world(setup.scenario, setup.ticks_per_step, WORLD)
    for key, value in setup.spawn_randomization:
        world[key] = value
    world["first_team"] = setup.scenario.teams[0].team_id
    world["ends_on_death"] = setup.ends_on_death
    world["ally_slots"], world["enemy_slots"] = setup.ally_slots, setup.enemy_slots
    return world


def make_rankings(scenario: BaseScenario, unit_indices: Sequence[int], num_envs: int) -> np.ndarray:
    """Return `[num_envs, unit_indices, other units]`: each unit's allies, then its enemies."""
    teams = np.isin(scenario.agent_ids, scenario.team(1))
    rankings = np.zeros((num_envs, len(unit_indices), len(teams) - 1), RANKED_UNIT)
    for column, unit_index in enumerate(unit_indices):
        order = np.argsort(teams != teams[unit_index])
        rankings["unit"][:, column] = order[order != unit_index]
    return rankings


def make_initial_units(scenario: Scenario) -> np.ndarray:
    """Return every unit at its spawn position, before random offsets, in id order."""
    units = np.zeros(len(scenario.agents), UNIT)
    for unit, agent in zip(units, scenario.agents, strict=True):
        for stat, value in ROLES[agent.role]._asdict().items():
            unit[stat] = value
        unit["x"], unit["y"] = agent.spawn_position
        unit["team"], unit["role"] = agent.team_id, list(ROLES).index(agent.role)
        unit["parity"] = sum(map(ord, agent.agent_id)) % 2
    units["hp"], units["alive"], units["facing_x"] = units["max_hp"], True, 1.0
    units["target"] = units["last_attacker"] = NO_UNIT
    units["enemy_index"] = units["threatened"] = UNKNOWN
    return units
