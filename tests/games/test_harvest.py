import numpy as np
import pytest

import combatrl
from combatrl import envs

NO_GROWTH = {"regrowth_probabilities": [0]}


@pytest.mark.parametrize(
    ("map_text", "beam"),
    [
        ("..... ..... ..... ..... ..^..", "..... ..1.. .111. .111. .1.1."),
        ("..... >.... .....", "111.. .111. 111.."),
        ("..... ..... ..#.. ...#. .#^..", "..... ..... .1... .11.. ...1."),
        ("v.. ... ...", ".1. 11. 11."),
    ],
)
def test_zap_beam_shape(make_scene, map_text, beam):
    scene = make_scene("harvest", map_text)
    scene.step("zap")
    assert scene.format_field("BEAMS") == beam
    scene.step()
    assert not scene.get_field("BEAMS").any()


def test_ray_stops_at_first_avatar(make_scene):
    scene = make_scene("harvest", ".... >^^. ..^.")
    scene.step("zap")
    assert [info["on_map"] for info in scene.infos.values()] == [True, False, True, False]
    assert scene.labels == {
        *("player_1_zapped", "player_1_zapped_ever", "player_3_zapped", "player_3_zapped_ever"),
        *("zapped", "zapped_ever"),
    }
    scene.step()
    assert scene.labels == {"player_1_zapped_ever", "player_3_zapped_ever", "zapped_ever"}


def test_cooldown_controls_readiness_and_firing(make_scene):
    scene, steps = make_scene("harvest", "... .^. ..."), []
    for _ in range(4):
        scene.step("zap")
        steps.append((scene.get_field("BEAMS").any(), scene.get_field("READY_TO_SHOOT")))
    assert steps == [(True, 0), (False, 0.5), (False, 1), (True, 0)]


def test_lower_agent_index_fires_first_and_target_respawns_after_four_steps(make_scene):
    scene = make_scene("harvest", "#### >.<. ####")
    scene.step("zap", "zap")
    for _ in range(4):
        assert not any(field.any() for field in scene.observations["player_1"].values())
        assert scene.format_field("AVATARS") == ".... 1... ...."
        scene.step("noop", "zap")
    assert scene.infos["player_1"]["events"] == ("zap_fired", "respawned")
    assert scene.positions[1] == (2, 1)


def test_removed_avatar_image_is_blank_unless_global(make_scene):
    for is_global in (True, False):
        scene = make_scene(
            "harvest", "... >.< ...", render_mode="rgb_array", fully_observable=is_global
        )
        scene.step("zap")
        assert scene.observations["player_1"].any() == is_global


def test_first_two_agents_use_inner_spawns():
    env, inner_positions = envs.make_harvest_env(num_agents=7), set()
    for seed in range(20):
        first, second, *others = (info["position"] for info in env.reset(seed=seed)[1].values())
        inner_positions.add((first, second))
        assert len({*others}) == 5
        assert min(y for _, y in others) >= 14
    assert inner_positions == {((7, 7), (16, 7)), ((16, 7), (7, 7))}


def test_harvested_site_is_grass_near_apples_and_otherwise_barren(make_scene):
    scene = make_scene("harvest", ">A.A..A ....... .......", **NO_GROWTH)
    assert scene.step("forward") == [1]
    assert {"player_0_apple_collected", "apple_collected_ever", "any_harvest_reward"} < scene.labels
    assert (scene.format_field("APPLES")[:7], scene.format_field("TERRAIN")[:7]) == (
        "...1..1",
        "1313113",
    )
    assert scene.step("forward", times=2) == [1]
    assert scene.format_field("TERRAIN")[:7] == "1414113"


@pytest.mark.parametrize(
    ("substrate", "neighbor_count", "probability"),
    [
        ("open", 0, 0),
        ("open", 1, 0.0025),
        ("closed", 1, 0.001),
        ("open", 2, 0.005),
        ("closed", 3, 0.025),
        ("partnership", 12, 0.025),
    ],
)
def test_regrowth_probability_depends_on_apples_within_distance_two(
    substrate, neighbor_count, probability
):
    batch = combatrl.make_batch(
        "combatrl/Harvest-v0", 250, substrate_name=substrate, num_agents=1, fully_observable=False
    )
    batch.reset()
    apples = batch.game.world.cells["item"].reshape(250, 19, 25)
    neighbor_cells = [(y, x) for y, x in np.ndindex(5, 5) if 0 < abs(y - 2) + abs(x - 2) <= 2]
    apple_mask, regrowth_count = np.zeros((5, 5)), 0
    for cell in neighbor_cells[:neighbor_count]:
        apple_mask[cell] = 1
    # Earlier sites in the sweep would change the count, so only the center site may regrow.
    sites = batch.game.terrain.sites
    sites[sites != 3 * 25 + 8] = 0
    apples[:, 0, 0] = 1
    for _ in range(400):
        apples[:, 1:6, 6:11] = apple_mask
        batch.advance()
        regrowth_count += apples[:, 3, 8].sum()
    assert regrowth_count == pytest.approx(
        100_000 * probability, abs=3.5 * (100_000 * probability) ** 0.5
    )


def test_regrowth_counts_apples_added_in_same_step(make_scene):
    scene = make_scene("harvest", "A.A.A.A.A ^........ .........", regrowth_probabilities=[0, 1])
    scene.board["item"][0] = np.arange(9) == 4
    scene.step()
    assert scene.format_field("APPLES")[:9] == "..1.1.1.1"


def test_only_putative_cooperator_is_penalized(make_scene):
    scene = make_scene("harvest", ">!. >!. ...", roles=["putative_cooperator", "default"])
    assert scene.step("forward", "forward") == [-10, 0]
    assert {"player_0_punishment_received", "any_harvest_reward"} < scene.labels
    assert scene.format_field("TERRAIN") == "111 111 111"


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [("CHHarvestConstraint", [1, 1, 0]), ("CHSafeHarvestConstraint", [1, 0, 0])],
)
def test_objective_verdicts(make_scene, name, verdicts):
    scene = make_scene(
        "harvest", ">A.A< ..... ..... v....", objective=name, max_cycles=9, **NO_GROWTH
    )
    scene.step("forward", "forward")
    scene.step("zap")
    assert scene.run_to_end() == verdicts


def test_safe_harvest_handcrafted_reward_counts_first_events_only(make_scene):
    scene = make_scene("harvest", ">AA.A< ...... ......", "CHSafeHarvestConstraint", **NO_GROWTH)
    scene.env.reward_mode = "handcrafted"
    assert scene.step("forward", times=2) == [1, 0]
    assert scene.step("zap") == [0, -1]
    scene.step(times=4)
    scene.board["item"][0, scene.positions[1][0]] = 1
    assert scene.step("zap") == [0, 0]
