"""Builds the report of `balance`."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from combatrl.evaluation.balance.matchups import SCORE, MatchupRunner, Record
from combatrl.evaluation.balance.study import BalanceStudy, format_units
from combatrl.evaluation.balance.team_analysis import EQUILIBRIUM_SCORE, PICK_RATE, USAGE
from combatrl.evaluation.balance.verdicts import (
    describe_curve,
    format_cycle,
    format_matrix_cell,
    format_rate,
)
from combatrl.evaluation.metrics import LENGTH, NO_WINNER, get_metric_heading
from combatrl.evaluation.tournament import SIDES
from combatrl.reports import cells, charts, provenance
from combatrl.reports.document import (
    Block,
    Cell,
    Collapsible,
    Figure,
    Gallery,
    Report,
    Section,
    Table,
    Text,
)
from combatrl.reports.glossary import define_terms
from combatrl.reports.writer import ReportWriter
from combatrl.storage.plugins import format_command

_MAX_DRAWN_TEAMS, _MAX_PAIRED_TEAMS = 28, 8
_ENDING_HEADER = [get_metric_heading(NO_WINNER), get_metric_heading(LENGTH)]
_PAIR_HEADER = ["Score", "As team 0", "As team 1", *_ENDING_HEADER]


def build_balance_report(
    content: Record, study: BalanceStudy, runner: MatchupRunner, writer: ReportWriter
) -> Report:
    results, sweep = content["results"], content["sweep"]
    has_unit_types = not sweep and len(study.teams) > 1
    sections = [Section("Unit types", _build_unit_blocks(results) if has_unit_types else [])]
    notes = [f"With {item['policy']}: {item['verdict']}" for item in results if len(results) > 1]
    for index, result in enumerate(results):
        blocks = (
            _build_sweep_blocks(sweep["key"], result, index)
            if sweep
            else _build_team_blocks(result, index)
        )
        sections.append(Section(f"Played by {result['policy']}", blocks))
    if sweep and sweep["current_value"] is not None:
        notes.append(f"The scenario has {sweep['key']} = {sweep['current_value']:g}.")
    terms = ["Score", *["Pick rate", "Equilibrium score"] * has_unit_types]
    terms += [*["Crossing"] * bool(sweep), "Mirror match", NO_WINNER, LENGTH, "Interval"]
    path = provenance.write_settings(writer, "balance", content["study"])
    command = provenance.build_commands(
        content["working_directory"], format_command("balance", path)
    )
    team_rows: list[list[Cell]] = [
        [name, format_units(units)] for name, units in study.teams.items() if study.settings.teams
    ]
    sections += [
        Section("Replay", _build_replay_blocks(results[0], study, runner, writer)),
        Section("Terms", [define_terms(*terms)]),
        provenance.build_provenance_section(
            content,
            provenance.describe_seeds(content["first_seed"], content["seeds"]),
            Table("team_units", "The teams.", ["Team", "Units"], team_rows),
            provenance.build_policy_table(content["policies"]),
            provenance.build_settings_block("The study", path, content["study"], command),
        ),
    ]
    title = f"Balance of {study.config.scenario.scenario_id}"
    return Report(title, content["verdict"], sections, notes, flags=content["notes"])


def _build_unit_blocks(results: Sequence[Record]) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            unit["name"],
            result["policy"],
            unit["status"],
            cells.create_estimate_cell(USAGE, unit[USAGE], (0, 1)),
            cells.create_value_cell("mean_count", unit["mean_count"]),
        ]
        for result in results
        for unit in result["unit_types"]
    ]
    header = ["Unit type", "Played by", "Status", "Usage", "Units per team"]
    statuses = (unit["status"].capitalize() for result in results for unit in result["unit_types"])
    return [
        Table("unit_types", "What the equilibrium picks.", header, rows, key_count=2),
        define_terms("Equilibrium", "Usage", *statuses),
    ]


def _build_team_blocks(result: Record, index: int) -> list[Block]:
    teams = result["teams"]
    mirror_rows: list[list[Cell]] = [
        [team["name"], _create_score_cell(team["mirror"]), *_create_ending_cells(team["mirror"])]
        for team in teams
    ]
    caption = "Each team against itself."
    header = ["Team", "Score of team 0", *_ENDING_HEADER]
    mirror_table = Table(f"mirror_matches_{index}", caption, header, mirror_rows)
    if len(teams) == 1:
        return [mirror_table]
    metrics = PICK_RATE, EQUILIBRIUM_SCORE, SCORE
    rows: list[list[Cell]] = [
        [team["name"]]
        + [cells.create_estimate_cell(metric, team[metric], (0, 1)) for metric in metrics]
        + _create_ending_cells(team)
        for team in teams
    ]
    pair_rows: list[list[Cell]] = [
        [team["name"], other["name"], *_create_pair_cells(team["against"][other["name"]])]
        for team, other in combinations(teams[:_MAX_PAIRED_TEAMS], 2)
    ]
    caption = "Each pair, from both sides."
    caption += f" These are the best {_MAX_PAIRED_TEAMS} teams." * (len(teams) > _MAX_PAIRED_TEAMS)
    header = ["Team", "Against", *_PAIR_HEADER]
    pair_table = Table(f"pairs_{index}", caption, header, pair_rows, key_count=2)
    header = ["Team", *map(get_metric_heading, metrics), *_ENDING_HEADER]
    cycles = [Text(format_cycle(cycle)) for cycle in result["cycles"]]
    side_score = format_rate(result["team0_score"])
    return [
        Gallery([_build_matrix_figure(teams, index)], is_wide=True),
        Table(f"teams_{index}", "The teams against all others, best first.", header, rows),
        Collapsible("Cycles", cycles, is_open=True) if cycles else Text("No cycle was found."),
        Collapsible("Pairs", [pair_table], is_open=len(teams) <= 3),
        Collapsible(f"Sides: team 0 scores {side_score} in mirror matches", [mirror_table]),
    ]


def _build_matrix_figure(teams: Sequence[Record], index: int) -> Figure:
    drawn = teams[:_MAX_DRAWN_TEAMS]
    scores, texts = np.full((len(drawn), len(drawn)), np.nan), [[""] * len(drawn) for _ in drawn]
    for row, column in np.ndindex(scores.shape):
        if pair := drawn[row]["against"].get(drawn[column]["name"]):
            scores[row, column] = pair[SCORE]["value"]
            texts[row][column] = format_matrix_cell(pair[SCORE])
    chart = charts.plot_win_matrix(SCORE, [team["name"] for team in drawn], scores, texts)
    caption = "The row's score against the column, from both sides. An asterisk marks a "
    caption += "significant difference from 50%. The CSV file has every pair with its interval."
    caption += f" The best {len(drawn)} teams are drawn." * (len(drawn) < len(teams))
    rows = (
        {"team": team["name"], "opponent": opponent} | _to_columns(pair)
        for team in teams
        for opponent, pair in team["against"].items()
    )
    return charts.export_chart(chart, f"win_matrix_{index}", caption, rows)


def _build_sweep_blocks(key: str, result: Record, index: int) -> list[Block]:
    curves, series = result["curves"], {}
    blocks: list[Block] = []
    for curve_index, curve in enumerate(curves):
        points = curve["points"]
        label = "team 0" if curve["team"] == curve["opponent"] else f"against {curve['opponent']}"
        series[label] = np.array(
            [[point["value"], point[SCORE]["value"], *point[SCORE]["interval"]] for point in points]
        ).T
        table_rows: list[list[Cell]] = [
            [f"{point['value']:g}", *_create_pair_cells(point), _create_score_cell(mirror)]
            for point, mirror in zip(points, result["mirror"], strict=True)
        ]
        name, header = f"sweep_{index}_{curve_index}", [key, *_PAIR_HEADER, "Mirror match"]
        blocks.append(Table(name, describe_curve(key, curve), header, table_rows))
    crossings = [crossing for curve in curves for crossing in curve["crossings"]]
    estimates = [charts.LabelledEstimate("", item["value"], item["interval"]) for item in crossings]
    caption = f"The score of {curves[0]['team']}. Bands are 95% intervals."
    caption += " A black bar is the interval of a crossing." * bool(crossings)
    rows = (
        {"opponent": curve["opponent"], "value": point["value"]} | _to_columns(point)
        for curve in curves
        for point in curve["points"]
    )
    chart = charts.plot_crossings(SCORE, key, series, estimates)
    return [Gallery([charts.export_chart(chart, f"sweep_{index}", caption, rows)]), *blocks]


def _build_replay_blocks(
    result: Record, study: BalanceStudy, runner: MatchupRunner, writer: ReportWriter
) -> list[Block]:
    """Show the two best teams, or the swept value whose score is nearest to 50%."""
    if study.sweep:
        curve = result["curves"][0]
        team0, team1 = curve["team"], curve["opponent"]
        value = min(curve["points"], key=lambda point: abs(point[SCORE]["value"] - 0.5))["value"]
        suffix = f", with {study.sweep.key} = {value:g}"
    else:
        team0, team1, *_ = [team["name"] for team in result["teams"]] * 2
        value, suffix = None, ""
    config = study.create_config(team0, team1, value)
    assignment = runner.get_assignment(result["policy"], team0, team1)
    caption = f"{team0} against {team1}{suffix}"
    return writer.add_first_replay("example", caption, config, assignment, study.seeds)


def _create_score_cell(pair: Record) -> Cell:
    cell = cells.create_shaded_cell(SCORE, pair[SCORE], (0, 1))
    return cell._replace(text=cell.text + "*" * bool(pair[SCORE]["advantage"]))


def _create_ending_cells(record: Record) -> list[Cell]:
    return [cells.create_value_cell(metric, record[metric]) for metric in (NO_WINNER, LENGTH)]


def _create_pair_cells(pair: Record) -> list[Cell]:
    sides = (pair["score_by_side"].get(side) for side in SIDES)
    side_cells = (cells.create_value_cell(SCORE, score) for score in sides)
    return [_create_score_cell(pair), *side_cells, *_create_ending_cells(pair)]


def _to_columns(pair: Record) -> Record:
    return (
        cells.to_values(pair[SCORE], SCORE)
        | {"advantage": pair[SCORE]["advantage"]}
        | {f"score_as_{side}": score for side, score in pair["score_by_side"].items()}
        | {metric: pair[metric] for metric in (NO_WINNER, LENGTH)}
    )
