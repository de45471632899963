"""Builds the learning curves of `evaluate` and `plot`, and the report of `plot`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from combatrl.evaluation.learning_curves import Curve, aggregate_curves, extract_curve
from combatrl.evaluation.metrics import RETURN, get_metric_column, get_metric_heading
from combatrl.evaluation.tables import TableName
from combatrl.reports import charts, marl_eval, provenance
from combatrl.reports.cells import create_estimate_cell, create_integer_cell
from combatrl.reports.document import Block, Cell, Figure, Gallery, Report, Section, Table, Text
from combatrl.reports.glossary import define_terms
from combatrl.reports.layout import MARL_EVAL_FILE
from combatrl.reports.scores import build_comparison_blocks, build_interval_figure
from combatrl.reports.writer import ReportWriter
from combatrl.validation.json_files import format_json

Result = Mapping[str, Any]


def build_plot_report(result: Result, writer: ReportWriter) -> Report:
    metric, ranked = result["metric"], [method for method in result["methods"] if method["score"]]
    final_scores = {
        name: {metric: score}
        for method in ranked
        for name, score in zip(method["entrants"], method["run_scores"], strict=True)
    }
    max_steps = min(method["env_steps"] for method in ranked)
    sections = [
        *_build_task_sections(result["across_tasks"]),
        build_learning_section(result, writer, final_scores, max_steps),
        *_build_score_sections(result, ranked),
        provenance.build_provenance_section(
            result, provenance.build_policy_table(result["entrants"])
        ),
    ]
    return Report("Learning curves", result["verdict"], sections, result["notes"])


def build_learning_section(
    result: Result,
    writer: ReportWriter,
    final_scores: Mapping[str, Mapping[str, float]],
    max_steps: float = np.inf,
) -> Section:
    """Also write the curves' rows, and marl-eval's file with each run's `final_scores`."""
    metrics = list(dict.fromkeys((result["metric"], RETURN)))
    rows = [
        {"entrant": name, "method": method["name"], "env_steps": point["env_steps"]}
        | {metric: point.get(metric, np.nan) for metric in metrics}
        for method in result["methods"]
        for name in method["entrants"]
        for point in result["learning_curves"].get(name, ())
    ]
    writer.write_rows(TableName.LEARNING_CURVES, rows)
    tasks = list(dict.fromkeys(method.get("task") for method in result["methods"]))
    figures = [
        figure
        for index, task in enumerate(tasks, 1)
        for metric in metrics
        if (figure := _build_curve_figure(result, metric, task, index * (len(tasks) > 1)))
    ]
    if not figures:
        return Section("Learning", [])
    note = (
        "These are the episodes of training, in which each run sampled its actions, in its own env "
        "and with its own rewards."
    )
    if content := marl_eval.convert_result(result, metrics, final_scores, max_steps):
        writer.add_file(MARL_EVAL_FILE, format_json(content) + "\n")
    return Section("Learning", [Gallery(figures), Text(note), define_terms(*metrics)])


def plot_method_curves(result: Result, metric: str) -> charts.Chart:
    return charts.plot_curves(metric, *_aggregate_methods(result, metric))


def get_method_label(method: Result) -> str:
    """A sweep's candidate is shown by its parameters, followed by its directory."""
    return f"{method['label']} ({method['name']})" if method.get("label") else method["name"]


def _aggregate_methods(
    result: Result, metric: str
) -> tuple[dict[str, np.ndarray], dict[str, list[Curve]]]:
    runs = {}
    for method in result["methods"]:
        points = (result["learning_curves"].get(name, ()) for name in method["entrants"])
        if curves := [curve for run in points if (curve := extract_curve(run, metric))]:
            runs[get_method_label(method)] = curves
    return {name: aggregate_curves(curves, metric) for name, curves in runs.items()}, runs


def _build_task_sections(across_tasks: Result | None) -> list[Section]:
    if not across_tasks:
        return []
    metric, algorithms = across_tasks["metric"], across_tasks["algorithms"]
    caption = (
        f"{get_metric_heading(metric)} in training, across {len(across_tasks['tasks'])} tasks."
    )
    run_scores = {algorithm["name"]: algorithm["run_scores"] for algorithm in algorithms}
    blocks = [
        *_build_score_blocks("task_scores", caption, metric, algorithms),
        define_terms(metric, "Task", "Interval"),
        *build_comparison_blocks(metric, across_tasks["comparisons"], run_scores),
    ]
    return [Section("Across tasks", blocks)]


def _build_score_sections(result: Result, ranked: Sequence[Result]) -> list[Section]:
    metric, blocks = result["metric"], list[Block]()
    tasks = {method["task"]: method["env_steps"] for method in ranked}
    for index, (task, steps) in enumerate(tasks.items(), 1):
        caption = f"{get_metric_heading(metric)} at {steps:,} steps of training in {task}."
        methods = [method for method in ranked if method["task"] == task]
        name = "scores" + f"_task_{index}" * (len(tasks) > 1)
        blocks += _build_score_blocks(name, caption, metric, methods)
    sections = [Section("Scores", [*blocks, define_terms(metric, "Method", "Interval")])]
    if len(tasks) == 1:
        run_scores = {get_method_label(method): method["run_scores"] for method in ranked}
        blocks = build_comparison_blocks(metric, result["comparisons"], run_scores)
        sections.append(Section("Methods", blocks))
    return sections


def _build_score_blocks(
    name: str, caption: str, metric: str, methods: Sequence[Result]
) -> list[Block]:
    scores = {get_method_label(method): method["score"] for method in methods}
    rows: list[list[Cell]] = [
        [label, create_integer_cell(len(method["run_scores"])), create_estimate_cell(metric, score)]
        for method, (label, score) in zip(methods, scores.items(), strict=True)
    ]
    return [
        Table(name, caption, ["Method", "Runs", get_metric_heading(metric)], rows),
        Gallery([build_interval_figure(name, caption, metric, scores)]),
    ]


def _build_curve_figure(
    result: Result, metric: str, task: str | None, task_number: int
) -> Figure | None:
    """`task_number` counts from 1, and is 0 if `task` is the only one."""
    methods = [method for method in result["methods"] if method.get("task") == task]
    aggregates, runs = _aggregate_methods({**result, "methods": methods}, metric)
    if not runs:
        return None
    caption = f"{get_metric_heading(metric)}, in training{f' in {task}' * bool(task_number)}."
    if any(len(curves) > 1 for curves in runs.values()):
        caption += " A line is the interquartile mean of a method's runs, with its 95% interval."
    if any(len({curve.steps[-1] for curve in curves}) > 1 for curves in runs.values()):
        caption += " Thin lines are the runs that outlast the shortest."
    caption += f" The best {charts.MAX_LINES} methods are drawn." * (len(runs) > charts.MAX_LINES)
    rows = (
        dict(zip(("method", "env_steps", metric, "low", "high"), (name, *row), strict=True))
        for name, aggregate in aggregates.items()
        for row in aggregate.T.tolist()
    )
    chart = charts.plot_curves(metric, aggregates, runs)
    name = f"learning_{get_metric_column(metric)}" + f"_task_{task_number}" * bool(task_number)
    return charts.export_chart(chart, name, caption, rows)
