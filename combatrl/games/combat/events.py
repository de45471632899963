"""The documented event dicts and their payloads."""

from typing import Any

import numpy as np

from combatrl.games.combat import event_log
from combatrl.games.combat.actions import ACTION_NAMES, ATTACK, HEADINGS
from combatrl.games.combat.scripts import Script


def make_event(
    match_id: str,
    tick: int,
    index: int,
    event_type: str,
    payload: dict[str, Any],
    source: str | None = None,
    target: str | None = None,
) -> dict[str, Any]:
    return {
        "event_id": f"{match_id}:tick-{tick}:event-{index}",
        "tick": tick,
        "event_type": event_type,
        "source_agent_id": source,
        "target_agent_id": target,
        "payload": payload,
    }


def make_unit_payload(
    kind: int, unit: np.void, script: Script, target_id: str | None, values: list[float]
) -> dict[str, Any]:
    """Return the payload of a log entry whose source is `unit`."""
    action, hp_before, hp_after = int(unit["action"]), values[0], values[1]
    match kind:
        case event_log.SELECTED:
            return {
                "action_type": ACTION_NAMES[action],
                **({"target_intent_id": target_id} if action == ATTACK else {}),
                "policy_id": script.policy_id,
                "profile_id": script.profile_id,
                "valid": not unit["invalid"],
                "fallback_used": bool(unit["invalid"]),
            }
        case event_log.MOVED:
            return {
                "from_position": values[:2],
                "to_position": values[2:],
                "velocity": (HEADINGS[action] * unit["speed"]).tolist(),
                "action_type": ACTION_NAMES[action],
            }
        case event_log.ATTACKED:
            return {
                "attack_damage": float(unit["damage"]),
                "target_hp_before": hp_before,
                "target_hp_after": hp_after,
            }
        case event_log.DAMAGED:
            return {
                "damage": hp_before - hp_after,
                "hp_before": hp_before,
                "hp_after": hp_after,
            }
        case event_log.HEALED:
            return {"healing": hp_after - hp_before, "hp_before": hp_before, "hp_after": hp_after}
        case event_log.COOLDOWN_STARTED:
            return {"cooldown": "attack", "cooldown_ticks": int(unit["max_cooldown"])}
    return {}
