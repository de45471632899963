"""Builds the tables and the figure of each pair's results by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from combatrl.evaluation.metrics import NO_WINNER, format_metric, get_metric_heading, is_rate
from combatrl.reports import cells, charts
from combatrl.reports.document import Block, Cell, Figure, Gallery, NumericCell, Table
from combatrl.reports.glossary import define_terms
from combatrl.system.formatting import format_percent

#: By policy and then by opponent, a record with `by_side` and `sides_differ`.
Pairs = Mapping[str, Mapping[str, Mapping[str, Any]]]
_MAX_DRAWN_POLICIES = 8
_SIDE_TITLES = {"team0": "team 0", "team1": "team 1"}


def get_side_title(side: str) -> str:
    return _SIDE_TITLES.get(side, side)


def build_cross_play_blocks(
    pairs: Pairs, opponents: Sequence[str], sides: Sequence[str], metric: str
) -> list[Block]:
    records = [record for row in pairs.values() for record in row.values()]
    results = [result for record in records for result in record["by_side"].values()]
    scale = cells.compute_scale(metric, (cells.get_estimate(result, metric) for result in results))
    has_draws, heading = "draws" in results[0], get_metric_heading(metric)
    blocks: list[Block] = []
    for index, side in enumerate(sides):
        rows: list[list[Cell]] = [
            [name, *(_create_cell(row.get(other), side, metric, scale) for other in opponents)]
            for name, row in pairs.items()
        ]
        caption = f"{heading} by the row as {get_side_title(side)}, against the column."
        header = [f"As {get_side_title(side)}", *opponents]
        blocks.append(Table(f"cross_play_side_{index}", caption, header, rows))
    terms = [metric, *[NO_WINNER] * has_draws]
    terms += ["Sides differ"] * any(record["sides_differ"] for record in records)
    figure = _build_figure(pairs, opponents, sides, metric, has_draws)
    return [*blocks, Gallery([figure]), define_terms(*terms)]


def _create_cell(
    record: Mapping[str, Any] | None, side: str, metric: str, scale: cells.Scale
) -> NumericCell:
    if not (record and (result := record["by_side"].get(side))):
        return cells.EMPTY_CELL
    cell = cells.create_shaded_cell(metric, cells.get_estimate(result, metric), scale)
    cell = cell._replace(text=cell.text + "*" * record["sides_differ"])
    if (draw_rate := result.get("draw_rate")) is None:
        return cell
    details = [*cell.details, *[f"{format_percent(draw_rate)} no winner"] * bool(draw_rate)]
    return cell._replace(details=details, values={**cell.values, "no winner": draw_rate})


def _build_figure(
    pairs: Pairs, opponents: Sequence[str], sides: Sequence[str], metric: str, has_draws: bool
) -> Figure:
    def format_result(result: Mapping[str, Any] | None) -> str:
        if not result:
            return ""
        if not is_rate(metric):
            return format_metric(metric, result[metric])
        text = format_percent(result[metric], 0)
        if result.get("draws"):
            text += f"\n({format_percent(result['draw_rate'], 0)})"
        return text.replace("%", "")

    names, columns, panels = list(pairs)[:_MAX_DRAWN_POLICIES], opponents[:_MAX_DRAWN_POLICIES], {}
    for side in sides:
        results = [
            [pairs[name].get(other, {}).get("by_side", {}).get(side) for other in columns]
            for name in names
        ]
        scores = np.array([[item[metric] if item else np.nan for item in row] for row in results])
        texts = [list(map(format_result, row)) for row in results]
        panels[f"The row as {get_side_title(side)}"] = scores, texts
    caption = f"{get_metric_heading(metric)} by the row against the column, from each side."
    caption += " In brackets, the percentage with no winner." * has_draws
    caption += f" The best {len(columns)} are drawn." * (len(columns) < len(opponents))
    rows = (
        {"entrant": name, "opponent": opponent, "side": side}
        | {key: value for key, value in result.items() if key != "intervals"}
        | {"sides_differ": int(record["sides_differ"])}
        for name, row in pairs.items()
        for opponent, record in row.items()
        for side, result in record["by_side"].items()
    )
    chart = charts.plot_matrices(metric, (names, columns), panels)
    return charts.export_chart(chart, "cross_play", caption, rows)
