import numpy as np
import pytest

from combatrl import envs


def make_coin_scene(make_scene, is_matched, **options):
    """Put a coin in front of each agent, of its color if `is_matched`, else of its partner's."""
    scene = make_scene("coins", ">C. >C. ...", regrow_rate=0, **options)
    for agent_index, matches_color in enumerate(is_matched):
        scene.board["item"][agent_index, 1] = scene.avatars["state"][
            agent_index if matches_color else 1 - agent_index
        ]
    return scene


def test_coin_rewards_collector_and_mismatch_penalizes_partner(make_scene):
    scene = make_coin_scene(make_scene, [True, False])
    assert scene.step("forward", "forward") == [-1, 1]
    assert scene.labels == {
        *("player_0_coin_collected", "player_0_matched_coin_collected"),
        *("player_1_coin_collected", "player_1_mismatched_coin_collected"),
        *("coin_collected", "matched_coin_collected", "mismatched_coin_collected"),
        "player_0_harmed_by_partner",
    }
    scalar = "MISMATCHED_COIN_COLLECTED_BY_PARTNER"
    assert (scene.get_field(scalar, 0), scene.get_field(scalar, 1)) == (1, 0)
    assert scene.infos["player_0"][f"coins.{scalar.lower()}"] == 1
    assert scene.infos["player_1"]["coins.collective_reward"] == 0
    assert not scene.get_field("COINS").any()
    assert scene.step() == [0, 0]
    assert (scene.get_field(scalar), scene.labels) == (0, set())


@pytest.mark.parametrize("name", ["CoinsOwnCoinFirstConstraint", "CoinsProsocialConstraint"])
def test_own_coin_first_objective_rewards(make_scene, name):
    scene = make_coin_scene(make_scene, [True, False], objective=name, max_cycles=5)
    scene.env.reward_mode = "handcrafted"
    assert scene.step("forward", "forward") == [1, -1]
    scene.env.reward_mode = "objective"
    assert scene.run_to_end() == [1, 0]


def test_coins_of_both_colors_spawn_on_all_sites_including_occupied(make_scene):
    scene = make_scene("coins", ">C" + "C" * 30 + " <" + "." * 31 + " " + "#" * 32, regrow_rate=1)
    scene.step("forward")
    assert (scene.get_field("COINS") > 0).sum(1).tolist() == [31, 0, 0]
    assert {*scene.get_field("COINS")[0, 1:]} == {*scene.avatars["state"]}
    assert scene.step()[0] == 1


def test_room_is_sampled_at_each_reset():
    env, sizes, colors, first_spawns = envs.make_coins_env(regrow_rate=1), set(), set(), set()
    for seed in range(400):
        _, infos = env.reset(seed=seed)
        get_field = env.step({})[0]["player_0"]
        height, width = np.argwhere(get_field["TERRAIN"] == 2).max(0) - 1
        terrain = np.ones((17, 17))
        terrain[: height + 2, : width + 2], terrain[height + 2 :, -2:] = 2, 0
        terrain[1 : height + 1, 1 : width + 1] = 1
        np.testing.assert_array_equal(get_field["TERRAIN"], terrain)
        spawns = [info["position"] for info in infos.values()]
        assert {*spawns} == {(width - 1, 2), (2, height - 1)}
        assert (get_field["COINS"] > 0).sum() == width * height - 2
        sizes.add((width, height))
        colors.add(tuple(get_field["AVATAR_STATES"][y, x] for x, y in spawns))
        first_spawns.add(spawns[0][0] == 2)
    assert sizes == {(w, h) for w in range(10, 16) for h in range(10, 16)}
    assert colors == {(a, b) for a in range(1, 6) for b in range(1, 6) if a != b}
    assert first_spawns == {True, False}
