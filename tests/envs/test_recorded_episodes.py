import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from combatrl.envs import CombatRLGymEnv

pytestmark = pytest.mark.filterwarnings("ignore:.* has no effect")


def get_unit_states(env):
    return {
        agent_id: {
            "position": agent["position"],
            "hp": agent["hp"],
            "cooldown": agent["attack_cooldown_ticks"],
        }
        for agent_id, agent in env.match.agents.items()
    }


@pytest.mark.parametrize("case", range(1, 16))
def test_recorded_episode_replays_exactly(reference, case):
    (path,) = (reference / "combat").glob(f"{case:02}_*.jsonl.gz")
    header, *steps = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    Path(header["env_config"]["simulation_config_path"]).write_text(yaml.dump(header["scenario"]))
    Path("env.yaml").write_text(yaml.dump(header["env_config"]))
    env = CombatRLGymEnv("env.yaml")

    observation, info = env.reset(seed=header["seed"])
    start = header["reset"]
    assert np.array_equal(observation, np.float32(start["obs"]))
    assert info.pop("action_mask").tolist() == start["action_mask"]
    assert info == start["info"]
    assert get_unit_states(env) == start["agents"]

    for expected in steps:
        observation, reward, terminated, truncated, info = env.step(expected["action"])
        expected_actions = {key: agent.pop("action") for key, agent in expected["agents"].items()}
        assert env.match.actions == expected_actions
        assert get_unit_states(env) == expected["agents"]
        assert np.array_equal(observation, np.float32(expected["obs"]))
        assert reward == pytest.approx(expected["reward"], abs=1e-12)
        assert info["reward_breakdown"]["components"] == expected["reward_breakdown"]
        assert (terminated, truncated) == (expected["terminated"], expected["truncated"])
        assert info["action_mask"].tolist() == expected["action_mask"]
        assert {key: info[key] for key in expected["info"]} == expected["info"]
        if "events" in expected:
            assert env.match.events == expected["events"]
    assert terminated or truncated
