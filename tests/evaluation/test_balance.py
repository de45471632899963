"""Tests of `combatrl balance` on Battle."""

import json
from pathlib import Path

import pandas as pd
import pytest

import combatrl
from combatrl.envs import BattleConfig
from combatrl.evaluation.stats import nash
from combatrl.policies.files import save_policy
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.policy import Policy

SOLDIER = {"max_hp": 60, "speed": 4, "range": 7, "damage": 10, "cooldown_ticks": 5}
CLONES = {"unit_types": dict.fromkeys(("red", "green", "blue"), SOLDIER)}
ALL_CLONE_TEAMS = {"size": 2, "unit_types": ["red", "green", "blue"]}
DUEL = {"teams": {"a": ["red"], "b": ["blue"]}, "scenario": CLONES, "episodes": 40}


@pytest.fixture(autouse=True)
def _reduce_resamples(monkeypatch):
    monkeypatch.setattr(nash, "_RESAMPLE_COUNT", 20)


@pytest.mark.parametrize("name", ["red", "blue"])
def test_a_deliberately_overpowered_unit_is_found(name):
    study = {"all_teams": ALL_CLONE_TEAMS, "scenario": CLONES, "episodes": 60}
    result = combatrl.run_balance_study(study, overrides={f"scenario.unit_types.{name}.damage": 20})
    assert result["verdict"].startswith(f"Among these 6 teams, {name} is overpowered;")
    assert result.to_dataframe().loc[0, ["team", "pick_rate"]].tolist() == [f"2 {name}", 1]


def test_teams_of_identical_units_are_even():
    study = {"all_teams": ALL_CLONE_TEAMS, "scenario": CLONES, "episodes": 60}
    result = combatrl.run_balance_study(study)
    assert result["verdict"].startswith("The 6 teams are even: no pair differs significantly")
    assert result["notes"] == []


@pytest.mark.parametrize("team_count", [1, 2, 3])
def test_too_few_episodes_do_not_make_teams_even(team_count):
    teams = {
        name: [name, "knight", "archer"] for name in ("knight", "archer", "medic")[:team_count]
    }
    assert "more episodes" in combatrl.run_balance_study({"teams": teams}, episodes=3)["verdict"]


def test_a_mirror_match_is_even_unless_the_map_favours_a_side():
    study = {"teams": {"mixed": ["knight", "archer", "medic"]}, "episodes": 100}
    assert combatrl.run_balance_study(study)["verdict"].startswith("The mirror match is even")
    zone = {"x": 10, "y": 15, "radius": 5, "ticks_to_win": 10}
    result = combatrl.run_balance_study(study, overrides={"scenario.zone": zone})
    assert result["verdict"].startswith("The mirror match is not even: team 0 scores 100.0%")
    sweep = {"key": "zone.x", "values": [30, 10]}
    result = combatrl.run_balance_study(study | {"scenario": {"zone": zone}, "sweep": sweep})
    assert result["verdict"].endswith("falls below 50% at zone.x = 20 (between 10 and 30).")


def test_a_sweep_crosses_where_the_units_are_equal_and_its_report_has_every_episode(run):
    sweep = {"key": "unit_types.red.damage", "values": [5, 10, 20]}
    Path("study.yaml").write_text(json.dumps(DUEL | {"sweep": sweep}))
    content = run("balance", "study.yaml", "--json", "--report", "r", "--out", "./r").json
    (curve,) = content["results"][0]["curves"]
    assert curve["crossings"] == [{"value": 10, "interval": [5, 20], "rises": True}]
    assert content == json.loads(Path("r/balance_result.json").read_text())
    rows = pd.read_csv("r/per_match_metrics.csv")
    assert len(rows) == content["episodes"] == 3 * 3 * 40
    assert rows.query("team0 == 'a' and team1 == 'b' and value == 20").win.all()
    lengths = rows.query("team0 != team1").groupby("value").length.mean()
    assert [point["mean_length"] for point in curve["points"]] == pytest.approx(lengths.tolist())
    repeated = combatrl.run_balance_study("r/settings/balance.yaml")
    assert repeated["results"] == content["results"]


def test_a_pair_has_the_results_of_evaluate():
    teams = {"knights": ["knight"] * 2, "archers": ["archer"] * 3}
    result = combatrl.run_balance_study({"teams": teams}, episodes=50, seed=7, output_directory="o")
    assert json.loads(Path("o/balance_result.json").read_text()) == result.to_dict()
    knights = next(team for team in result["results"][0]["teams"] if team["name"] == "knights")
    scenario = {"team0": {"units": teams["knights"]}, "team1": {"units": teams["archers"]}}
    rates = combatrl.evaluate_policies(
        "focus_fire", env="combatrl/Battle-v0", config={"scenario": scenario}, episodes=50, seed=7
    )
    expected = (1 + rates["win_rate"] - rates["loss_rate"]) / 2
    assert 0 < expected < 1
    assert knights["against"]["archers"]["score_by_side"]["team0"] == pytest.approx(expected)


def test_stalemates_are_flagged():
    result = combatrl.run_balance_study({"teams": {"a": ["medic"]}}, episodes=2)
    assert result["verdict"].startswith("No team won an episode")
    (note,) = result["notes"]
    assert note.startswith("100.0% of episodes had no winner")


def test_fixed_spawns_are_flagged():
    scenario = {"team0": {"spawn_areas": [{"x": 5, "y": 5}]}}
    study = {"teams": {"a": ["knight"], "b": ["medic"]}, "scenario": scenario}
    (note,) = combatrl.run_balance_study(study, episodes=5)["notes"]
    assert note.startswith("Every seed gave the same outcome")


def test_a_flat_network_beside_the_file_plays_teams_of_different_sizes(stored_run):
    config, stored = BattleConfig.load("battle_3v3.yaml"), combatrl.load_policy(stored_run).metadata
    names = {"feature_names": [*config.feature_names], "action_names": [*config.action_names]}
    env = {"env": config.env_id, "env_config": config.to_dict(), "seats": []}
    network = ActorNetwork(*map(len, names.values()), stored.architecture, None)
    Path("files").mkdir()
    metadata = stored.model_copy(update=names | env | {"samples_by_default": True})
    save_policy(Policy(network, metadata), Path("files/trained"))
    study = {
        "env_config": "battle_3v3.yaml",
        "teams": {"one": ["archer"], "two": ["archer"] * 2},
        "policies": ["trained", "sampled:trained", "focus_fire"],
    }
    Path("files/study.yaml").write_text(json.dumps(study))
    trained, sampled, bot = combatrl.run_balance_study("files/study.yaml", episodes=20)["results"]
    assert trained["teams"] == sampled["teams"]
    assert trained["policy"] == "files/trained"
    assert bot["verdict"].startswith("two beats one")
    assert trained["teams"][0]["mean_length"] != bot["teams"][0]["mean_length"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"teems": {}}, "Did you mean 'teams'?"),
        ({"teams": {}}, "exactly one of `teams` and `all_teams`"),
        ({"teams": {"a": ["knigt"]}}, "teams.a: unknown unit type 'knigt'. Did you mean 'knight'?"),
        ({"teams": dict.fromkeys(map(str, range(200)), ("knight",))}, "at most 128 items."),
        ({"teams": {}, "all_teams": {"size": 100}}, "and the limit is 128"),
        ({"episodes": 10**7, "policies": ["bots"]}, "limited to 50,000,000 episodes"),
        ({"policies": ["focus_fir"]}, "Did you mean 'focus_fire'?"),
        ({"env_config": "teams_2v2.yaml"}, "requires combatrl/Battle-v0"),
        ({"env_config": {"seats": {"*": "random"}}}, "`policies` control all agents"),
        ({"sweep": {"key": "unit_types.red.damag", "values": [1, 2]}}, "Did you mean 'damage'?"),
        ({"sweep": {"key": "unit_types.red", "values": [1, 2]}}, "is not a number"),
        ({"sweep": {"key": "unit_types.medic.speed", "values": [1, 2]}}, "has no effect"),
        ({"sweep": {"key": "zone.x", "values": [1, 2]}}, "zone is None"),
        ({"sweep": {"key": "obstacles.0.x", "values": [1, 2]}}, "unknown index '0'"),
        ({"sweep": {"key": "unit_types.red.speed", "values": [0, 2]}}, "sweep.values: 0: "),
        ({"sweep": {"key": "max_ticks", "values": [2, 2]}}, "2 is listed twice"),
    ],
)
def test_bad_input_names_its_cause(run, keys, message):
    Path("study.yaml").write_text(json.dumps(DUEL | keys))
    output = run("balance", "study.yaml")
    assert output.code == 2
    assert message in output.err
