"""`combatrl tiers`, and its calibration on score curves whose inverses are known."""

import json
from pathlib import Path

import pytest

import combatrl
from combatrl.evaluation.tiers import calibrate_tiers, summarize_order
from combatrl.validation.errors import SettingWarning


def create_measure(curve, half_width=0.01):
    return lambda rate: {
        "value": curve(rate),
        "interval": (curve(rate) - half_width, curve(rate) + half_width),
    }


@pytest.mark.parametrize(
    ("metric", "curve", "expected_scores"),
    [
        ("win_rate", lambda rate: 1 - rate, [0.25, 0.5, 0.75, 1]),
        ("win_rate", lambda rate: (1 - rate) ** 200, [0.25, 0.5, 0.75, 1]),
        ("loss_rate", lambda rate: 0.1 + 0.8 * rate**4, [0.7, 0.5, 0.3, 0.1]),
        ("mean_return", lambda rate: -8 * abs(rate - 0.25), [-4.5, -3, -1.5, 0]),
    ],
)
def test_calibration_spaces_the_scores_evenly(metric, curve, expected_scores):
    tiers, _ = calibrate_tiers(create_measure(curve), metric, 4)
    assert [target for _, target in tiers] == pytest.approx(expected_scores)
    assert [curve(rate) for rate, _ in tiers] == pytest.approx(expected_scores, abs=0.02)


def test_a_policy_that_is_no_better_than_random_is_reported_as_such():
    measure_score = create_measure(lambda rate: 0.5 - 0.01 * rate)
    pairs, _ = calibrate_tiers(measure_score, "win_rate", 2)
    assert pairs == [(0.5, None), (0, None)]
    tiers = [{"name": str(rate), "target": None, "score": measure_score(rate)} for rate, _ in pairs]
    summary = summarize_order("win_rate", tiers)
    assert (summary["is_ordered"], "not established" in summary["verdict"]) == (False, True)
    assert "0.0 is not measurably stronger than 0.5" in summary["flags"][0]
    assert "not measurably better than random" in summary["flags"][1]


def test_saved_tiers_have_the_measured_order_and_work_as_policies(run, stored_run):
    options = "--episodes", 150, "--seed", 5
    result = run(
        "tiers", stored_run, *options, "--out", "tiers", "--report", "report", "--json"
    ).json
    scores = [tier["score"]["value"] for tier in result["tiers"]]
    assert (result["is_ordered"], result["first_calibration_seed"]) == (True, 155)
    assert scores == pytest.approx([1 / 3, 2 / 3, 1], abs=0.12)
    assert json.loads(Path("tiers/tiers_result.json").read_text()) == result
    assert result["verdict"] in Path("report/report.html").read_text()
    assert "--out tiers-again" in Path("report/report.md").read_text()
    for prefix in ("", "run:", "sampled:"):
        summary = run("evaluate", f"{prefix}tiers/tier_1", *options, "--json").json
        assert summary["win_alive_rate"] == scores[0]
    assert run("evaluate", stored_run, *options, "--json").json["win_alive_rate"] == scores[-1]
    with pytest.warns(SettingWarning, match="--sample has no effect"):
        combatrl.play_episode("tiers/tier_1", sample=True)

    short_episodes = {"decision_interval_ticks": 20}
    standings = combatrl.run_tournament("tiers", episodes=20, overrides=short_episodes)["standings"]
    assert len(standings) == 3
    assert standings[-1]["name"] == "tiers/tier_1"
    seats = {"team0_*": "run:tiers/tier_1", "team0_tank_0": "learner", "team1_*": "aggressive"}
    env = {"env": "combatrl/CombatTeams-v0", "episodes": 20, "config": short_episodes}
    returns = {
        combatrl.evaluate_policies("aggressive", overrides={"seats": seats | ally}, **env)[
            "mean_return"
        ]
        for ally in ({}, {"team0_*": "run:tiers/tier_3"})
    }
    assert len(returns) == 2
    assert "already a tier" in run("tiers", "tiers/tier_1").err
    assert "already exists" in run("tiers", stored_run, "--out", "tiers").err


@pytest.mark.parametrize("command", ["tiers", "best-response"])
def test_an_output_directory_with_other_files_is_rejected(run, stored_run, command):
    Path("out").mkdir()
    Path("out/notes.txt").touch()
    assert "out is not empty" in run(command, stored_run, "--out", "out").err
    assert "must be a directory" in run(command, stored_run, "--out", "out/notes.txt").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--count", 1], "--count must be from 2 to 20"),
        (["--episodes", 1], "--episodes must be from 2"),
        (["--metric", "win_rat"], "win_rate"),
        (["--report", "tiers"], "must be different"),
    ],
)
def test_invalid_arguments_write_nothing(run, stored_run, arguments, message):
    result = run("tiers", stored_run, "--out", "tiers", *arguments)
    assert (result.code, message in result.err) == (2, True)
    assert not any(Path().iterdir())
