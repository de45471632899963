import numpy as np
import pytest

from combatrl.envs import StagHuntMatrix


@pytest.mark.parametrize(
    ("actions", "payoffs", "bits", "outcome"),
    [
        ({"player_0": 0, "player_1": 0}, [3, 3], [1, 0, 1, 0, 0], "Hare-Hare"),
        ({"player_0": 1, "player_1": 1}, [4, 4], [0, 1, 0, 1, 0], "Stag-Stag"),
        ({"player_0": 1}, [0, 3], [0, 1, 1, 0, 1], "Stag-Hare"),
    ],
)
def test_round_rewards_observations_and_infos(actions, payoffs, bits, outcome):
    env = StagHuntMatrix()
    assert env.reset()[0]["player_0"].tolist() == [0] * 5
    observations, rewards, _, _, infos = env.step(actions)
    assert (list(rewards.values()), observations["player_1"].tolist()) == (payoffs, bits)
    assert observations["player_1"].dtype == np.uint8
    assert (infos["player_1"]["round"], infos["player_1"]["outcome"]) == (1, outcome)
    assert infos["player_1"]["last_actions"] == (actions.get("player_1", 0), actions["player_0"])


def test_truncation_and_snapshot_restore():
    env = StagHuntMatrix(max_moves=2, flatten_observations=False, render_mode="rgb_array")
    env.reset()
    initial_image = env.render()
    env.step({"player_1": 1})
    snapshot = env.get_state()
    assert snapshot[:5] == (("player_0", "player_1"), 1, (0, 1), True, (3, 0))
    assert (env.render() != initial_image).any()
    _, _, terminated, truncated, _ = env.step({})
    assert (terminated["player_0"], truncated["player_0"], env.agents) == (False, True, [])
    env.set_state(snapshot)
    assert (env.get_state(), env.state().tolist()) == (snapshot, [[[1, 0, 0, 1, 1]]])
