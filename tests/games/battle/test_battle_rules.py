import hashlib

import numpy as np
import pytest

import combatrl
from combatrl.envs import BattleConfig
from combatrl.games.battle.episode_view import BattleView
from combatrl.games.combat.scenario import ROLES

BATTLE = "combatrl/Battle-v0"
MEDIC = {"damage": 0, "healing": 8}
WALL = {"x": 9, "y": 3, "width": 2, "height": 4}
ZONE = {"x": 10, "y": 5, "radius": 2, "ticks_to_win": 3}


def test_without_additions_battle_repeats_combat_bit_for_bit():
    seats = {"*": "aggressive"}
    combat = combatrl.make_batch(
        "combatrl/CombatTeams-v0",
        1,
        autoreset=False,
        simulation_config_path="mvp_1v1_close_elimination.yaml",
        seats=seats,
        spawn_randomization={"max_offset_x": 3, "max_offset_y": 9},
    )
    combat.reset(3)
    stats = ROLES["ranged_dps"]._asdict()
    stats["cooldown_ticks"] = stats.pop("max_cooldown")
    scenario = combat.game.scenario.model_dump(exclude={"teams", "win_condition"})
    for team, (x, y) in enumerate(combat.game.units[0][["x", "y"]].tolist()):
        scenario[f"team{team}"] = {"units": ["ranged"], "spawn_areas": [{"x": x, "y": y}]}
    scenario["unit_types"] = {"ranged": stats}
    config = BattleConfig.load({"env_id": BATTLE, "scenario": scenario})
    battle = config.load(config, {"seats": seats}).create_arena(1, autoreset=False)
    battle.reset()
    fields = ["x", "y", "vx", "vy", "hp", "cooldown", "alive"]
    while combat.running[0]:
        combat.advance(), battle.advance()
        assert battle.game.units[fields].tolist() == combat.game.units[fields].tolist()
    assert battle.terminated[0]


def test_target_action_attacks_the_unit_in_its_slot(make_episode):
    episode = make_episode([(2, 5)], [(6, 5), (4, 5), (8, 5)])
    assert episode.list_legal_targets(0) == ["TARGET_ENEMY1", "TARGET_ENEMY2"]
    assert episode.step("TARGET_ENEMY2").get_values("hp") == [30, 20, 30, 30]
    assert episode.step("TARGET_ENEMY1").get_values("hp") == [30, 20, 30, 30]  # Cooldown.
    assert episode.step("TARGET_ENEMY1").get_values("hp") == [30, 20, 20, 30]


def test_masked_action_is_a_penalised_no_op(make_episode):
    episode = make_episode([(2, 5)], [(8, 5)]).step("TARGET_ENEMY1", "MOVE_LEFT")
    assert episode.get_values("hp") == [30, 30]
    assert episode.batch.rewards.tolist() == [[-0.02, 0]]


def test_target_that_leaves_range_is_missed_without_cooldown(make_episode):
    episode = make_episode([(2, 5)], [(7, 5)]).step("TARGET_ENEMY1", "MOVE_RIGHT")
    assert (episode.get_values("hp"), episode.get_values("cooldown")) == ([30, 30], [0, 0])


def test_simultaneous_eliminations_are_a_draw(make_episode):
    episode = make_episode([(2, 5, {"max_hp": 10})], [(4, 5, {"max_hp": 10})])
    episode.step("TARGET_ENEMY1", "TARGET_ENEMY1")
    assert (episode.batch.terminated[0], episode.record["winner"]) == (True, -1)


def test_healer_targets_only_wounded_allies_and_stops_at_max_hp(make_episode):
    episode = make_episode([(4, 5), (2, 5, MEDIC)], [(6, 5)])
    assert episode.list_legal_targets(1) == []
    episode.step("NO_OP", "NO_OP", "TARGET_ENEMY1")
    assert episode.list_legal_targets(1) == ["TARGET_ALLY1"]
    assert episode.step("NO_OP", "TARGET_ALLY1").get_values("hp") == [28, 30, 30]
    assert "healed" in episode.get_labels("team0_unit_1")
    assert "was_healed" in episode.get_labels("team0_unit_0")
    assert episode.get_components(1)["healing_done"] == 0.08
    assert episode.get_components(2)["team_damage_dealt"] == pytest.approx(-8 / 60)
    assert episode.step("NO_OP", "TARGET_ALLY1").get_values("hp") == [28, 30, 30]  # Cooldown.
    assert episode.step("NO_OP", "TARGET_ALLY1").get_values("hp") == [30, 30, 30]


def test_healing_precedes_the_attacks_of_a_tick(make_episode):
    episode = make_episode([(6, 5, {"damage": 16})], [(4, 5), (2, 5, MEDIC)])
    episode.step("TARGET_ENEMY1", count=2).step("TARGET_ENEMY1", "NO_OP", "TARGET_ALLY1")
    assert episode.get_values("hp") == [30, 6, 30]


def test_zone_scores_only_while_uncontested_and_wins(make_episode):
    episode = make_episode([(8, 5)], [(13, 5)], zone=ZONE).step()
    assert {"in_zone", "holds_zone"} <= episode.get_labels("team0_unit_0")
    assert episode.batch.rewards[0].tolist() == pytest.approx([1 / 3, -1 / 3])
    assert episode.get_features(1, "ego").items() >= {
        *{"zone_x": -0.15, "in_zone": 0, "team_score": 0, "enemy_score": 0.3333}.items()
    }
    episode.step("NO_OP", "MOVE_LEFT").step(count=5)
    assert episode.record[["score_0", "score_1"]].tolist() == (1, 0)
    episode.step("MOVE_LEFT", count=3)
    view = BattleView(episode.game)
    assert (view.terminal_reason, view.winner_team_id, view.error) == ("objective_control", 1, None)
    assert episode.batch.terminated[0]
    names = np.array(episode.game.outcome_names)
    assert [names[row].tolist() for row in episode.game.outcomes[0]] == [["loss"], ["win"]]


def test_obstacle_blocks_shots_but_not_sight(make_episode):
    episode = make_episode([(8, 5), (8, 2)], [(12, 5), (12, 2)], obstacles=[WALL])
    assert episode.list_legal_targets(0) == []
    assert episode.list_legal_targets(1) == ["TARGET_ENEMY1"]
    assert episode.get_labels("team0_unit_0") == {
        "alive",
        "present",
        "near_ally",
        "sees_enemy",
        "at_edge",
    }
    assert episode.get_features(0, "ego")["clearance_right"] == 0.05


def test_target_that_moves_behind_an_obstacle_is_missed(make_episode):
    episode = make_episode([(8, 2.5)], [(12, 2.5)], obstacles=[WALL])
    assert episode.step("TARGET_ENEMY1", "MOVE_DOWN").get_values("hp") == [30, 30]


@pytest.mark.parametrize(
    ("stats", "action", "expected"),
    [
        ({}, "MOVE_RIGHT", (8.5, 5)),
        ({"radius": 0.75}, "MOVE_RIGHT", (7.5, 5)),
        ({"speed": 6}, "MOVE_RIGHT", (6.5, 5)),  # No tunnelling.
        ({"speed": 2**0.5, "radius": 2}, "MOVE_DOWN_RIGHT", (6.5, 8)),  # Sliding.
    ],
)
def test_obstacle_blocks_movement(make_episode, stats, action, expected):
    episode = make_episode([(6.5, 5, stats)], [(19, 9)], obstacles=[WALL]).step(action, count=3)
    assert episode.units[0][["x", "y"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("radius", "expected"), [(1, [4.5, 6.5]), (0, [5, 6])])
def test_overlapping_units_are_pushed_apart_equally(make_episode, radius, expected):
    episode = make_episode([(4, 5, {"radius": radius})], [(6, 5, {"radius": 1})])
    assert episode.step("MOVE_RIGHT").get_values("x") == expected


def test_dead_unit_does_not_collide(make_episode):
    episode = make_episode([(3, 5, {"radius": 1})], [(5, 5, {"radius": 1, "max_hp": 1}), (19, 9)])
    assert episode.step("TARGET_ENEMY1").step("MOVE_RIGHT").get_values("x") == [4, 5, 19]


def test_observation_has_the_documented_values(make_episode):
    episode = make_episode([(5, 2)], [(8, 6, {"max_hp": 50, "speed": 2, "healing": 5})])
    episode.step("NO_OP", "TARGET_ENEMY1")
    assert list(episode.get_features(0, "ego").values()) == [
        *(1, 0.2, 0, 0.25, 0.2, 0.2, 0),
        *(0.6667, 1, -0.5, -0.6, 0.25, 0.75, 0.1, 0.4, 0, 0, 0, 0, 0),
    ]
    assert episode.get_features(0, "enemy1") == {
        **{"present": 1, "hp": 0.5, "cooldown": 1, "range": 0.25, "speed": 0.4, "damage": 0.2},
        **{"healing": 0.1, "x": 0.15, "y": 0.2, "distance": 0.25},
        **{"targetable": 1, "targets_ego": 1},
    }


def test_slots_hold_the_nearest_units(make_episode):
    slot_counts = {"ally_slots": 0, "enemy_slots": 1}
    episode = make_episode([(2, 5), (3, 5)], [(6, 5), (4, 5)], env_config=slot_counts)
    assert episode.batch.observations.shape == (1, 4, 32)
    assert episode.step("TARGET_ENEMY1").get_values("hp") == [30, 30, 30, 20]


def test_unseen_units_affect_neither_observation_nor_mask(make_episode):
    ego, seen = (2, 5, {"sight_range": 6, "healing": 1}), (8, 5)
    first = make_episode([ego, (9, 5)], [(8.1, 5, {"range": 9}), seen]).batch
    second = make_episode([ego, (19, 1, MEDIC)], [seen, (15, 9, {"max_hp": 5})]).batch
    assert first.observations[0, 0].tolist() == second.observations[0, 0].tolist()
    assert first.masks[0, 0].tolist() == second.masks[0, 0].tolist()
    assert first.observations[0, 0, 20::12].tolist() == [0, 1, 0]


def test_dead_unit_with_limited_sight_sees_nothing(make_episode):
    episode = make_episode([(4, 5)], [(2, 5, {"sight_range": 6, "max_hp": 1}), (0, 5)])
    episode.step("TARGET_ENEMY1")
    assert not episode.batch.observations[0, 1, 20:].any()
    assert episode.batch.masks[0, 1].nonzero()[0].tolist() == [0]


def test_random_teams_follow_their_distribution():
    batch = combatrl.make_batch(BATTLE, 3000, 0, env_file="battle_random.yaml")
    batch.reset()
    first, second = np.split(batch.game.units, 2, axis=1)
    size_rates = np.bincount(first["present"].sum(1)) / 3000
    assert size_rates == pytest.approx([0, 0, 0, 1 / 3, 1 / 3, 1 / 3], abs=0.03)
    assert (first["type_index"][:, 0] == 1).all()
    type_rates = np.bincount(first["type_index"][:, 1]) / 3000
    assert type_rates == pytest.approx([0.5, 0.3, 0.2], abs=0.03)
    assert first[["present", "type_index"]].tolist() == second[["present", "type_index"]].tolist()
    bounds = [f(team["x"]) for team in (first, second) for f in (np.min, np.max)]
    assert bounds == pytest.approx([7, 13, 27, 33], abs=0.01)
    assert abs(np.corrcoef(first["y"][:, 0], second["y"][:, 0])[0, 1]) < 0.06

    is_absent = ~first["present"]
    while batch.running.all() and not batch.ended.any():
        assert not batch.observations[is_absent].any()
        assert not batch.masks[is_absent][:, 1:].any()
        assert not batch.step(np.zeros_like(batch.actions)).rewards[is_absent].any()


def test_equal_distances_rank_by_index_even_if_their_squares_differ(make_episode):
    first, second = (5, 2**-24), (5, 0)
    assert first[0] ** 2 + first[1] ** 2 > 25
    assert np.sqrt(first[0] ** 2 + first[1] ** 2) == 5
    episode = make_episode([(0, 0, {"range": 7})], [first, second])
    assert episode.step("TARGET_ENEMY1").get_values("hp") == [30, 20, 30]


def test_each_of_64_obstacles_blocks_only_the_shots_that_cross_it(make_episode):
    obstacles = [
        {"x": 5 + index % 8, "y": 0.1 + 0.15 * index, "width": 0.1, "height": 0.05}
        for index in range(64)
    ]
    heights = 0.125 + 0.075 * np.arange(128)  # Alternately through an obstacle and between two.
    for start in range(4):
        team0, team1 = ([(x, y, {"range": 10}) for y in heights[start::4]] for x in (4, 14))
        episode = make_episode(team0, team1, obstacles=obstacles)
        is_between = start % 2 == 1
        for column in range(len(team0)):
            assert episode.list_legal_targets(column) == ["TARGET_ENEMY1"] * is_between
            distance = 16 if is_between else 1 + (start + 4 * column) // 2 % 8
            assert episode.get_features(column, "ego")["clearance_right"] == distance / 20


def test_crowded_episodes_match_their_recorded_digest():
    """Three or more pushes on a unit make its position depend on the order of their sum."""
    scenario = {"team0": {"spawn_areas": [{"x": 0, "y": 5}, {"x": 0, "y": 5.3}]}}
    batch = combatrl.make_batch(
        "combatrl/Battle-v0", 4, env_file="battle_10v10.yaml", scenario=scenario
    )
    batch.reset(seed=0)
    digest = hashlib.sha256()
    for step in range(120):
        result = batch.step(np.arange(step, step + 40).reshape(4, 10) * 11 % 28)
        for array in (*result[:5], batch.game.components, batch.game.units["x"]):
            digest.update(array.tobytes())
    assert digest.hexdigest()[:16] == "1788c9b5a1004dab"
