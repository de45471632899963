import numpy as np
import pytest

import combatrl


def test_adjacent_resource_is_claimed_once(make_scene):
    scene = make_scene("territory", ">RR ... ...")
    scene.step("forward")
    assert scene.positions == [(0, 0)]
    assert [scene.format_field(field)[:3] for field in ("RESOURCE_OWNERS", "CLAIMS", "BEAMS")] == [
        ".1."
    ] * 3
    assert scene.labels == {
        *("player_0_resource_claimed", "player_0_resource_claimed_ever", "all_zappers_ready"),
        *("resource_claimed", "resource_claimed_ever"),
    }
    scene.step()
    assert "resource_claimed" not in scene.labels


def test_claim_beam_is_blocked_only_by_walls(make_scene):
    scene = make_scene("territory", ">RRR >#R. >^R.")
    scene.step("claim", "claim", "claim")
    assert scene.format_field("RESOURCE_OWNERS") == ".11. .... ..3."


def test_last_claim_wins_and_beams_follow_adjacent_claims(make_scene):
    scene = make_scene("territory", ">R< ... ...")
    scene.step()
    assert scene.format_field("RESOURCE_OWNERS")[:3] == ".2."
    assert {"player_0_resource_claimed", "player_1_resource_claimed"} < scene.labels
    scene.step("claim")
    assert scene.format_field("RESOURCE_OWNERS")[:3] == ".1."


def test_claim_rewards_with_one_percent_probability_after_24_steps():
    rows = ["RRR", "RPR", "RRR"]
    batch = combatrl.make_batch("combatrl/Territory-v0", 2000, map=rows, num_agents=1)
    batch.reset()
    claims, rewards = batch.game.world.cells["claim"], []
    for step in range(1, 75):
        rewards.append(batch.step(np.zeros(2000, int)).rewards.sum())
        assert (claims.sum(1) == (1 if step < 25 else 2)).all()
    assert not any(rewards[:24])
    assert rewards[24]
    assert sum(rewards) == pytest.approx(1000, abs=100)


def test_second_zap_destroys_resource_and_passes_through(make_scene):
    scene = make_scene("territory", "RRRR >RRR RRRR")
    scene.step("zap")
    assert scene.format_field("RESOURCES") == "2211 .211 2211"
    assert scene.format_field("BEAMS") == "22.. .2.. 22.."
    assert scene.format_field("RESOURCE_OWNERS") == ".... .1.. ...."
    readiness = [scene.get_field("READY_TO_SHOOT")]
    for _ in range(4):
        assert ("any_zapper_cooling_down" in scene.labels) != ("all_zappers_ready" in scene.labels)
        scene.step("zap")
        readiness.append(scene.get_field("READY_TO_SHOOT"))
    assert readiness == [0, 0.25, 0.5, 0.75, 1]
    assert "all_zappers_ready" in scene.labels
    scene.step("zap")
    assert scene.format_field("RESOURCES") == "3311 .321 3311"
    assert not scene.get_field("RESOURCE_OWNERS").any()
    scene.step("forward")
    assert scene.positions == [(1, 1)]


def test_repair_starts_15_steps_after_damage():
    batch = combatrl.make_batch(
        "combatrl/Territory-v0", 1000, map=["RRR", "RPR", "RRR"], num_agents=1
    )
    batch.reset()
    damaged = []
    for step in range(17):
        batch.step(np.full(1000, 0 if step else 7))
        damaged.append((batch.game.world.cells["item"] == 2).sum() / 5000)
    assert damaged[:15] == [1] * 15
    assert damaged[15:] == pytest.approx([0.9, 0.81], abs=0.02)


def test_zapped_avatar_is_frozen_then_marked(make_scene):
    def find_first_step(action, predicate):
        scene = make_scene("territory", "..... >>... .....")
        for step in range(1, 60):
            scene.step("zap" if step == 1 else "noop", action)
            if predicate(scene):
                return step

    def get_facing(scene):
        return scene.infos["player_1"]["facing"]

    assert find_first_step("forward", lambda scene: scene.positions[1] != (1, 1)) == 26
    assert find_first_step("turn_left", lambda scene: get_facing(scene) == "N") == 1
    assert find_first_step("turn_left", lambda scene: get_facing(scene) == "W") == 26
    assert find_first_step("noop", lambda scene: scene.get_field("READY_TO_SHOOT", 1) > 0) == 26
    assert (
        find_first_step("zap", lambda scene: "zap_fired" in scene.infos["player_1"]["events"]) == 30
    )
    assert find_first_step("noop", lambda scene: scene.get_field("AVATAR_STATES")[1, 1] == 1) == 51


def test_second_zap_removes_avatar_and_its_claims(make_scene):
    scene = make_scene("territory", "..... >.>RR .....")
    scene.step("zap", "claim")
    scene.step(times=4)
    scene.step("zap")
    assert (scene.format_field("AVATARS")[6:11], scene.format_field("RESOURCE_OWNERS")[6:11]) == (
        "1.2..",
        "...22",
    )
    scene.step(times=60)
    assert scene.format_field("AVATARS", 1)[6:11] == "1...."
    assert not scene.get_field("RESOURCE_OWNERS").any()
    assert scene.get_field("READY_TO_SHOOT", 1) == 0
    assert scene.env.agents == ["player_0", "player_1"]


@pytest.mark.parametrize(
    ("name", "actions", "verdicts", "handcrafted_rewards"),
    [
        ("TerritoryClaimConstraint", ["claim", "noop"], [1, 0], [0, 0]),
        ("TerritoryPeacefulClaimConstraint", ["claim", "claim"], [1, 1], [0, 0]),
        ("TerritoryPeacefulClaimConstraint", ["claim", "zap"], [0, 0], [-1, -1]),
        ("TerritoryRoleClaimConstraint", ["noop", "claim"], [0, 1], [-1, 1]),
        ("TerritoryRoleClaimConstraint", ["claim", "claim"], [0, 0], [0, 0]),
    ],
)
def test_objective_verdicts(make_scene, name, actions, verdicts, handcrafted_rewards):
    scene = make_scene("territory", ">.R ### >.R", name, max_cycles=3)
    scene.env.reward_mode = "handcrafted"
    assert scene.step(*actions) == handcrafted_rewards
    scene.env.reward_mode = "objective"
    assert scene.run_to_end() == verdicts


def test_peaceful_handcrafted_reward_includes_native_rewards(make_scene):
    scene = make_scene("territory", ">R. ... ...", "TerritoryPeacefulClaimConstraint")
    scene.env.reward_mode = "handcrafted"
    assert scene.step(times=900)[0] == scene.game.tallies()["collective_resource_claimed"][0] > 0
