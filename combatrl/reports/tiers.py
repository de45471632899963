"""Builds the report of `tiers`."""

from collections.abc import Mapping
from typing import Any

from combatrl.evaluation.metrics import get_metric_heading
from combatrl.reports import cells, charts, provenance
from combatrl.reports.document import Block, Cell, Gallery, Report, Section, Table, Text
from combatrl.reports.glossary import define_terms
from combatrl.reports.scores import build_interval_figure
from combatrl.reports.writer import ReportWriter

Result = Mapping[str, Any]
_RATE_HEADING = "Random-action rate"


def build_tiers_report(result: Result, writer: ReportWriter) -> Report:
    opponents = [[agent_id, ", ".join(names)] for agent_id, names in result["opponents"].items()]
    caption = "The other agents' players. Where there are several, the seed selects one."
    sections = [
        _build_tiers_section(result),
        _build_calibration_section(result),
        Section("Opponents", [Table("opponents", caption, ["Agent", "Players"], opponents)]),
        provenance.build_provenance_section(result, provenance.build_env_block(result, writer)),
    ]
    title = f"Difficulty tiers of {result['run']}"
    return Report(title, result["verdict"], sections, result["notes"], result["flags"])


def _build_tiers_section(result: Result) -> Section:
    metric, scores = result["metric"], {tier["name"]: tier["score"] for tier in result["tiers"]}
    scale = cells.compute_scale(metric, scores.values())
    rows: list[list[Cell]] = [
        [
            tier["name"],
            cells.create_fraction_cell(tier["random_action_rate"])._replace(shade=None),
            cells.create_value_cell(metric, tier["target"]),
            cells.create_estimate_cell(metric, tier["score"], scale),
        ]
        for tier in result["tiers"]
    ]
    header = ["Tier", _RATE_HEADING, "Target", get_metric_heading(metric)]
    caption = "Each tier's score on seeds that calibration did not use."
    blocks: list[Block] = [
        Table("tiers", caption, header, rows),
        Gallery([build_interval_figure("tier_scores", caption, metric, scores)]),
        provenance.describe_seeds(result["first_seed"], result["episodes"]),
        define_terms(metric, "Interval"),
    ]
    return Section("Tiers", blocks)


def _build_calibration_section(result: Result) -> Section:
    metric, points = result["metric"], result["calibration"]
    rates = [point["random_action_rate"] for point in points]
    estimates = [charts.LabelledEstimate("", **point["score"]) for point in points]
    rows = (
        {"random_action_rate": rate} | cells.to_values(point["score"], metric)
        for rate, point in zip(rates, points, strict=True)
    )
    chart = charts.plot_score_by_setting(metric, _RATE_HEADING, rates, estimates)
    caption = "The score at each rate that calibration measured. Bars are 95% intervals."
    explanation = Text(
        "At each decision, a tier takes a uniformly random legal action with the probability of "
        "its random-action rate. The targets divide the range from random play to full strength "
        "into equal steps, and each tier's rate is interpolated from these measurements."
    )
    seeds = provenance.describe_seeds(result["first_calibration_seed"], result["episodes"])
    figure = charts.export_chart(chart, "calibration", caption, rows)
    return Section("Calibration", [explanation, Gallery([figure]), seeds])
