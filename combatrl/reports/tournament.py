"""Builds the report of `tournament`."""

from collections.abc import Mapping, Sequence
from typing import Any

from combatrl.evaluation.metrics import NO_WINNER, RATING, get_metric_heading
from combatrl.evaluation.tournament import RATE_KEYS, SIDES
from combatrl.reports import cells, provenance
from combatrl.reports.cross_play import build_cross_play_blocks, get_side_title
from combatrl.reports.document import Block, Cell, Gallery, Report, Section, Table
from combatrl.reports.glossary import define_terms
from combatrl.reports.scores import build_interval_figure
from combatrl.reports.writer import ReportWriter

Result = Mapping[str, Any]
#: What `RATE_KEYS` mean in a tournament.
RATE_METRICS = ("win_rate", NO_WINNER, "loss_rate")


def build_tournament_report(
    result: Result, replays: Sequence[Block], writer: ReportWriter
) -> Report:
    standings = result["standings"]
    pairs = {standing["name"]: standing["against"] for standing in standings}
    sections = [
        _build_standings_section(standings, result["seeds"]),
        _build_sides_section(standings),
        Section("Cross-play", build_cross_play_blocks(pairs, list(pairs), SIDES, "win_rate")),
        Section("Replays", replays),
        provenance.build_provenance_section(
            result,
            provenance.describe_seeds(result["first_seed"], result["seeds"]),
            provenance.build_policy_table(result["entrants"]),
            provenance.build_env_block(result, writer),
        ),
    ]
    title = f"Tournament on {result['env_id']}"
    return Report(title, result["verdict"], sections, flags=result["notes"])


def _build_standings_section(standings: Sequence[Result], seed_count: int) -> Section:
    ratings = {standing["name"]: cells.get_estimate(standing, RATING) for standing in standings}
    scale = cells.compute_scale(RATING, ratings.values())
    rows: list[list[Cell]] = [
        [
            standing["name"],
            cells.create_estimate_cell(RATING, ratings[standing["name"]], scale),
            *create_rate_cells(standing),
            "yes" if standing["sides_differ"] else "no",
        ]
        for standing in standings
    ]
    header = ["Policy", *map(get_metric_heading, (RATING, *RATE_METRICS)), "Sides differ"]
    caption = (
        f"Results over both sides. Each policy controls a whole team, and each pair plays the same "
        f"{seed_count:,} seeds from each side."
    )
    blocks: list[Block] = [
        Table("standings", caption, header, rows),
        Gallery([build_interval_figure("ratings", "Ratings, over both sides.", RATING, ratings)]),
        define_terms(RATING, *RATE_METRICS, "Interval", "Sides differ"),
    ]
    return Section("Standings", blocks)


def _build_sides_section(standings: Sequence[Result]) -> Section:
    rows: list[list[Cell]] = [
        [standing["name"], get_side_title(side), *create_rate_cells(standing["by_side"][side])]
        for standing in standings
        for side in SIDES
    ]
    header = ["Policy", "Side", *map(get_metric_heading, RATE_METRICS)]
    return Section(
        "By side", [Table("by_side", "Results from each side.", header, rows, key_count=2)]
    )


def create_rate_cells(record: Result) -> list[Cell]:
    return [cells.create_estimate_cell(key, cells.get_estimate(record, key)) for key in RATE_KEYS]
