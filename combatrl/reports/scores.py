"""Builds the figures and tables that compare scores, for `evaluate`, `plot` and the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from combatrl.evaluation.metrics import format_lead, get_metric_heading, is_rate
from combatrl.evaluation.stats.aggregates import compute_performance_profile
from combatrl.reports import charts
from combatrl.reports.cells import create_estimate_cell, to_values
from combatrl.reports.document import Block, Cell, Figure, Gallery, NumericCell, Table
from combatrl.reports.glossary import define_terms

Result = Mapping[str, Any]
_IMPROVEMENT, _PROFILE_POINTS = "probability_of_improvement_rate", 101


def build_interval_figure(
    name: str,
    caption: str,
    metric: str,
    estimates: Mapping[str, Result],
    reference: float | None = None,
) -> Figure:
    """Plot the estimates by label, with a vertical line at `reference`."""
    points = [charts.LabelledEstimate(k, v["value"], v["interval"]) for k, v in estimates.items()]
    chart = charts.plot_intervals(metric, points[: charts.MAX_ROWS], reference)
    caption += " Bars are 95% intervals." * any(point.interval for point in points)
    caption += f" The first {charts.MAX_ROWS} are drawn." * (len(points) > charts.MAX_ROWS)
    rows = ({"name": label} | to_values(estimate, metric) for label, estimate in estimates.items())
    return charts.export_chart(chart, name, caption, rows)


def build_comparison_blocks(
    metric: str, comparisons: Sequence[Result], run_scores: Mapping[str, Sequence[float]]
) -> list[Block]:
    """Return the leads and, over the methods with several `run_scores`, their two figures."""
    probabilities = {
        f"{pair['better']} over {pair['worse']}": pair["probability_of_improvement"]
        for pair in comparisons
        if "probability_of_improvement" in pair
    }
    rows: list[list[Cell]] = [
        [pair["better"], pair["worse"], _create_lead_cell(metric, pair)]
        + [create_estimate_cell(_IMPROVEMENT, pair.get("probability_of_improvement"))]
        * bool(probabilities)
        for pair in comparisons
    ]
    terms = ["Lead"] * bool(rows) + ["Probability of improvement"] * bool(probabilities)
    caption = f"{get_metric_heading(metric)}: leads between methods."
    caption += " They hold jointly at 95%." * any(pair["interval"] for pair in comparisons)
    blocks: list[Block] = [
        Table("leads", caption, ["Method", "Against", *terms], rows, key_count=2)
    ]
    figures = []
    if probabilities:
        caption = f"Probability of improvement, by {get_metric_heading(metric).lower()}."
        name = "probability_of_improvement"
        figures.append(build_interval_figure(name, caption, _IMPROVEMENT, probabilities, 0.5))
    if scores := {name: np.array(runs) for name, runs in run_scores.items() if len(runs) > 1}:
        figures.append(_build_profile_figure(metric, scores))
        terms.append("Performance profile")
    return [*blocks, Gallery(figures), define_terms(*terms)]


def _create_lead_cell(metric: str, pair: Result) -> Cell:
    interval = " to ".join(format_lead(metric, bound) for bound in pair["interval"] or ())
    values = to_values({"value": pair["lead"], "interval": pair["interval"]})
    return NumericCell(format_lead(metric, pair["lead"]), values, [interval] * bool(interval))


def _build_profile_figure(metric: str, scores: Mapping[str, np.ndarray]) -> Figure:
    all_scores = np.concatenate([*scores.values()])
    margin = 0.05 * (np.ptp(all_scores) or 1)
    low, high = (
        (0, 1) if is_rate(metric) else (all_scores.min() - margin, all_scores.max() + margin)
    )
    thresholds = np.union1d(np.linspace(low, high, _PROFILE_POINTS), all_scores)
    profiles = {
        name: np.vstack([thresholds, compute_performance_profile(run_scores, thresholds).T])
        for name, run_scores in scores.items()
    }
    caption = "Performance profiles. Bands are 95% intervals over runs."
    caption += f" The best {charts.MAX_LINES} are drawn." * (len(scores) > charts.MAX_LINES)
    rows = (
        dict(zip(("method", "threshold", "fraction", "low", "high"), (name, *row), strict=True))
        for name, profile in profiles.items()
        for row in profile.T.tolist()
    )
    chart = charts.plot_profiles(metric, profiles)
    return charts.export_chart(chart, "performance_profiles", caption, rows)
