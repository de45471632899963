"""Converts an `Animation` to the JSON that the replay player's script reads."""

from bisect import bisect_left
from collections import defaultdict
from itertools import accumulate, count
from typing import Any

from combatrl.replays.animation import AgentFrame, Animation, Decision


def build_player_data(animation: Animation) -> dict[str, Any]:
    """Arrays have an item for each frame. Repeated texts are indices into `strings`."""
    string_indices = defaultdict[str | None, int](count().__next__)
    frames = [AgentFrame(), *animation.read_agent_frames()]
    decisions = defaultdict[str, dict[int, Any]](dict)
    for frame_index, frame_decisions in enumerate(animation.read_decisions()):
        for agent_id, decision in frame_decisions.items():
            decisions[agent_id][frame_index] = _encode_decision(decision, string_indices)
    agents = []
    for (agent_id, policy), style in zip(animation.players.items(), animation.styles, strict=True):
        has_rewards = agent_id in frames[-1].rewards
        rewards = [frame.rewards.get(agent_id, 0) for frame in frames] if has_rewards else []
        agent = {
            "id": agent_id,
            "policy": policy,
            "role": style.role,
            "color": style.color and f"#{bytes(style.color).hex()}",
            "shape": style.shape,
            "actions": [string_indices[frame.actions.get(agent_id, "")] for frame in frames],
            "rewards": [round(reward, 6) for reward in rewards],
            "returns": [round(total, 6) for total in accumulate(rewards)],
            "decisions": decisions.get(agent_id),
        }
        agents.append(agent)
    return {
        "timeUnit": animation.time_unit,
        "times": animation.times,
        "framesPerSecond": animation.frames_per_second,
        "agents": agents,
        "labels": [[string_indices[label] for label in frame.labels] for frame in frames],
        "events": _encode_events(animation, string_indices),
        "monitors": [
            {**monitor.model_dump(), "agentId": agent_id, "edges": monitor.list_edges()}
            for agent_id, monitor in animation.monitors.items()
        ],
        "scene": animation.build_scene(),
        "strings": list(string_indices),
    }


def _encode_decision(decision: Decision, string_indices: dict[str | None, int]) -> list[Any]:
    """Return [value, probabilities, Q-values, normals]."""
    groups = decision.probabilities, decision.q_values, decision.normals
    return [
        decision.value,
        *(
            [(string_indices[name], score, 1 * extra) for name, score, extra in group]
            for group in groups
        ),
    ]


def _encode_events(animation: Animation, string_indices: dict[str | None, int]) -> list[Any]:
    """Return [time, end time, frame, text, is key, agent index] of each event and of the ending."""
    times, agent_indices = animation.times, dict(zip(animation.players, count()))
    return [
        *(
            (
                *(event.time, event.end_time, bisect_left(times, event.time)),
                *(string_indices[event.description], int(event.is_key)),
                agent_indices.get(event.agent_id),
            )
            for event in animation.events
        ),
        (times[-1], times[-1], len(times) - 1, string_indices[animation.ending], 1, None),
    ]
