"""Builds the report of `evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from combatrl.evaluation.episode_table import SELF_OPPONENT
from combatrl.evaluation.method_evaluator import MethodEvaluator, collect_flags
from combatrl.evaluation.metrics import (
    format_metric,
    get_metric_heading,
    get_metric_sign,
    get_metric_title,
    list_shown_outcomes,
)
from combatrl.evaluation.verdict import list_unsettled_methods
from combatrl.reports import behaviour, cells, provenance
from combatrl.reports.cross_play import build_cross_play_blocks
from combatrl.reports.document import Block, Cell, Gallery, Report, Section, Table, Text
from combatrl.reports.formulas import build_formula_section
from combatrl.reports.glossary import define_terms
from combatrl.reports.layout import to_file_stem
from combatrl.reports.learning import build_learning_section
from combatrl.reports.scores import build_comparison_blocks, build_interval_figure
from combatrl.reports.writer import ReportWriter
from combatrl.storage.plugins import format_command

Result = Mapping[str, Any]
_MIN_SUGGESTED_SEEDS = 5


def build_evaluation_report(
    result: Result, evaluator: MethodEvaluator, writer: ReportWriter
) -> Report:
    methods, metric = result["methods"], result["metric"]
    # A sweep's candidate and a Tuner's trial have no experiment file of their own.
    experiments = {name: item for name, item in result["experiments"].items() if "run" in item}
    experiment_files, experiment_blocks = _write_experiments(experiments, result, writer)
    sections = [
        _build_outcomes_section(result),
        Section("Methods and seeds", _build_seed_blocks(result, experiment_files)),
        _build_opponents_section(methods, metric),
        _build_cross_play_section(result["cross_play"]),
        build_formula_section(evaluator.config, methods, writer),
        build_learning_section(result, writer, {run["name"]: run for run in result["entrants"]}),
        behaviour.build_replay_section(evaluator, methods, writer),
        behaviour.build_behaviour_section(evaluator, methods),
        behaviour.build_reward_section(methods),
        provenance.build_provenance_section(
            result,
            provenance.describe_seeds(result["first_seed"], result["episodes"]),
            provenance.build_policy_table(result["entrants"]),
            provenance.build_differences_table(result["experiments"]),
            provenance.build_env_block(result, writer),
            *experiment_blocks,
        ),
    ]
    flags = [*collect_flags(methods), *result["cross_play"]["notes"][:1]]
    title = f"Evaluation on {result['env_id']}"
    return Report(title, result["verdict"], sections, result["notes"], flags)


def _build_outcomes_section(result: Result) -> Section:
    methods, metric = result["methods"], result["metric"]
    other_metrics = list_shown_outcomes(methods, metric)
    scale = cells.compute_scale(metric, (method["score"] for method in methods))
    labels = [method["name"] + " (baseline)" * (method["kind"] == "baseline") for method in methods]
    rows: list[list[Cell]] = [
        [
            label,
            cells.create_estimate_cell(metric, method["score"], scale),
            *(cells.create_estimate_cell(key, method["outcomes"][key]) for key in other_metrics),
        ]
        for label, method in zip(labels, methods, strict=True)
    ]
    setting = f"over the same {result['episodes']:,} episodes"
    caption = f"Results {setting}, with each policy playing {', '.join(result['agents'])}."
    header = ["Policy", *map(get_metric_heading, (metric, *other_metrics))]
    scores = {label: method["score"] for label, method in zip(labels, methods, strict=True)}
    figure_caption = f"{get_metric_heading(metric)}, {setting}."
    has_seeds = any(len(method["entrants"]) > 1 for method in methods)
    blocks: list[Block] = [
        Table("outcomes", caption, header, rows),
        Gallery([build_interval_figure("outcomes", figure_caption, metric, scores)]),
        define_terms(metric, *other_metrics, "Interval", "Baseline", *["Method"] * has_seeds),
    ]
    if any(method["kind"] == "trained" and len(method["entrants"]) == 1 for method in methods):
        blocks.append(Text("A single run's interval says nothing about other training seeds."))
    return Section("Outcomes", blocks)


def _build_seed_blocks(result: Result, experiment_files: Mapping[str, Path]) -> list[Block]:
    metric, runs = result["metric"], {run["name"]: run for run in result["entrants"]}
    run_scores = {
        method["name"]: [runs[name][metric] for name in method["entrants"]]
        for method in result["methods"]
    }
    repeated_runs = [run for run in runs.values() if len(run_scores[run["method"]]) > 1]
    estimates = [cells.get_estimate(run, metric) for run in repeated_runs]
    scale = cells.compute_scale(metric, estimates)
    rows: list[list[Cell]] = [
        [run["name"], str(run["training_seed"]), cells.create_estimate_cell(metric, item, scale)]
        for run, item in zip(repeated_runs, estimates, strict=True)
    ]
    header = ["Run", "Training seed", get_metric_heading(metric)]
    return [
        *build_comparison_blocks(metric, result["comparisons"], run_scores),
        *_suggest_more_seeds(result, experiment_files),
        Table("runs", "Each run's own score.", header, rows),
    ]


def _suggest_more_seeds(result: Result, experiment_files: Mapping[str, Path]) -> list[Block]:
    if not (methods := list_unsettled_methods(result)):
        return []
    seed_count = max(_MIN_SUGGESTED_SEEDS, *(2 * len(method["entrants"]) for method in methods))
    advice = f"To settle the comparison, train {seed_count} seeds of each method and compare those"
    if not all(method["name"] in experiment_files for method in methods):
        return [Text(f"{advice}. Use --num-samples, or `seeds` in a sweep.")]
    commands, directories = [], []
    for path in (experiment_files[method["name"]] for method in methods):
        directories.append(directory := path.parents[1] / "runs" / path.stem)
        flags = "--num-samples", seed_count, "--out", directory
        commands.append(format_command("train", path, *flags))
    scripted = (m["name"] for m in result["methods"] if m["kind"] == "scripted")
    is_other_env = any(run.get("trained_elsewhere") for run in result["entrants"])
    env_flags = ["--env-config", path.with_stem("env")] * is_other_env
    arguments = *directories, *scripted, "--metric", result["metric"], *env_flags
    commands.append(format_command("evaluate", *arguments))
    return [Text(f"{advice}:"), provenance.build_commands(result["working_directory"], *commands)]


def _build_opponents_section(methods: Sequence[Result], metric: str) -> Section:
    opponents = methods[0]["by_opponent"]
    if len(opponents) == 1:
        single_note = Text(f"Every episode was against {next(iter(opponents))}.")
        return Section("By opponent", [] if SELF_OPPONENT in opponents else [single_note])
    scale = cells.compute_scale(
        metric, (estimate for method in methods for estimate in method["by_opponent"].values())
    )
    rows: list[list[Cell]] = [
        [
            name,
            cells.create_integer_cell(estimate["matches"]),
            *(
                cells.create_shaded_cell(metric, method["by_opponent"].get(name), scale)
                for method in methods
            ),
        ]
        for name, estimate in opponents.items()
    ]
    header = ["Opponents", "Episodes", *(method["name"] for method in methods)]
    worst = min(opponents, key=lambda name: get_metric_sign(metric) * opponents[name]["value"])
    worst_score = f"{format_metric(metric, opponents[worst]['value'])} {get_metric_title(metric)}"
    note = f"{methods[0]['name']} does worst against {worst}: {worst_score}."
    table = Table("by_opponent", f"{get_metric_heading(metric)}, by opponents.", header, rows)
    return Section("By opponent", [Text(note), table])


def _build_cross_play_section(cross_play: Result) -> Section:
    if not (pairs := cross_play["cells"]):
        return Section("Cross-play", [])
    names, sides = cross_play["policies"], cross_play["sides"]
    if cross_play["has_teams"]:
        note = (
            "Each policy controls a whole team, which may include roles and a side that it never "
            f"trained on. Each pair plays the same {cross_play['episodes']} seeds from both sides."
        )
    else:
        note = (
            f"One policy plays {sides[0]} and the other plays all other agents, on the same "
            f"{cross_play['episodes']} seeds. Rows are on equal terms within a column."
        )
    if any(other not in row for name, row in pairs.items() for other in names if other != name):
        note += " A dash marks a policy that does not fit those agents."
    blocks = build_cross_play_blocks(pairs, names, sides, cross_play["metric"])
    return Section("Cross-play", [Text(note), *map(Text, cross_play["notes"]), *blocks])


def _write_experiments(
    experiments: Mapping[str, Result], result: Result, writer: ReportWriter
) -> tuple[dict[str, Path], list[Block]]:
    """Return each method's experiment file, and a block with the commands that train its runs."""
    paths, blocks = {}, []
    for index, (method, experiment) in enumerate(experiments.items(), 1):
        stem = to_file_stem(f"method_{index}_{method}")
        paths[method] = path = provenance.write_settings(writer, stem, {stem: experiment})
        seeds = (run["training_seed"] for run in result["entrants"] if run["method"] == method)
        commands = provenance.build_commands(
            result["working_directory"],
            *(format_command("train", path, *["--seed", s] * (s is not None)) for s in seeds),
        )
        title = f"The experiment of {method}"
        blocks.append(provenance.build_settings_block(title, path, {stem: experiment}, commands))
    return paths, blocks
