"""Battle's records, which extend those of combat, and the tables built from a scenario."""

import math
from dataclasses import dataclass

import numpy as np

from combatrl.games.battle.scenario import BattleScenario
from combatrl.games.combat import state as combat
from combatrl.games.combat.scenario import ROLES
from combatrl.games.combat.state import NO_UNIT, UNKNOWN, make_base_world
from combatrl.jit.decorators import make_record_dtype

#: Speed, damage and healing are observed as their totals over this duration.
_RATE_SECONDS = 4.0
RANDOM_TYPE = -1


def _extend_dtype(base: np.dtype, **names_by_type: str) -> np.dtype:
    fields = [
        (name, dtype[name])
        for dtype in (base, make_record_dtype(**names_by_type))
        for name in dtype.names or ()
    ]
    return np.dtype(sorted(fields, key=lambda field: -field[1].itemsize), align=True)


#: `ticks_to_win` is 0 if there is no zone.
WORLD = _extend_dtype(
    combat.WORLD,
    float64="zone_x zone_y zone_radius max_radius inverse_length_scale inverse_hp_scale",
    int64="ticks_to_win",
    bool="copies_units",
)
#: `present_count` counts the present units of both teams.
#: `score_*` count each team's ticks in control of the zone. `score_lead_change` is team 0's gain
#: minus team 1's in the latest step.
EPISODE = _extend_dtype(
    combat.EPISODE, int32="score_0 score_1 score_lead_change zone_holder present_count"
)
#: `action` is a combat action, and `intent` the unit that ATTACK attacks or heals. A unit that is
#: not `present` fills its team up to the maximum size. `next_*` is the position that a tick
#: proposes, or a bot's destination, and `push_*` its correction by collisions. `sweep_index`,
#: `sweep_x` and `sweep_y` are the index and `next_*` of the unit whose rank along x is this
#: record's index. `sweep_offset` is infinite if the unit cannot collide, so that it sorts last, and
#: otherwise 0. `planned_damage` and `goal_*` belong to the bots. `*_feature` are the values that
#: every observer of the unit copies.
UNIT = _extend_dtype(
    combat.UNIT,
    float64="healing sight_range radius healing_done healing_received next_x next_y push_x push_y "
    "planned_damage goal_x goal_y sweep_x sweep_y sweep_offset",
    float32="hp_feature cooldown_feature range_feature speed_feature "
    "damage_feature healing_feature",
    int16="intent",
    uint16="sweep_index",
    int8="type_index",
    bool="present",
)
#: An agent's spawn area and its unit type, which may be RANDOM_TYPE.
SPAWN = make_record_dtype(float64="x y width height", int64="type_index")


@dataclass(frozen=True)
class BattleSetup:
    """A scenario, with the environment's stepping and observation settings."""

    scenario: BattleScenario
    ticks_per_step: int
    ally_slots: int
    enemy_slots: int
    length_scale: float
    hp_scale: float


def make_world_record(setup: BattleSetup) -> np.ndarray:
    scenario = setup.scenario
    world = make_base_world(scenario, setup.ticks_per_step, WORLD)
    world["ally_slots"], world["enemy_slots"] = setup.ally_slots, setup.enemy_slots
    world["inverse_length_scale"] = 1 / setup.length_scale
    world["inverse_hp_scale"] = 1 / setup.hp_scale
    world["max_radius"], world["copies_units"] = scenario.max_radius, scenario.copies_units
    if zone := scenario.zone:
        world["zone_x"], world["zone_y"], world["zone_radius"] = zone.x, zone.y, zone.radius
        world["ticks_to_win"] = zone.ticks_to_win
    return world


def make_unit_templates(setup: BattleSetup) -> np.ndarray:
    """Return a unit of each type at full hp."""
    scenario = setup.scenario
    units = np.zeros(len(scenario.unit_types), UNIT)
    for unit, unit_type in zip(units, scenario.unit_types.values(), strict=True):
        for stat in ("max_hp", "speed", "range", "damage", "healing", "radius"):
            unit[stat] = getattr(unit_type, stat)
        unit["max_cooldown"] = unit_type.cooldown_ticks
        unit["sight_range"] = unit_type.sight_range or math.inf
        unit["role"] = list(ROLES).index(unit_type.role)
    use_counts = _RATE_SECONDS * scenario.tick_rate_hz / (units["max_cooldown"] + 1)
    for stat, factor in (
        ("range", 1 / setup.length_scale),
        ("speed", _RATE_SECONDS / setup.length_scale),
        ("damage", use_counts / setup.hp_scale),
        ("healing", use_counts / setup.hp_scale),
    ):
        units[f"{stat}_feature"] = np.minimum(units[stat] * factor, 1)
    units["hp"], units["type_index"] = units["max_hp"], np.arange(len(units))
    units["alive"] = units["present"] = True
    units["sweep_offset"] = np.where(units["radius"] > 0, 0.0, np.inf)
    units["target"] = units["last_attacker"] = units["intent"] = NO_UNIT
    units["enemy_index"] = units["threatened"] = UNKNOWN
    units["goal_x"], units["goal_y"] = scenario.arena_width / 2, scenario.arena_height / 2
    return units


def make_spawn_tables(scenario: BattleScenario) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each agent's SPAWN, and each team's size range and cumulative type probabilities."""
    type_names, teams = list(scenario.unit_types), [*map(scenario.resolve_team, (0, 1))]
    spawns, cumulative_probs = [], np.ones((2, len(type_names)))
    for team_id, team in enumerate(teams):
        for rank in range(team.size_range[1]):
            area = team.spawn_areas[rank % len(team.spawn_areas)]
            is_fixed = rank < len(team.units)
            type_index = type_names.index(team.units[rank]) if is_fixed else RANDOM_TYPE
            spawns.append((area.x, area.y, area.width, area.height, type_index))
        if team.random_units:
            totals = np.cumsum([team.random_units.weights.get(name, 0) for name in type_names])
            cumulative_probs[team_id] = totals / totals[-1]
    return np.array(spawns, SPAWN), np.array([team.size_range for team in teams]), cumulative_probs
