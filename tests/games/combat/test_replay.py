import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

import combatrl
from combatrl.envs import CombatRLGymEnv


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_captured_replay_equals_episode():
    env = CombatRLGymEnv("configs/env/gym_2v2_mixed.yaml", capture_replays=True)
    _, info = env.reset(seed=7)
    spawns, states, events = info["spawn_positions"], [env.match.agents], []
    while not info["terminal_reason"]:
        info = env.step(len(states) % 11)[-1]
        states.append(env.match.agents)
        events += env.match.events

    (directory,) = Path("replays").iterdir()
    assert re.fullmatch(r"\d{8}T\d{6}Z_mvp_2v2_elimination_seed-7", directory.name)
    frames, stored_events = (
        read_json_lines(directory / "frames.jsonl"),
        read_json_lines(directory / "events.jsonl"),
    )
    assert [frame["agents"] for frame in frames] == [list(state.values()) for state in states]
    assert (stored_events[0]["event_type"], stored_events[1:]) == ("match_started", events)
    assert frames[1]["events"] == [event for event in events if event["tick"] == 4]

    summary, metadata = (
        json.loads((directory / f"{name}.json").read_text()) for name in ("summary", "metadata")
    )
    assert (summary["frame_count"], summary["event_count"]) == (len(frames), len(stored_events))
    assert summary["final_tick"] == frames[-1]["tick"] == info["tick"]
    assert summary.items() >= frames[-1]["scoreboard"].items()
    agents = [agent for team in metadata["config"]["teams"] for agent in team["agents"]]
    assert {agent["agent_id"]: agent["spawn_position"] for agent in agents} == spawns
    compact = json.dumps(metadata["config"], sort_keys=True, separators=(",", ":"))
    assert metadata["config_hash"] == hashlib.sha256(compact.encode()).hexdigest()


@pytest.fixture
def short_episode_config(scenario_of):
    scenario = scenario_of(
        me=(0, "tank", 1, 1), foe=(1, "tank", 9, 9), max_ticks=4, scenario_id="../a/b"
    )
    return {"scenario": scenario, "controlled_agent_id": "me", "opponent_policy_ids": ["kiter"]}


def test_batch_writes_sampled_fraction_inside_replay_directory(short_episode_config):
    batch = combatrl.make_batch(
        "combatrl/Combat-v0",
        400,
        capture_replays=True,
        replay_sample_rate=0.1,
        replay_dir="out",
        **short_episode_config,
    )
    batch.reset()
    batch.step(np.zeros(400, int))
    assert [path.name for path in Path().iterdir()] == ["out"]
    assert 25 < len(list(Path("out").glob("*/summary.json"))) < 55


def test_repeated_seed_writes_separate_replays(short_episode_config):
    env = CombatRLGymEnv(capture_replays=True, **short_episode_config)
    for _ in range(2):
        env.reset(seed=1)
        env.step(0)
    assert len(list(Path("replays").iterdir())) == 2
