"""Formats a balance study for the terminal."""

from collections.abc import Iterator, Sequence

from combatrl.api.results import Content
from combatrl.evaluation.balance.matchups import SCORE
from combatrl.evaluation.balance.team_analysis import EQUILIBRIUM_SCORE, PICK_RATE, USAGE
from combatrl.evaluation.balance.verdicts import (
    describe_curve,
    format_cycle,
    format_matrix_cell,
    format_rate,
)
from combatrl.evaluation.metrics import LENGTH, NO_WINNER
from combatrl.system.formatting import align_columns, format_percent

_MAX_MATRIX_SIZE = 24


def format_study(content: Content) -> Iterator[str]:
    results = content["results"]
    yield from (content["verdict"], *content["notes"], "")
    yield (
        f"{content['episodes']:,} episodes, on {content['seeds']:,} seeds from both sides. "
        "95% intervals in brackets."
    )
    yield "A score counts an episode with no winner as half a win."
    yield "* marks a score that differs from 50%, allowing for the number of comparisons."
    for result in results:
        yield from ("", f"Played by {result['policy']}:")
        if content["sweep"]:
            yield from _format_curves(content["sweep"]["key"], result["curves"], len(results))
            continue
        if len(results) > 1:
            yield result["verdict"]
        yield f"Team 0 scores {format_rate(result['team0_score'])} in mirror matches."
        yield from _format_teams(result)


def _format_curves(key: str, curves: Sequence[Content], policy_count: int) -> Iterator[str]:
    for curve in curves:
        if len(curves) * policy_count > 1:
            yield describe_curve(key, curve)
        rows = [
            [
                f"{point['value']:g}",
                format_rate(point[SCORE]) + ("*" if point[SCORE]["advantage"] else " "),
                *_format_endings(point),
            ]
            for point in curve["points"]
        ]
        yield from align_columns([[key, "score ", "no winner", "steps"], *rows], is_numeric=True)


def _format_teams(result: Content) -> Iterator[str]:
    teams = result["teams"]
    if len(teams) == 1:
        yield "{} of episodes had no winner. They took {} steps on average.".format(
            *_format_endings(teams[0])
        )
        return
    rows = [
        [unit["name"], unit["status"], format_rate(unit[USAGE])] for unit in result["unit_types"]
    ]
    yield from ("", *align_columns([["unit type", "status", "usage"], *rows], is_numeric=True))
    labels = [f"{rank:2}  {team['name']}" for rank, team in enumerate(teams, 1)]
    rows = [
        [
            label,
            *(format_rate(team[key]) for key in (PICK_RATE, EQUILIBRIUM_SCORE)),
            format_percent(team[SCORE]["value"]),
            *_format_endings(team),
        ]
        for label, team in zip(labels, teams, strict=True)
    ]
    header = ["team", "pick rate", "equilibrium score", "score", "no winner", "steps"]
    yield from ("", *align_columns([header, *rows], is_numeric=True))
    if len(teams) <= _MAX_MATRIX_SIZE:
        rows = [
            [f"{rank:2}", *(_format_cell(team["against"].get(other["name"])) for other in teams)]
            for rank, team in enumerate(teams, 1)
        ]
        yield from ("", "The row's score against the column, in percent:")
        header = ["", *(f"{row[0]} " for row in rows)]
        yield from align_columns([header, *rows], is_numeric=True, separator=" ")
    if result["cycles"]:
        yield from ("", "Cycles:", *(f"  {format_cycle(cycle)}" for cycle in result["cycles"]))


def _format_cell(pair: Content | None) -> str:
    text = format_matrix_cell(pair[SCORE]) if pair else "-"
    return text if text.endswith("*") else f"{text} "


def _format_endings(record: Content) -> list[str]:
    return [format_percent(record[NO_WINNER]), f"{record[LENGTH]:.1f}"]
