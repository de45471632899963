"""Builds the report of `verify`."""

from collections.abc import Mapping
from typing import Any

from combatrl.evaluation.method_evaluator import MethodEvaluator, collect_flags
from combatrl.reports import provenance
from combatrl.reports.behaviour import build_behaviour_section, build_replay_section
from combatrl.reports.cells import create_estimate_cell
from combatrl.reports.document import Block, Cell, NumericCell, Report, Section, Table
from combatrl.reports.formulas import build_formula_section
from combatrl.reports.glossary import define_terms
from combatrl.reports.writer import ReportWriter
from combatrl.system.formatting import format_probability

Result = Mapping[str, Any]


def build_verification_report(
    result: Result, evaluator: MethodEvaluator, writer: ReportWriter
) -> Report:
    methods = result["methods"]
    sections = [
        Section("Satisfaction", _build_satisfaction_blocks(result)),
        build_formula_section(evaluator.config, methods, writer),
        build_replay_section(evaluator, methods, writer),
        build_behaviour_section(evaluator, methods),
        provenance.build_provenance_section(
            result,
            provenance.describe_seeds(result["first_seed"], result["episodes"]),
            provenance.build_policy_table(result["entrants"]),
            provenance.build_env_block(result, writer),
        ),
    ]
    unmet = [
        f"{threshold['agent']} {threshold['requires']} is not met."
        for threshold in result["thresholds"]
        if not threshold["met"]
    ]
    notes = list(result["notes"])
    if not result["exact"]:
        notes.append(f"Not solved exactly: {result['why_not_exact']}.")
    title = f"Verification of {result['policy']} on {result['env_id']}"
    return Report(title, result["verdict"], sections, notes, unmet + collect_flags(methods))


def _build_satisfaction_blocks(result: Result) -> list[Block]:
    columns, terms = {}, ["Satisfaction", "Interval"]
    if result["exact"]:
        columns = {"Exact": "satisfaction", "Best response": "best_response", "Gain": "gains"}
        terms += ["Best response", "Gain", "NashConv"]
    elif "deviation" in result:
        columns = {"Trained deviation": "deviation", "Gain, at least": "gain_lower_bounds"}
        terms += ["Trained deviation", "Gain", "NashConv"]
    rows: list[list[Cell]] = []
    for agent, rate in result["sampled"].items():
        interval = result["intervals"][agent]
        sampled = create_estimate_cell(
            "satisfied_rate", {"value": rate, "interval": interval}, (0, 1)
        )
        details = [" to ".join(map(format_probability, interval))]
        values = (result[key][agent] for key in columns.values())
        cells = [NumericCell(format_probability(value), {"": value}) for value in values]
        rows.append(
            [agent, sampled._replace(text=format_probability(rate), details=details), *cells]
        )
    caption = (
        f"Each agent's satisfaction. The intervals are from {result['episodes']:,} episodes, and "
        "hold jointly at 95%."
    )
    thresholds = [
        [threshold["agent"], threshold["requires"], "met" if threshold["met"] else "not met"]
        for threshold in result["thresholds"]
    ]
    return [
        Table("satisfaction", caption, ["Agent", "Sampled", *columns], rows),
        Table(
            "thresholds", "The required satisfaction.", ["Agent", "Requires", "Result"], thresholds
        ),
        define_terms(*terms),
    ]
