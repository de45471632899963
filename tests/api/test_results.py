"""The functions that do not train, compared with their commands."""

import copy
import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import combatrl
from combatrl import InputError

HUNT = {"objective": "G {p}_stag", "max_moves": 3}
HUNT_FLAGS = ["--env", "combatrl/StagHunt-v0", "--config", json.dumps(HUNT)]
HUNT_KEYWORDS = {"env": "combatrl/StagHunt-v0", "config": HUNT}
MARKUP = "<img src=x>"


def assert_equals_command(result, completed):
    for actual in (result, copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        assert actual.to_dict() == dict(actual) == completed.json
        assert completed.err.endswith(f"{actual!r}\n")


def test_evaluate_policies_equals_the_command(run, stored_run):
    result = combatrl.evaluate_policies(
        combatrl.load_run(stored_run),
        episodes=np.int64(6),
        seed=7,
        sample=True,
        overrides={"reward_config.win_bonus": np.float32(3)},
    )
    flags = ["--episodes", 6, "--seed", 7, "--sample", "--set", "reward_config.win_bonus=3"]
    assert_equals_command(result, run("evaluate", stored_run, *flags, "--json"))
    assert result["reward_components"]["win_bonus"] == pytest.approx(3 * result["win_rate"])
    assert result.to_dataframe().set_index("metric")["value"]["win_rate"] == result["win_rate"]


def test_runs_that_differ_only_in_seed_are_one_method(run, run_like):
    runs = [combatrl.load_run(run_like(f"run_{seed}", seed)) for seed in (1, 2)]
    result = combatrl.evaluate_policies(runs, episodes=4)
    assert_equals_command(result, run("evaluate", *runs, "--episodes", 4, "--json"))
    assert result["methods"][0]["entrants"] == ["run_1", "run_2"]


def test_run_tournament_equals_the_command(run):
    result = combatrl.run_tournament(["kiter", "aggressive"], episodes=2, seed=5)
    flags = ["--episodes", 2, "--seed", 5, "--json"]
    assert_equals_command(result, run("tournament", "kiter", "aggressive", *flags))
    assert set(result.to_dataframe()["name"]) == {"kiter", "aggressive"}


def test_verify_policy_equals_the_command(run):
    result = combatrl.verify_policy("random", thresholds=0.1, episodes=20, **HUNT_KEYWORDS)
    flags = ["--threshold", 0.1, "--episodes", 20, "--json"]
    assert_equals_command(result, run("verify", "random", *HUNT_FLAGS, *flags))
    assert list(result.to_dataframe()["satisfaction"]) == pytest.approx([1 / 8] * 2)


def test_play_episode_equals_the_command(run):
    result = combatrl.play_episode("stag", seed=42, **HUNT_KEYWORDS)
    flags = ["--policy", "stag", "--seed", 42, "--json"]
    assert_equals_command(result, run("play", *HUNT_FLAGS, *flags))
    assert result["satisfied"] == {"player_0": True, "player_1": True}


def test_render_replay_equals_the_command(run):
    played = combatrl.play_episode(save_replay=True, output_directory="saved", **HUNT_KEYWORDS)
    assert Path(played["replay"]).parent == Path("saved")
    completed = run("replay", played["replay"], "--speed", 3, "--json")
    expected = Path(completed.json["file"]).rename("expected.html")
    result = combatrl.render_replay(played["replay"], speed=3)
    assert_equals_command(result, completed)
    assert Path(result["file"]).read_text() == expected.read_text()


def test_check_env_equals_the_command(run):
    result = combatrl.check_env(episodes=2, seed=4, **HUNT_KEYWORDS)
    assert_equals_command(result, run("check", *HUNT_FLAGS, "--episodes", 2, "--seed", 4, "--json"))
    assert [episode["seed"] for episode in result["episodes"]] == [4, 5]


@pytest.mark.parametrize("bounds", [(-1.0, 0.1), (-0.1, 1.0)])
def test_check_env_finds_an_observation_outside_its_space(monkeypatch, bounds):
    monkeypatch.setattr("combatrl.api.check._check_api", lambda _: None)
    monkeypatch.setattr("combatrl.games.combat.game.CombatGame.observation_bounds", bounds)
    with pytest.raises(combatrl.RunError, match="seed 3: an observation is outside its space"):
        combatrl.check_env(seed=3)


def test_list_names_equals_the_command(run):
    result = combatrl.list_names("rewards", **HUNT_KEYWORDS)
    assert_equals_command(result, run("list", "rewards", *HUNT_FLAGS, "--json"))
    assert list(result) == ["rewards"]


def test_export_policies_equals_the_command(run, stored_run):
    completed = run("export", stored_run, "--out", "models", "--json")
    expected = Path("models").rename("expected") / "default_policy.onnx"
    result = combatrl.export_policies(combatrl.load_run(stored_run), output_path="models")
    assert_equals_command(result, completed)
    assert Path(result["files"]["default_policy"]).read_bytes() == expected.read_bytes()


def test_describe_automaton_equals_the_command(run):
    result = combatrl.describe_automaton("a U b", trace=[{"a"}, ["a", "b"]])
    assert_equals_command(result, run("automaton", "a U b", "--trace", "a; a,b", "--json"))
    assert combatrl.describe_automaton("a U b", trace="a; a")["holds"] is False


def test_write_report_finds_a_relative_run_from_another_directory(run_like):
    result = combatrl.run_tournament([run_like("trained", 0), "kiter"], episodes=1)
    os.mkdir("other")
    os.chdir("other")
    assert result.write_report("report").is_file()
    actual = json.loads(Path("report", result.FILE_NAME).read_text())
    assert actual["standings"] == result["standings"]


def test_an_unmet_threshold_raises_nothing():
    result = combatrl.verify_policy("random", thresholds=[0.9], episodes=2, **HUNT_KEYWORDS)
    assert result["met"] is False
    assert "player_0 &gt;= 0.9: NOT MET" in result._repr_html_()


@pytest.mark.parametrize(
    ("command", "function_name"), [("evaluate", "evaluate_policies"), ("verify", "verify_policy")]
)
def test_write_report_equals_the_report_flag(run, command, function_name):
    result = getattr(combatrl, function_name)("random", episodes=5, **HUNT_KEYWORDS)
    content = result.to_dict()
    assert pickle.loads(pickle.dumps(result)).write_report("actual") == Path("actual/report.html")
    assert result.to_dict() == content
    run(command, "random", *HUNT_FLAGS, "--episodes", 5, "--report", "expected")
    actual, expected = (
        json.loads(Path(directory, result.FILE_NAME).read_text())
        for directory in ("actual", "expected")
    )
    assert actual.pop("command").startswith(f"combatrl.{function_name}(")
    assert expected.pop("command").startswith(f"combatrl {command}")
    assert actual == expected
    with pytest.raises(InputError, match="already exists"):
        result.write_report("actual")


def test_write_report_reuses_the_trained_best_responses(monkeypatch):
    def train_best_response(assigned, assignment, steps, seed, agent_id):
        trained_agent_ids.append(agent_id)
        return assigned.config.create_scripted_player("stag")

    trained_agent_ids = []
    monkeypatch.setattr("combatrl.api.best_response.train_best_response", train_best_response)
    result = combatrl.verify_policy("random", estimate=True, episodes=5, **HUNT_KEYWORDS)
    pickle.loads(pickle.dumps(result)).write_report("report")
    assert trained_agent_ids == ["player_0", "player_1"]
    actual = json.loads(Path("report", result.FILE_NAME).read_text())
    assert actual["deviation"] == result["deviation"] == {"player_0": 1, "player_1": 1}


def test_html_escapes_names(run_like):
    loaded = combatrl.load_run(run_like(MARKUP, 0))
    single = combatrl.evaluate_policies(loaded, episodes=2)
    tournament = combatrl.run_tournament([loaded, "kiter"], episodes=1)
    for html in (displayed._repr_html_() for displayed in (loaded, single, tournament)):
        assert "<table" in html
        assert "&lt;img src=x&gt;" in html
        assert MARKUP not in html


def test_a_run_named_like_a_bot_is_still_a_run(stored_run):
    loaded = combatrl.load_run(shutil.copytree(stored_run, "kiter"))
    assert combatrl.evaluate_policies(loaded, episodes=2, sample=True)["policy"] == "./kiter"


def test_evaluation_is_silent_and_works_in_a_thread(capfd):
    keywords = {"episodes": 3, "track_progress": True, "progress": False}
    expected = combatrl.evaluate_policies("kiter", **keywords)
    with ThreadPoolExecutor(1) as executor:
        actual = executor.submit(combatrl.evaluate_policies, "kiter", **keywords).result()
    assert actual.to_dict() == expected.to_dict()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("function_name", "argument", "keywords", "message"),
    [
        ("evaluate_policies", "kitter", {}, "Did you mean 'kiter'"),
        ("evaluate_policies", [], {}, "at least one policy"),
        ("evaluate_policies", 3, {}, "policies must be a string, a path or a Run"),
        ("evaluate_policies", "kiter", {"episodes": "10"}, "episodes should be an integer"),
        ("evaluate_policies", "kiter", {"seed": None}, "seed should be an integer"),
        ("evaluate_policies", "kiter", {"overrides": ["a=1"]}, "overrides must be a dict"),
        ("evaluate_policies", "kiter", {"env_config": {"sede": 1}}, "unknown key 'sede'"),
        ("run_tournament", "bots", {"episodes": 2.5}, "episodes should be an integer"),
        ("play_episode", "kiter", {"seed": 0.5}, "seed should be an integer"),
        ("check_env", "combatrl/StagHunt-v1", {}, "Did you mean 'combatrl/StagHunt-v0'"),
        ("render_replay", "saved", {"speed": "2"}, "--speed should be from 0.1 to 100"),
        ("export_policies", None, {}, "run must be a string, a path or a Run"),
        ("describe_automaton", "F a", {"trace": ["a"]}, "each step should be a list"),
        ("verify_policy", ["stag", "hare"], {}, "must be one policy"),
        ("verify_policy", "stag", {"deviation_steps": "1e6"}, "must be from 0 to 1e12"),
    ],
)
def test_invalid_arguments_raise_input_error(function_name, argument, keywords, message):
    with pytest.raises(InputError, match=message):
        getattr(combatrl, function_name)(argument, **keywords)
