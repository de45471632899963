"""Resolves the `shield` key to agent ids, and caches each env's shield."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator

from combatrl.arena.plugin_labels import PLUGIN_LABELS
from combatrl.arena.shield import ShieldTables
from combatrl.arena.shield_synthesis import synthesize_shield
from combatrl.arena.spec import ArenaSpec
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.patterns import match_patterns

_MAX_CACHED_SHIELDS = 4
#: Training and evaluation create many arenas of one env.
_cached_shields: dict[tuple[Any, ...], ShieldTables] = {}


def _normalize_setting(value: Any) -> Any:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().casefold(), [value])
    is_name_list = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    if not (isinstance(value, bool | None) or (is_name_list and value)):
        raise InputError(f"must be true, false, or a list of agent ids or patterns; got {value!r}.")
    return value


#: True shields every agent that has a goal. A list names agents by id or pattern.
ShieldSetting = Annotated[
    bool | list[str] | None, BeforeValidator(_normalize_setting, bool | str | list[str] | None)
]


def resolve_shielded_agents(patterns: Sequence[str], goal_agent_ids: Sequence[str]) -> list[str]:
    with prefix_errors("shield"):
        matches = [match_patterns("shield", [pattern], goal_agent_ids) for pattern in patterns]
    return [agent for agent in goal_agent_ids if any(agent in match for match in matches)]


def load_shield(spec: ArenaSpec, agent_ids: Sequence[str], config_json: str) -> ShieldTables:
    """`config_json` identifies the rules and the objective of `spec`."""
    key = spec.game_class, config_json, *agent_ids, *PLUGIN_LABELS[spec.game_name].values()
    if key not in _cached_shields:
        if len(_cached_shields) >= _MAX_CACHED_SHIELDS:
            _cached_shields.clear()
        with prefix_errors("shield"):
            _cached_shields[key] = synthesize_shield(spec, agent_ids)
    return _cached_shields[key]
