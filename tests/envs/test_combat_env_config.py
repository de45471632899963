import shutil
from pathlib import Path

import pytest
import yaml

from combatrl import InputError
from combatrl.envs import CombatEnvConfig
from combatrl.validation.errors import SettingWarning
from combatrl.validation.paths import SHIPPED_DIRECTORY

DEFAULT = yaml.safe_load((SHIPPED_DIRECTORY / CombatEnvConfig.default_file).read_text())
SCENARIO = (SHIPPED_DIRECTORY / "configs/env/mvp_2v2_elimination.yaml").read_text()
CONTROLLED, ALLY, ENEMY_RANGED, ENEMY_TANK = (
    "team0_ranged_dps_0",
    "team0_tank_0",
    "team1_ranged_dps_0",
    "team1_tank_0",
)


def load_config(**overrides):
    Path("my.yaml").write_text(yaml.dump(DEFAULT | overrides))
    return CombatEnvConfig.load("my.yaml")


def list_candidate_names(config):
    players_by_agent = config.build_assignment().candidates
    return [
        [player.name for player in players_by_agent[agent_id]]
        for agent_id in (ALLY, ENEMY_RANGED, ENEMY_TANK)
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"reward_confg": {}}, "unknown key 'reward_confg'. Did you mean 'reward_config'?"),
        (
            {"reward_config": {"win_bonsu": 1}},
            "reward_config: unknown reward component 'win_bonsu'. Did you mean 'win_bonus'?",
        ),
        (
            {"reward_config": {"win_bonus": float("nan")}},
            "reward_config.win_bonus: should be a finite",
        ),
        ({"reward_config": {"win_bonus": True}}, "reward_config.win_bonus: should be a number"),
        ({"reward_config": {"win_bonus": 1, "WIN_BONUS": 2}}, "given twice"),
        (
            {"opponent_policy_ids": ["kiter", ["random", "agressive"]]},
            "opponent_policy_ids[1]: unknown policy 'agressive'. Did you mean 'aggressive'?",
        ),
        ({"opponent_policy_ids": [[]]}, "opponent_policy_ids[0]:"),
        ({"teammate_policy_id": "balanced"}, "write 'profiled:balanced'"),
        ({"teammate_policy_id": "profiled:kiter:balancd"}, "Did you mean 'balanced'?"),
        ({"teammate_profile_id": "protectiv"}, "teammate_profile_id: unknown profile 'protectiv'"),
        ({"controlled_agent_id": "team0_ranged_0"}, f"Did you mean '{CONTROLLED}'?"),
        ({"profile_by_agent_id": {"team1_tank": "kiter"}}, f"Did you mean '{ENEMY_TANK}'?"),
        (
            {"scripted_policy_by_agent_id": {ALLY: "kiter", ENEMY_TANK: "kiter"}},
            f"Missing: {ENEMY_RANGED}.",
        ),
        (
            {
                "scripted_policy_by_agent_id": dict.fromkeys(
                    [CONTROLLED, ALLY, ENEMY_RANGED, ENEMY_TANK], "kiter"
                )
            },
            "controlled agent",
        ),
        ({"spawn_randomization": {"max_offset": 1}}, "spawn_randomization: unknown key"),
        (
            {"spawn_randomization": {"injury_probability": 0.5}},
            "injury_probability: has no effect without scatter_probability",
        ),
        ({"spawn_randomization": {"scatter_probability": 50}}, "less than or equal to 1"),
        ({"decision_interval_ticks": 0}, "decision_interval_ticks: should be greater than 0"),
        ({"decision_interval_ticks": 2.5}, "decision_interval_ticks: should be a valid integer"),
        ({"observation_schema_version": "2.0"}, "version '2.0' is not supported"),
        ({"capture_replays": True, "replay_sample_rate": 0}, "captures nothing"),
        (
            {"simulation_config_path": "mvp_2v2_eliminaton.yaml"},
            "Did you mean 'mvp_2v2_elimination.yaml'?",
        ),
    ],
)
def test_invalid_env_file_error_names_file_and_key(overrides, message):
    with pytest.raises(InputError, match=r"^my\.yaml: ") as error:
        load_config(**overrides)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "role: tank",
            "role: tnak",
            "teams[0].agents[0].role: unknown role 'tnak'. Did you mean 'tank'?",
        ),
        ("[15, 25]", "[115, 25]", "teams[0].agents[0].spawn_position: [115, 25] is outside"),
        ("team1_tank_0", "team0_tank_0", "'team0_tank_0' is used 2 times"),
        ("        team_id: 1", "        team_id: 0", "teams[1].agents[0].team_id: should be 1"),
        ("obstacles: []", "obstacles: [{obstacle_id: a}]", "obstacles: are not supported"),
        ("condition: elimination", "condition: objective_control", "not supported"),
        ("max_ticks: 1200\n", "", "max_ticks: is required"),
        ("max_ticks: 1200", "max_ticks: 1e30", "max_ticks:"),
    ],
)
def test_invalid_scenario_error_names_file_and_key(old, new, message):
    Path("arena.yaml").write_text(SCENARIO.replace(old, new))
    with pytest.raises(InputError, match=r"arena\.yaml: ") as error:
        load_config(simulation_config_path="arena.yaml")
    assert message in str(error.value)


def test_invalid_override_error_omits_the_file():
    with pytest.raises(InputError, match=r"^decision_interval_ticks"):
        CombatEnvConfig.load(None, {"decision_interval_ticks": 0})


def test_scenario_passed_as_env_file_raises():
    with pytest.raises(InputError, match="this is a scenario"):
        CombatEnvConfig.load("configs/env/mvp_2v2_elimination.yaml")


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"opponent_policy_ids": [], "teammate_policy_id": None}, [["random"]] * 3),
        (
            {"opponent_policy_ids": [" KITER "], "opponent_profile_ids": []},
            [["protector"], ["kiter"], ["kiter"]],
        ),
        (
            {"opponent_policy_ids": [["kiter", "profiled:balanced"], "random"]},
            [["protector"], ["kiter", "profiled:aggressive:balanced"], ["random"]],
        ),
        (
            {
                "opponent_policy_ids": ["profiled:kiter:balanced", "random"],
                "opponent_profile_ids": ["defensive"],
                "teammate_profile_id": "kiter",
                "profile_by_agent_id": {ALLY: ["protective", "balanced"]},
            },
            [
                ["profiled:protector:protective", "profiled:protector:balanced"],
                ["profiled:kiter:balanced"],
                ["profiled:random:defensive"],
            ],
        ),
    ],
)
def test_policy_keys_resolve_to_candidates(overrides, expected):
    assert list_candidate_names(load_config(**overrides)) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {"controlled_profile_id": "kiter"},
        {"rerank_controlled_action_with_profile": True},
        {"profile_by_agent_id": {CONTROLLED: "kiter"}},
        {"opponent_policy_ids": ["kiter"] * 3},
        {"replay_dir": "somewhere"},
    ],
)
def test_setting_without_effect_warns(overrides):
    with pytest.warns(SettingWarning, match=next(iter(overrides))):
        load_config(**overrides)


def test_files_relative_to_env_file_are_embedded_in_the_config():
    Path("mine/env").mkdir(parents=True)
    Path("mine/profiles").mkdir()
    profile = (
        (SHIPPED_DIRECTORY / "configs/profiles/kiter.yaml")
        .read_text()
        .replace("id: kiter", "id: shy")
    )
    Path("mine/profiles/shy.yaml").write_text(profile)
    Path("mine/env/mvp_2v2_elimination.yaml").write_text(SCENARIO.replace("1200", "77"))
    Path("mine/env/my.yaml").write_text(yaml.dump(DEFAULT | {"teammate_profile_id": "shy"}))
    stored = CombatEnvConfig.load("mine/env/my.yaml").to_dict()
    shutil.rmtree("mine")
    config = CombatEnvConfig.load(stored)
    assert config.scenario.max_ticks == 77
    assert list_candidate_names(config)[0] == ["profiled:protector:shy"]
    assert config.to_dict() == stored


def test_overrides_merge_into_reward_config():
    config = CombatEnvConfig.load(
        "gym_2v2_shaping_half.yaml", {"reward_config": {"edge_penalty": 0}}
    )
    assert config.reward_config == {
        "approach_reward": 0.005,
        "attack_range_bonus": 0.0025,
        "attack_landed_bonus": 0.025,
        "edge_penalty": 0,
    }


def test_overrides_apply_to_a_stored_config():
    stored = CombatEnvConfig.load("gym_2v2_mixed.yaml").to_dict()
    assert CombatEnvConfig.load(stored, {"scenario": {"max_ticks": 9}}).scenario.max_ticks == 9
    other = CombatEnvConfig.load(stored, {"env_file": "gym_2v2_controlled_tank.yaml"})
    assert (other.controlled_agent_id, other.spawn_randomization) == (ALLY, None)


def test_profile_named_after_loading_resolves_relative_to_env_file():
    Path("e/profiles").mkdir(parents=True)
    kiter = (SHIPPED_DIRECTORY / "configs/profiles/kiter.yaml").read_text()
    Path("e/profiles/kiter.yaml").write_text(kiter.replace("greed: 0.35", "greed: 1"))
    Path("e/env.yaml").write_text(yaml.dump(DEFAULT))
    assert (
        CombatEnvConfig.load("e/env.yaml")
        .create_scripted_player("profiled:kiter")
        .script.profile.greed
        == 1
    )
