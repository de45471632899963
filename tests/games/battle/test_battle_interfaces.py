import json
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import combatrl
from combatrl.envs.registry import BATTLE, COMBAT, COMBAT_TEAMS, load_env_config
from combatrl.evaluation.metrics import choose_default_metric, list_metric_names
from combatrl.games.entity_layout import EntityGroup
from combatrl.replays.loading import open_replay
from combatrl.validation.errors import InputError

ALL_LEARNERS = {"*": "learner"}
NO_COLLISIONS = {"unit_types": {name: {"radius": 0} for name in ("knight", "archer", "medic")}}


def test_entity_layout_indexes_the_named_features_and_actions():
    config = load_env_config(BATTLE, {"env_file": "battle_3v3.yaml", "objective": "WinAndProtect"})
    layout = config.entity_layout
    assert layout.groups == (EntityGroup("ally", 20, 2, 12, 9), EntityGroup("enemy", 44, 3, 12, 11))
    assert layout.ego_columns == (*range(20), *range(80, len(config.feature_names)))
    assert (config.feature_names[56], config.action_names[12]) == (
        "enemy2_present",
        "TARGET_ENEMY2",
    )
    combat_layout = load_env_config(COMBAT).entity_layout
    assert combat_layout.groups == (EntityGroup("ally", 10, 1, 9), EntityGroup("enemy", 19, 2, 9))


@pytest.mark.parametrize(
    ("env_id", "env_config"),
    [
        (COMBAT_TEAMS, {"env_file": "teams_2v2.yaml"}),
        (COMBAT_TEAMS, {"env_file": "teams_3v3.yaml"}),
        # Head-on collisions would amplify the rounding of the reflected positions.
        (BATTLE, {"env_file": "battle_outpost.yaml", "scenario": NO_COLLISIONS}),
    ],
)
def test_side_mirror_maps_each_team_to_the_other_in_a_symmetric_episode(env_id, env_config):
    config = load_env_config(env_id, env_config | {"seats": ALL_LEARNERS})
    mirror, batch = config.side_mirror, config.create_arena(1, 0, autoreset=False)
    batch.reset()
    first, second = np.split(batch.game.units[0], 2)
    second["x"], second["y"] = config.scenario.arena_width - first["x"], first["y"]
    rng, action_indices = np.random.default_rng(0), np.array(mirror.action_indices)
    actions = np.zeros(len(first), int)
    while batch.running[0]:
        batch.step([[*actions, *action_indices[actions]]])
        (observations, expected), (masks, expected_masks) = (
            np.split(values[0], 2) for values in (batch.observations, batch.masks)
        )
        actual = observations[:, mirror.feature_indices] * mirror.feature_signs
        np.testing.assert_allclose(actual + mirror.feature_offsets, expected, atol=1e-6)
        assert np.array_equal(masks[:, action_indices], expected_masks)
        preferences = np.isin(np.arange(masks.shape[1]), [4, 6, 8]) * 0.3
        actions = ((rng.random(masks.shape) + preferences) * masks).argmax(1)
    assert (batch.game.units["last_attacker"] >= 0).any()


def test_overrides_change_stats_and_compositions():
    overrides = {"unit_types": {"knight": {"damage": 99}}, "team1": {"units": ["Knight"]}}
    config = load_env_config(BATTLE, {"env_file": "battle_3v3.yaml", "scenario": overrides})
    assert config.load(config.to_dict()).to_dict() == config.to_dict()
    units = (batch := config.create_arena(1)).game.units[0]
    batch.reset()
    assert units[["team", "damage"]].tolist() == [(0, 99), (0, 18), (0, 18), (1, 99)]


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ({"team1": {"units": ["knigt"]}}, "team1.units: unknown unit type 'knigt'. Did you mean"),
        ({"unit_types": {"knight": {"damge": 1}}}, "Did you mean 'damage'"),
        ({"unit_types": {"archer": {"sight_range": 2}}}, "at least range=7; got 2"),
        ({"team0": {"units": []}}, "must total 1 to 128 units; got 0 to 0"),
        ({"team0": {"spawn_areas": [{"x": 41, "y": 0}]}}, "outside the 40 x 30 arena"),
        ({"zone": {"x": 5, "y": 31, "radius": 1, "ticks_to_win": 1}}, "zone: [5, 31] is outside"),
        (
            {"obstacles": [{"x": 30, "y": 9, "width": 1, "height": 1}]},
            "team1.spawn_areas[0]: [27, 8] must be farther from obstacles[0]",
        ),
        (
            {"team1": {"random_units": {"min_count": 2, "max_count": 1, "weights": {"medic": 1}}}},
            "min_count=2 exceeds max_count=1",
        ),
    ],
)
def test_invalid_scenario_is_refused(scenario, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_env_config(BATTLE, {"scenario": scenario})


def test_policies_are_ranked_by_wins_and_not_by_survivors():
    names = list_metric_names(combatrl.make_batch(BATTLE, 1).outcome_names)
    assert choose_default_metric(names) == "win_rate"


def test_gymnasium_env_controls_one_unit():
    check_env(env := gymnasium.make(BATTLE, env_file="battle_outpost.yaml").unwrapped)
    assert np.array_equal(env.reset(seed=np.int64(3))[0], env.reset(seed=3)[0])
    with pytest.raises(InputError, match="requires 1 learner; got 10"):
        gymnasium.make(BATTLE, seats=ALL_LEARNERS)


def test_replay_renders_the_recorded_episode():
    env_config = {"env_file": "battle_outpost.yaml", "seats": {"*": "focus_fire"}}
    batch = combatrl.make_batch(BATTLE, 1, 0, autoreset=False, capture_replays=True, **env_config)
    batch.reset()
    images = [batch.game.draw(0)]
    while batch.running[0]:
        batch.advance()
        images.append(batch.game.draw(0))
    animation = open_replay(*Path("replays").iterdir())
    # The last caption differs.
    assert np.array_equal(list(animation.render_frames(range(len(images) - 1))), images[:-1])
    assert len(animation.players) == batch.game.units["present"].sum()
    assert any(" heals " in event.description for event in animation.events)
    scoreboards = [
        json.loads(line)["scoreboard"]
        for line in next(Path("replays").glob("*/frames.jsonl")).read_text().splitlines()
    ]
    scoring_teams = {
        team for team in (0, 1) if any(board[f"team{team}_zone_score"] for board in scoreboards)
    }
    captures = {event.text for event in animation.events if "zone" in event.text}
    assert captures == {f"team {team} captures the zone" for team in scoring_teams} != set()
    assert len(animation.build_scene()["obstacles"]) == 4


def test_metrics_count_healing_shared_targets_and_the_zone(make_episode):
    team0 = [(4, 5), (4, 6), (2, 5, {"damage": 0, "healing": 8})]
    zone = {"x": 2, "y": 5, "radius": 1, "ticks_to_win": 9}
    episode = make_episode(team0, [(7, 5)], zone=zone)
    recorder = episode.game.metrics_recorder_class(episode.game, 3)
    for actions in [
        ("TARGET_ENEMY1", "TARGET_ENEMY1", "NO_OP", "TARGET_ENEMY1"),
        ("TARGET_ENEMY1", "MOVE_LEFT", "TARGET_ALLY1"),
    ]:
        episode.step(*actions)
        recorder.add_step(np.ones(1, bool))
    metrics = {name: values[0] for name, values in recorder.compute_metrics().items()}
    for name, expected in {
        "healing_done": [0, 0, 8],
        "damage_dealt": [10, 10, 0],
        "zone_occupancy_rate": [0, 0, 1],
        "shared_target_rate": [0.5, 1, np.nan],
        "retreat_action_rate": [0, 0.5, 0],
        "action_rate_heal": [0, 0, 0.5],
    }.items():
        np.testing.assert_equal(metrics[name], expected, name)
