"""Resolves mapping keys that are agent ids or shell-style patterns."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from combatrl.validation.errors import (
    InputError,
    make_unknown_name_error,
    normalize_name,
    warn_no_effect,
)


def match_patterns(setting: str, keys: Collection[str], agent_ids: Sequence[str]) -> dict[str, str]:
    """Return each agent's most specific matching key: an exact id, or else the longest pattern."""
    for key in keys:
        if not any(_matches_agent(key, agent) for agent in agent_ids):
            raise make_unknown_name_error("agent id or pattern", key, agent_ids)
    key_by_agent = {}
    for agent in agent_ids:
        specificity = {
            key: _get_specificity(key, agent) for key in keys if _matches_agent(key, agent)
        }
        if specificity:
            max_specificity = max(specificity.values())
            key_by_agent[agent], *tied_keys = (
                key for key in specificity if specificity[key] == max_specificity
            )
            if tied_keys:
                raise InputError(
                    f"{key_by_agent[agent]!r} and {tied_keys[0]!r} both match {agent}. "
                    "Add its id as a key."
                )
    for key in {*keys} - {*key_by_agent.values()}:
        warn_no_effect(f"{setting}.{key}", "more specific keys match all its agents.")
    return key_by_agent


def _matches_agent(key: str, agent: str) -> bool:
    return key == agent or fnmatchcase(normalize_name(agent), normalize_name(key))


def _get_specificity(key: str, agent: str) -> tuple[bool, bool, int]:
    return key == agent, normalize_name(key) == normalize_name(agent), len(key.replace("*", ""))
