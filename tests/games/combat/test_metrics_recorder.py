"""Compare the recorded metrics with values recomputed from each episode's replay."""

import json
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from combatrl.evaluation.episode_table import build_episode_table
from combatrl.evaluation.policy_selection import assign_evaluated_policy
from combatrl.games.combat.metrics_recorder import CombatMetricsRecorder

MOVES = {"UP": (0, -1), "DOWN": (0, 1), "LEFT": (-1, 0), "RIGHT": (1, 0)}


def get_distance(unit, other):
    return math.dist(unit["position"], other["position"])


def find_nearest(unit, others):
    return min(others, key=lambda other: get_distance(unit, other), default=None)


def compute_approach(action, unit, other):
    if not (other and action.startswith("MOVE")):
        return 0
    heading = np.sum([MOVES[word] for word in action.split("_")[1:]], 0)
    return heading @ np.subtract(other["position"], unit["position"])


def compute_expected_metrics(directory, agent_id, width, height):
    frames, events = (
        list(map(json.loads, (directory / f"{name}.jsonl").read_text().splitlines()))
        for name in ("frames", "events")
    )
    ticks, selected = [frame["tick"] for frame in frames], defaultdict(dict)

    def split_teams(frame):
        (unit,) = (item for item in frame["agents"] if item["agent_id"] == agent_id)
        living = [item for item in frame["agents"] if item["alive"] and item is not unit]
        allies = [item for item in living if item["team_id"] == unit["team_id"]]
        return unit, allies, [item for item in living if item not in allies]

    def sum_events(kind, role, key=None):
        agent_events = [
            event
            for event in events
            if event["event_type"] == kind and event[f"{role}_agent_id"] == agent_id
        ]
        return sum(item["payload"][key] if key else 1 for item in agent_events)

    def get_last_live_tick(agent_index):
        return max(frame["tick"] for frame in frames if frame["agents"][agent_index]["alive"])

    live_frames = [split_teams(frame) for frame in frames if split_teams(frame)[0]["alive"]]
    enemy_pairs = [
        (unit, find_nearest(unit, enemies)) for unit, _, enemies in live_frames if enemies
    ]
    ally_ids = [unit["agent_id"] for unit in live_frames[0][1]]
    for event in events:
        if event["event_type"] == "agent_action_selected":
            selected[event["tick"]][event["source_agent_id"]] = event["payload"]
    counts = Counter()
    for tick, choices in selected.items():
        unit, allies, enemies = split_teams(frames[bisect_left(ticks, tick) - 1])
        action, intent = choices[agent_id]["action_type"], choices[agent_id].get("target_intent_id")
        if not unit["alive"]:
            continue
        low_hp_enemies = [item for item in enemies if item["hp"] < 0.35 * item["max_hp"]]
        counts.update(["all", action])
        counts["retreat"] += compute_approach(action, unit, find_nearest(unit, enemies)) < 0
        counts["chase"] += compute_approach(action, unit, find_nearest(unit, low_hp_enemies)) > 0
        if intent:
            counts["shared"] += any(
                choices[ally_id].get("target_intent_id") == intent for ally_id in ally_ids
            )
        if intent and allies:
            vulnerable_ally = min(
                allies,
                key=lambda a: (a["hp"] / a["max_hp"], get_distance(a, find_nearest(a, enemies))),
            )
            threat = find_nearest(vulnerable_ally, enemies)
            is_near = get_distance(vulnerable_ally, threat) <= max(threat["attack_range"], 8)
            counts["peel"] += is_near and threat["agent_id"] == intent

    agent_indices = {
        unit["agent_id"]: agent_index for agent_index, unit in enumerate(frames[0]["agents"])
    }
    positions, attacks = [unit["position"] for unit, _, _ in live_frames], counts["ATTACK_NEAREST"]
    ally_distance = fmean(
        get_distance(unit, find_nearest(unit, allies)) for unit, allies, _ in live_frames if allies
    )
    return {
        "damage_dealt": sum_events("agent_damaged", "source", "damage"),
        "damage_taken": sum_events("agent_damaged", "target", "damage"),
        "eliminations": sum_events("agent_eliminated", "source"),
        "deaths": sum_events("agent_eliminated", "target"),
        "successful_attacks": sum_events("agent_attacked", "source"),
        "survival_ticks": get_last_live_tick(agent_indices[agent_id]),
        "ally_survival_ticks": sum(
            get_last_live_tick(agent_indices[ally_id]) for ally_id in ally_ids
        ),
        "final_hp": split_teams(frames[-1])[0]["hp"],
        "avg_distance_to_nearest_enemy": fmean(get_distance(*pair) for pair in enemy_pairs),
        "avg_distance_to_ally": ally_distance,
        "cohesion_score": 1 - ally_distance / math.hypot(width, height),
        "time_in_attack_range_rate": sum(
            get_distance(unit, enemy) <= unit["attack_range"] for unit, enemy in enemy_pairs
        )
        / len(live_frames),
        "time_in_enemy_threat_range_rate": sum(
            get_distance(unit, enemy) <= enemy["attack_range"] for unit, enemy in enemy_pairs
        )
        / len(live_frames),
        "center_control_rate": fmean(
            1 <= 4 * x / width <= 3 and 1 <= 4 * y / height <= 3 for x, y in positions
        ),
        "edge_occupancy_rate": fmean(min(x, y, width - x, height - y) <= 5 for x, y in positions),
        "attack_attempts": attacks,
        "no_op_rate": counts["NO_OP"] / counts["all"],
        "action_rate_move_up": counts["MOVE_UP"] / counts["all"],
        "retreat_action_rate": counts["retreat"] / counts["all"],
        "low_hp_chase_rate": counts["chase"] / counts["all"],
        "shared_target_rate": counts["shared"] / attacks if attacks else math.nan,
        "ally_peel_rate": counts["peel"] / attacks if attacks else math.nan,
        "frame_count": len(frames),
        "event_count": len(events),
        "final_tick": ticks[-1],
    }


@pytest.mark.parametrize("policy", ["random", "kiter", "profiled:protective"])
def test_metrics_equal_values_recomputed_from_replay(scenario_of, policy):
    scenario = scenario_of(
        me=(0, "ranged_dps", 4, 10),
        mate=(0, "tank", 9, 14),
        nurse=(0, "support", 6, 18),
        a=(1, "tank", 24, 10),
        b=(1, "ranged_dps", 28, 14),
        c=(1, "support", 24, 18),
        arena_width=36,
        arena_height=28,
        max_ticks=303,
    )
    overrides = {
        "scenario": scenario,
        "controlled_agent_id": "me",
        "teammate_policy_id": ["aggressive", "kiter", "random"],
        "opponent_policy_ids": [["aggressive", "kiter", "random"]],
        "decision_interval_ticks": 7,
        "capture_replays": True,
    }
    assigned = assign_evaluated_policy(policy, None, None, overrides, None)
    result = build_episode_table(assigned.config, assigned.assignment, np.arange(8))
    for row in result.rows.to_dict("records"):
        (directory,) = Path("replays").glob(f"*_seed-{row['seed']}")
        expected = compute_expected_metrics(directory, "me", 36, 28)
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-6, nan_ok=True)
    assert result.rows[["shared_target_rate", "ally_peel_rate", "retreat_action_rate"]].any().all()
    assert result.visits.shape == (39, 50)
    assert result.visits.sum() == (np.ceil(result.rows["survival_ticks"] / 7) + 1).sum()


def test_cohesion_is_nan_without_allies():
    assigned = assign_evaluated_policy("kiter", None, "gym_1v1_close_shaped.yaml", {}, None)
    assert (
        build_episode_table(assigned.config, assigned.assignment, np.arange(2))
        .rows.cohesion_score.isna()
        .all()
    )


@pytest.mark.parametrize(
    ("means", "flag"),
    [
        ({}, None),
        ({"top_action_rate": 0.97}, "repeats one action"),
        ({"top_edge_occupancy_rate": 0.8}, "camps at a wall"),
        ({"win_alive": 0.01}, "wins only by dying"),
        ({"win": 0, "win_alive": 0}, None),
    ],
)
def test_degenerate_behavior_is_flagged(means, flag):
    normal_means = {
        "top_action_rate": 0.6,
        "top_edge_occupancy_rate": 0.1,
        "win": 0.9,
        "win_alive": 0.8,
    }
    assert [flag in item for item in CombatMetricsRecorder.list_warnings(normal_means | means)] == [
        True
    ] * bool(flag)
