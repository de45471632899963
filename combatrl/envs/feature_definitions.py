"""Defines the features, axes and timing of each game, for someone who reimplements it."""

import re
from collections.abc import Sequence
from typing import Any

from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.battle import BattleConfig
from combatrl.envs.config.combat_teams import CombatConfig, UnitsConfig
from combatrl.envs.config.temporal import GridConfig

#: Definitions by regular expression. `{name}` is a key of `list_constants`.
_COMBAT_FEATURES = {
    r"\w+_hp_norm": "hp / max_hp",
    r"self_x_norm|wall_left_norm": "x / {arena_width:g}",
    r"self_y_norm|wall_top_norm": "y / {arena_height:g}",
    r"wall_right_norm": "1 - x / {arena_width:g}",
    r"wall_bottom_norm": "1 - y / {arena_height:g}",
    r"self_v([xy])_norm": r"(\1 velocity in distance per second) / max(speed, 1)",
    r"self_attack_cd_norm": "remaining cooldown ticks / full cooldown ticks",
    r"self_ability_cd_norm|\w+_recently_damaged_flag": "always 0",
    r"(?:\w+_)?role_(\w+)": r"1 if the unit's role is \1",
    r"\w+_alive": "1 if the unit is alive",
    r"center_rel_x": "0.5 - x / {arena_width:g}",
    r"center_rel_y": "0.5 - y / {arena_height:g}",
    r"\w+_rel_x": "(its x - own x) / {arena_width:g}",
    r"\w+_rel_y": "(its y - own y) / {arena_height:g}",
    r"nearest_(\w+)_distance": r"the distance feature of the first \1 slot, or 1 if none is alive",
    r"\w+_distance": "min(distance / max({arena_width:g}, {arena_height:g}), 1)",
    r"\w+_threat_indicator": "1 if the ally is alive and within a living enemy's attack range",
    r"\w+_in_attack_range": "1 if both units are alive and distance <= own attack range",
    r"outnumbered_flag": "1 if the enemy team has more living units than the own team",
    r"attack_ready_flag": "1 if alive and the cooldown is 0",
}
_BATTLE_FEATURES = {
    r"\w+_present": "1 if the unit is alive",
    r"\w+_hp": "hp / {hp_scale:g}",
    r"ego_hp_fraction": "hp / max_hp",
    r"\w+_cooldown": "remaining cooldown ticks / cooldown_ticks",
    r"\w+_range": "range / {length_scale:g}",
    r"\w+_speed": "4 * speed / {length_scale:g}",
    r"\w+_(damage|healing)": r"\1 * 4 * {tick_rate_hz:g} / (cooldown_ticks + 1) / {hp_scale:g}",
    r"ego_side": "1 for team 0, -1 for team 1",
    r"ego_x": "2 * x / {arena_width:g} - 1",
    r"ego_y": "2 * y / {arena_height:g} - 1",
    r"ego_clearance_(\w+)": r"(distance to a wall or obstacle, looking \1) / {length_scale:g}",
    r"ego_zone_([xy])": r"(the zone's \1 - own \1) / {length_scale:g}, or 0 without a zone",
    r"ego_in_zone": "1 inside the zone",
    r"ego_(team|enemy)_score": r"the \1's score / ticks_to_win, or 0 without a zone",
    r"\w+_([xy])": r"(its \1 - own \1) / {length_scale:g}",
    r"\w+_distance": "distance / {length_scale:g}",
    r"\w+_targetable": "1 if its target action is legal",
    r"\w+_targets_ego": "1 if its latest action targeted the observer",
}
_GRID_FEATURES = {r"(.+)_at_(\d+)_(\d+)": r"\1 at row \2, column \3"}
_MONITOR_FEATURES = {
    r"monitor_[0-9a-f]+_\d+": "one-hot state of an objective's automaton, the agent's own first",
    r"time_left": "the fraction of the objective's horizon that remains",
}

_UNIT_AXES = (
    "The origin is the top left corner. x grows to the right and y grows downwards, so MOVE_UP "
    "lowers y. A diagonal move has the same speed as a straight one."
)
_COMBAT_NOTES = (
    "Ally and enemy slots are sorted at every decision: living units first, then the nearest. A "
    "slot without a unit is all 0, except for a distance of 1.",
    "NO_OP is always legal. Moves are legal while the unit is alive, and ATTACK_NEAREST while the "
    "unit and any enemy are alive, whatever the range and the cooldown.",
)
_BATTLE_NOTES = (
    "Every feature is clipped to the range from -1 to 1. Ally and enemy slots hold the living "
    "units within sight, nearest first, sorted at every decision. An empty slot is all 0.",
    "NO_OP is always legal, and moves are legal while the unit is alive. A TARGET action heals or "
    "attacks the unit that was in that slot at the decision. It is legal if that unit is in range "
    "with a clear line, whatever the cooldown. An attack needs damage above 0. Healing needs "
    "healing above 0 and a wounded ally.",
    "A clearance is measured from the unit's centre. It includes each obstacle that is within the "
    "unit's radius of that line.",
)


def list_constants(config: EnvConfig) -> dict[str, Any]:
    """Return the settings that the features' scales depend on."""
    if isinstance(config, GridConfig):
        fields: Any = [*config.grids * (config.observation == "vector"), *config.scalars]
        divisors = {f"the divisor of {field.name}": field.max_value for field in fields}
        return config.observation_encoding | divisors
    if not isinstance(config, UnitsConfig):
        return dict(config.observation_encoding)
    keys = ("arena_width", "arena_height", "tick_rate_hz")
    constants = {key: getattr(config.scenario, key) for key in keys}
    return constants | config.model_dump(include={"length_scale", "hp_scale"})


def define_features(config: EnvConfig, names: Sequence[str]) -> list[str | None]:
    """Return the definition of each of `names`, or None if only its env defines it."""
    patterns = {} if config.is_external else _GRID_FEATURES
    if isinstance(config, CombatConfig | BattleConfig):
        patterns = _COMBAT_FEATURES if isinstance(config, CombatConfig) else _BATTLE_FEATURES
    constants = list_constants(config)

    def define_feature(name: str) -> str | None:
        for pattern, template in (_MONITOR_FEATURES | patterns).items():
            if match := re.fullmatch(pattern, name):
                return match.expand(template.format_map(constants))
        return None

    return list(map(define_feature, names))


def describe_conventions(config: EnvConfig) -> dict[str, Any]:
    """Return the axis directions, the decision interval, and notes on slots and legal actions."""
    if isinstance(config, UnitsConfig):
        ticks = config.decision_interval_ticks
        interval = {"env_steps": 1, "ticks": ticks, "seconds": ticks / config.scenario.tick_rate_hz}
        notes = _BATTLE_NOTES if isinstance(config, BattleConfig) else _COMBAT_NOTES
        return {"axes": _UNIT_AXES, "decision_interval": interval, "notes": list(notes)}
    axes = "The axes are those of the env's own observations."
    note = f"The features have the values of {config.env_id}'s observations."
    if config.is_external:
        note += " They are flattened in row-major order, and a discrete value is one-hot."
    if isinstance(config, GridConfig):
        note += " A field's id is divided by its divisor. In planes, each id has a channel instead."
    if config.image_shape or any(define_features(config, config.game_features[:1])):
        axes = "Row 0 is the top of the view and column 0 its left. Rows grow downwards."
    return {"axes": axes, "decision_interval": {"env_steps": 1}, "notes": [note]}
