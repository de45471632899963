"""Finds the values of a swept key at which a team's score crosses 50%."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from combatrl.evaluation.balance.matchups import SCORE, MatchupResults, Record, summarize_pair


def analyze_sweep(
    teams: Sequence[str], results: Mapping[float, MatchupResults], policy_count: int
) -> Record:
    """Return a curve for the first team against each other one, or for its mirror match alone.

    All significance tests of `policy_count` such analyses hold jointly at 95%.
    """
    team, *opponents = teams
    test_count = policy_count * len(results) * len(teams)

    def build_curve(opponent: str) -> Record:
        points: list[Record] = [
            {"value": value} | summarize_pair(value_results, team, opponent, test_count)
            for value, value_results in results.items()
        ]
        return {
            "team": team,
            "opponent": opponent,
            "crossings": find_crossings(list(results), [point[SCORE] for point in points]),
            "points": points,
        }

    mirror = build_curve(team)
    return {"curves": list(map(build_curve, opponents)) or [mirror], "mirror": mirror["points"]}


def find_crossings(values: Sequence[float], scores: Sequence[Record]) -> list[Record]:
    """Return a crossing wherever the significant `advantage` of `scores` changes its sign.

    Its interval is those two of `values`. A score can jump between them, as when a unit needs one
    hit fewer to kill, so a narrower interval around the interpolated value would not be valid.
    """
    significant = [index for index, score in enumerate(scores) if score["advantage"]]
    crossings = []
    for start, stop in pairwise(significant):
        if (sign := scores[stop]["advantage"]) == scores[start]["advantage"]:
            continue
        margins = sign * (np.array([score["value"] for score in scores[start : stop + 1]]) - 0.5)
        # Noise can cross several times, so take the middle of the first and the last crossing.
        first, last = np.flatnonzero(margins >= 0)[0] - 1, np.flatnonzero(margins <= 0)[-1]
        roots = [
            np.interp(0, margins[index : index + 2], values[start + index : start + index + 2])
            for index in (first, last)
        ]
        interval = values[start], values[stop]
        crossings.append({"value": float(np.mean(roots)), "interval": interval, "rises": sign > 0})
    return crossings
