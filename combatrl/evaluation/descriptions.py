"""Descriptions of episode results that the command line, replays and reports share."""

from collections.abc import Mapping
from typing import Any


def describe_combat_ending(terminal_reason: str | None, winner_team_id: int | None) -> str:
    outcome = "no winner" if winner_team_id is None else f"team {winner_team_id} wins"
    return f"{terminal_reason or 'unfinished'}, {outcome}"


def describe_unit(unit: Mapping[str, Any]) -> str:
    """`unit` is in the format of a replay's frame."""
    return f"team {unit['team_id']}, {unit.get('unit_type') or unit['role']}"


def describe_automaton_state(is_accepting: bool, is_decided: bool) -> str:
    return ("accepts" if is_accepting else "rejects") + " for good" * is_decided
