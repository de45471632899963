import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import combatrl
from combatrl.envs import CombatTeamsConfig
from combatrl.evaluation.stats.intervals import differs_from_zero
from combatrl.evaluation.stats.ratings import compute_rating_intervals, fit_ratings
from combatrl.evaluation.tournament import play_tournament


def test_ratings_recover_known_odds():
    # 0 beats 1 at 10 to 1, and 1 beats 2 at 10 to 1.
    strengths = np.array([100, 10, 1])
    points = 1e7 * strengths[:, None] / (strengths[:, None] + strengths) * (1 - np.eye(3))
    assert fit_ratings(points) == pytest.approx([400, 0, -400], abs=0.01)


def test_an_unbeaten_policy_has_a_finite_rating():
    # With the prior draw, the points are 4.5 to 0.5.
    assert fit_ratings(np.array([[0, 4], [0, 0]])) == pytest.approx(
        200 * np.log10(9) * np.array([1, -1])
    )


def test_rating_intervals_have_the_theoretical_width():
    points = np.zeros((400, 2, 2), np.float32)
    points[:200, 0, 1] = points[200:, 1, 0] = 1
    # The log odds of 200 to 200 have a standard error of 0.1, and each rating is half of them.
    half_width = 1.96 * 0.1 / 2 * 400 / np.log(10)
    assert compute_rating_intervals(points)[0] == pytest.approx([-half_width, half_width], rel=0.2)


def test_results_equal_the_same_seeds_run_from_both_sides():
    names, seeds = ["kiter", "protector", "profiled:balanced"], np.arange(30)
    result = play_tournament(CombatTeamsConfig.load(), dict(zip(names, names, strict=True)), seeds)

    def get_winners(home_policy, away_policy):
        seats = {"team0_*": home_policy, "team1_*": away_policy}
        batch = combatrl.make_batch("combatrl/CombatTeams-v0", 30, 0, autoreset=False, seats=seats)
        batch.reset()
        while batch.running.any():
            batch.advance()
        return batch.game.episode_records["winner"].tolist()

    home, away = get_winners("kiter", "protector"), get_winners("protector", "kiter")
    standings = {standing["name"]: standing for standing in result["standings"]}
    record = standings["kiter"]["against"]["protector"]
    assert 0 < record["wins"] == home.count(0) + away.count(1)
    assert 0 < record["losses"] == home.count(1) + away.count(0)
    assert record["draws"] == (home + away).count(-1)
    for side, winner, results in (("team0", 0, home), ("team1", 1, away)):
        actual = [record["by_side"][side][key] for key in ("wins", "draws", "losses")]
        assert actual == [results.count(winner), results.count(-1), results.count(1 - winner)]
    assert standings["protector"]["against"]["kiter"]["losses"] == record["wins"]
    assert (
        result["matches"]
        == 180
        == sum(standing["wins"] + standing["draws"] / 2 for standing in standings.values())
    )
    ratings = [standing["rating"] for standing in result["standings"]]
    assert ratings == sorted(ratings, reverse=True)


@pytest.mark.parametrize(
    ("differences", "family_size", "expected"),
    [
        # The two-sided p-values are 1/16, 1/32, 1/32 and 1.
        ([1] * 5 + [0] * 50, 1, False),
        ([-2] * 6, 1, True),
        ([-2] * 6, 2, False),
        ([0] * 9, 1, False),
    ],
)
def test_the_sign_test_is_exact(differences, family_size, expected):
    assert differs_from_zero(np.array(differences), family_size) is expected


def test_a_side_advantage_is_reported_in_every_output(run, scenario_of):
    units = {f"a{index}": (0, "ranged_dps", 40, 28 + index) for index in range(4)}
    scenario = json.dumps(scenario_of(**units, b=(1, "support", 45, 30)))
    flags = ("--episodes", 6, "--report", "r", "--json")
    Path("env.yaml").write_text(f"env_id: uneven\nscenario: {scenario}")
    output = run(
        "tournament", "aggressive", "profiled:aggressive", "--env-config", "env.yaml", *flags
    )
    for standing in output.json["standings"]:
        rates = [standing["by_side"][side]["win_rate"] for side in ("team0", "team1")]
        assert (standing["win_rate"], rates, standing["sides_differ"]) == (0.5, [1, 0], True)
    note = "wins 100.0% and loses 0.0% as team 0, but wins 0.0% and loses 100.0% as team 1."
    assert (output.err.count("sides differ\n"), output.err.count("100/0*")) == (2, 2)
    assert note in output.err
    assert note in Path("r/report.html").read_text()
    rows = pd.read_csv("r/results_by_side.csv").query("entrant == 'aggressive'")
    columns = ["side", "wins", "losses", "sides_differ"]
    assert rows[columns].to_numpy().tolist() == [["team0", 6, 0, 1], ["team1", 0, 6, 1]]
    assert not run("tournament", "aggressive", "random", "--episodes", 6, "--json").json["notes"]


def test_team_runs_from_different_scenarios_need_an_env_file(run, run_like):
    for seed, interval in enumerate((4, 8)):
        path = run_like(f"run{seed}", seed) / "policies/default_policy/policy.json"
        env_config = CombatTeamsConfig.load(None, {"decision_interval_ticks": interval}).to_dict()
        env = {"env": "combatrl/CombatTeams-v0", "env_config": env_config}
        path.write_text(json.dumps(json.loads(path.read_text()) | env))
    assert "differ in decision_interval_ticks" in run("tournament", "run0", "run1").err
    flags = ("--env-config", "teams_2v2.yaml", "--episodes", 1)
    assert run("tournament", "run0", "run1", *flags).code == 0


def test_rating_interval_of_three_unanimous_seeds_includes_zero():
    points = np.zeros((3, 2, 2), np.float32)
    points[:, 0, 1] = 2
    assert compute_rating_intervals(points)[0, 0] < 0 < fit_ratings(points.sum(0))[0]
