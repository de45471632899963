"""Tests of the balance statistics and verdicts, on outcomes with known probabilities."""

from itertools import product

import numpy as np
import pytest

from combatrl.evaluation.balance import verdicts
from combatrl.evaluation.balance.matchups import MatchupResult, estimate_score
from combatrl.evaluation.balance.sweep_analysis import analyze_sweep
from combatrl.evaluation.balance.team_analysis import analyze_teams, find_cycles
from combatrl.evaluation.stats import nash

SEED_COUNT = 1000


@pytest.fixture(autouse=True)
def _reduce_resamples(monkeypatch):
    monkeypatch.setattr(nash, "_RESAMPLE_COUNT", 20)


def create_results(names, scores, rng=None):
    """Team 0 wins the fraction `scores[team0][team1]` of seeds, exactly unless `rng` is given."""
    results = {}
    for (row, team0), (column, team1) in product(enumerate(names), repeat=2):
        uniforms = rng.random(SEED_COUNT) if rng else (np.arange(SEED_COUNT) + 0.5) / SEED_COUNT
        outcomes = np.where(uniforms < scores[row][column], 1, -1).astype(np.int8)
        results[team0, team1] = MatchupResult(outcomes, 10.0, True)
    return results


def analyze(names, scores, rng=None, policy="bot"):
    """Each letter of a team's name is one of its units."""
    teams = {name: list(name) for name in names}
    result = analyze_teams(teams, create_results(names, scores, rng), 1)
    return result | {"policy": policy, "depends_on_seed": True}


def get_statuses(result):
    return {unit["name"]: unit["status"] for unit in result["unit_types"]}


def rank_scores(strengths):
    return 0.5 + 0.3 * np.sign(np.subtract.outer(strengths, strengths))


def test_a_cycle_has_its_pick_rates_and_no_overpowered_unit():
    result = analyze("abc", [[0.5, 0.7, 0.4], [0.3, 0.5, 0.8], [0.6, 0.2, 0.5]])
    pick_rates = {team["name"]: team["pick_rate"]["value"] for team in result["teams"]}
    assert pick_rates == pytest.approx({"a": 1 / 2, "b": 1 / 6, "c": 1 / 3}, abs=1e-6)
    assert result["cycles"] == [["a", "b", "c"]]
    assert set(get_statuses(result).values()) == {"viable"}
    assert verdicts.format_team_verdict([result]) == (
        "No unit type is shown to be overpowered. "
        "No team beats all others, and the equilibrium mixes 3 of them."
    )


def test_a_cycle_of_four_is_found_without_a_cycle_of_three():
    beats = np.zeros((5, 5), bool)
    beats[[0, 2, 1, 3, 0], [2, 1, 3, 0, 4]] = True
    assert find_cycles(beats, np.ones(5)) == [[0, 2, 1, 3]]


@pytest.mark.parametrize(
    ("names", "strengths", "expected"),
    [
        (["aa", "ab", "bb"], [2, 1, 0], {"a": "overpowered", "b": "never picked"}),
        (["aa", "ab", "bb"], [0, 1, 0], {"a": "essential", "b": "essential"}),
        (["aa", "ab", "bb"], [1, 1, 0], {"a": "essential", "b": "viable"}),
        (["ac", "bc"], [0, 1], {"a": "never picked", "b": "overpowered", "c": "not compared"}),
    ],
)
def test_unit_statuses(names, strengths, expected):
    assert get_statuses(analyze(names, rank_scores(strengths))) == expected


def test_one_policy_makes_a_unit_overpowered_but_never_picked_requires_all():
    novice = analyze("abc", rank_scores([1, 1, 0]), policy="novice")
    expert = analyze("abc", rank_scores([2, 1, 0]), policy="expert")
    assert verdicts.format_team_verdict([novice, expert]).startswith(
        "Among these 3 teams, a is overpowered when played by expert; c is never picked."
    )


def test_equal_teams_rarely_raise_an_alarm_in_many_comparisons(monkeypatch):
    monkeypatch.setattr(nash, "_RESAMPLE_COUNT", 1)
    rng, alarm_count, uncorrected_count = np.random.default_rng(0), 0, 0
    for _ in range(40):
        result = analyze("abcdefgh", np.full((8, 8), 0.5), rng)
        is_even = verdicts.format_team_verdict([result]).startswith("The 8 teams are even")
        alarm_count += not is_even or any(verdicts.list_warnings(result))
        intervals = (team["mirror"]["score_rate"]["interval"] for team in result["teams"])
        uncorrected_count += any(not low <= 0.5 <= high for low, high in intervals)
    assert alarm_count <= 2 < uncorrected_count


def test_a_side_advantage_is_reported_and_favours_no_team():
    result = analyze("ab", np.full((2, 2), 0.8))
    assert verdicts.format_team_verdict([result]).startswith("a and b are even: a scores 50.0%")
    (warning,) = verdicts.list_warnings(result)
    assert warning.startswith("Sides differ: team 0 scores 80.0%")


@pytest.mark.parametrize("names", ["a", "ab", "abc"])
def test_teams_that_mostly_time_out_are_not_called_even(names):
    results = create_results(names, np.full((3, 3), 0.5))
    for result in results.values():
        result.outcomes[100:-100] = 0
    result = analyze_teams({name: [name] for name in names}, results, 1)
    assert verdicts.format_team_verdict([result]).startswith("The teams cannot be compared")


def test_a_matrix_cell_is_never_rounded_to_certainty():
    scores = (estimate_score(outcome, 1000, 1) for outcome in (-1, -0.998, 0, 0.998, 1))
    assert list(map(verdicts.format_matrix_cell, scores)) == ["0*", "1*", "50", "99*", "100*"]


def test_the_interval_of_a_score_is_clopper_pearson():
    # The published exact interval of 8 successes in 10 trials.
    assert estimate_score(0.6, 10, 1)["interval"] == pytest.approx((0.4439, 0.9748), abs=1e-4)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.1, 0.4, 0.8, 0.9], "rises above 50% at k = 22.5 (between 20 and 30)."),
        ([0.9, 0.51, 0.49, 0.1], "falls below 50% at k = 25 (between 10 and 40)."),
        ([0.1, 0.51, 0.49, 0.51, 0.9], "rises above 50% at k = 27.38 (between 10 and 50)."),
        ([0.1, 0.5, 0.5, 0.9], "rises above 50% at k = 25 (between 10 and 40)."),
        ([0.1, 0.9, 0.1], "2 times, at k = 15 (between 10 and 20) and 25 (between 20 and 30)."),
        ([0.1, 0.2, 0.3], "never crosses 50%: it is below at every value of k from 10 to 30."),
        ([0.51, 0.49], "cannot be told from 50% at any value of k from 10 to 20."),
        ([0.9, 0.49], "from 10 to 20: it cannot be told from 50% at 20, and is above elsewhere."),
    ],
)
def test_crossings(scores, expected):
    results = {
        10 * (index + 1): create_results("ab", [[0.5, score], [1 - score, 0.5]])
        for index, score in enumerate(scores)
    }
    assert expected in verdicts.format_sweep_verdict("k", [analyze_sweep("ab", results, 1)])
