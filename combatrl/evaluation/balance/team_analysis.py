"""Analyses one policy's win matrix: the equilibrium, each unit type's status, and cycles."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import chain

import numpy as np
from scipy.sparse.csgraph import shortest_path

from combatrl.evaluation.balance.matchups import (
    SCORE,
    MatchupResults,
    Record,
    estimate_score,
    summarize_pair,
)
from combatrl.evaluation.metrics import LENGTH, NO_WINNER
from combatrl.evaluation.stats.intervals import compute_rate_interval
from combatrl.evaluation.stats.nash import resample_payoffs, solve_max_entropy_nash

PICK_RATE, EQUILIBRIUM_SCORE, USAGE = "pick_rate", "equilibrium_score_rate", "usage_rate"
#: An essential unit type is overpowered if the whole interval of its usage is above this.
OVERPOWERED_USAGE = 0.7
_MAX_CYCLES, _DECIMALS = 5, 6


class UnitStatus(StrEnum):
    OVERPOWERED = "overpowered"
    ESSENTIAL = "essential"
    VIABLE = "viable"
    NEVER_PICKED = "never picked"
    #: Every team has the same number of units of the type.
    NOT_COMPARED = "not compared"


def analyze_teams(
    teams: Mapping[str, Sequence[str]], results: MatchupResults, policy_count: int
) -> Record:
    """All significance tests of `policy_count` such analyses hold jointly at 95%."""
    names, count = list(teams), len(teams)
    outcomes = np.array([[results[team, other].outcomes for other in names] for team in names])
    seed_count = outcomes.shape[-1]
    # One test for each pair of teams, for each mirror match, and for all mirror matches together.
    test_count = policy_count * (count * (count + 1) // 2 + (count > 1))
    pairs = [
        [summarize_pair(results, team, other, test_count) for other in names] for team in names
    ]

    payoffs_by_seed = (outcomes - outcomes.swapaxes(0, 1)) * np.float32(0.25)
    # Index 0 is the estimate, and the others are its resamples.
    payoffs = np.stack([payoffs_by_seed.mean(-1, float), *resample_payoffs(payoffs_by_seed)])
    weights = np.array(list(map(solve_max_entropy_nash, payoffs)))
    pick_rates = _summarize_resamples(weights)
    equilibrium_scores = _summarize_resamples(np.einsum("rij,rj->ri", payoffs, weights) + 0.5)
    is_inferior = _bound_payoffs(payoffs[0], seed_count, test_count) @ weights[0] < 0
    is_inferior &= [pick_rate["interval"][1] == 0 for pick_rate in pick_rates]

    records: list[Record] = []
    for index, name in enumerate(names):
        against = dict(zip(names, pairs[index], strict=True))
        mirror = against.pop(name)
        pair_records = list(against.values()) or [mirror]
        mean_outcome = 2 * payoffs[0, index].sum() / len(pair_records)
        score = estimate_score(mean_outcome, seed_count, test_count)
        records.append(
            {
                "name": name,
                PICK_RATE: pick_rates[index],
                EQUILIBRIUM_SCORE: equilibrium_scores[index],
                SCORE: {key: score[key] for key in ("value", "interval")},
                **{
                    key: float(np.mean([pair[key] for pair in pair_records]))
                    for key in (NO_WINNER, LENGTH)
                },
                "is_inferior": bool(is_inferior[index]),
                "mirror": mirror,
                "against": against,
            }
        )
    records.sort(
        key=lambda team: [-team[key]["value"] for key in (EQUILIBRIUM_SCORE, PICK_RATE, SCORE)]
    )
    beats = np.array([[pair[SCORE]["advantage"] > 0 for pair in row] for row in pairs])
    np.fill_diagonal(beats, False)
    return {
        "resolution": compute_rate_interval(seed_count / 2, seed_count, test_count)[1] - 0.5,
        "team0_score": estimate_score(outcomes.diagonal().mean(), seed_count, test_count),
        "unit_types": _analyze_unit_types(list(teams.values()), weights, is_inferior),
        "cycles": [[names[index] for index in cycle] for cycle in find_cycles(beats, weights[0])],
        "teams": records,
    }


def find_cycles(beats: np.ndarray, weights: np.ndarray) -> list[list[int]]:
    """Return a few cycles of the graph `beats[winner, loser]`, those of most `weights` first.

    The candidates are a shortest cycle through each edge.
    """
    _, predecessors = shortest_path(beats, unweighted=True, return_predecessors=True)
    cycles: dict[frozenset[int], list[int]] = {}
    for winner, loser in np.argwhere(beats & (predecessors.T >= 0)).tolist():
        path = [winner]
        while path[-1] != loser:
            path.append(int(predecessors[loser, path[-1]]))
        cycles.setdefault(frozenset(path), [winner, *path[:0:-1]])
    return sorted(cycles.values(), key=lambda cycle: (-weights[cycle].sum(), len(cycle)))[
        :_MAX_CYCLES
    ]


def _bound_payoffs(payoffs: np.ndarray, seed_count: int, test_count: int) -> np.ndarray:
    """Return upper bounds that hold jointly, and so also for a mix chosen from the same results."""
    bounds = np.zeros_like(payoffs)
    for (row, column), payoff in np.ndenumerate(payoffs):
        if row != column:
            _, high = compute_rate_interval((payoff + 0.5) * seed_count, seed_count, test_count)
            bounds[row, column] = high - 0.5
    return bounds


def _analyze_unit_types(
    teams: Sequence[Sequence[str]], weights: np.ndarray, is_inferior: np.ndarray
) -> list[Record]:
    records = []
    for name in dict.fromkeys(chain(*teams)):
        counts = np.array([team.count(name) for team in teams])
        (usage,) = _summarize_resamples(weights @ counts[:, None] / counts.max())
        # A team with the fewest usually has none, but listed teams may all have some.
        has_fewest = counts == counts.min()
        if has_fewest.all():
            status = UnitStatus.NOT_COMPARED
        elif is_inferior[counts > 0].all():
            status = UnitStatus.NEVER_PICKED
        elif not is_inferior[has_fewest].all():
            status = UnitStatus.VIABLE
        elif usage["interval"][0] > OVERPOWERED_USAGE:
            status = UnitStatus.OVERPOWERED
        else:
            status = UnitStatus.ESSENTIAL
        records.append(
            {
                "name": name,
                "status": status.value,
                USAGE: usage,
                "mean_count": round(float(weights[0] @ counts), _DECIMALS),
                "max_count": int(counts.max()),
            }
        )
    return sorted(records, key=lambda record: -record[USAGE]["value"])


def _summarize_resamples(values: np.ndarray) -> list[Record]:
    """Return each column's value in row 0, and its 95% interval from the other rows."""
    values = values.round(_DECIMALS)
    lows, highs = np.percentile(values[1:], [2.5, 97.5], axis=0).tolist()
    return [
        {"value": value, "interval": (min(low, value), max(high, value))}
        for value, low, high in zip(values[0].tolist(), lows, highs, strict=True)
    ]
