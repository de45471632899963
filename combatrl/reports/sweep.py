"""Builds the report of `sweep`."""

from collections.abc import Mapping, Sequence
from typing import Any

from combatrl.evaluation.metrics import get_metric_heading
from combatrl.reports import cells, charts, provenance
from combatrl.reports.document import Block, Cell, Figure, Gallery, Report, Section, Table, Text
from combatrl.reports.glossary import define_terms
from combatrl.reports.layout import to_file_stem
from combatrl.reports.scores import build_interval_figure
from combatrl.storage.plugins import format_command

Result = Mapping[str, Any]
_MAX_CHARTS = 16


def build_sweep_report(result: Result) -> Report:
    finished = [item for item in result["candidates"] if item["status"] == "finished"]
    figures = _plot_settings(result["metric"], [item for item in finished if _get_estimate(item)])
    sweep_file = result["sweep_file"]
    rerun = provenance.build_commands(
        result["search_directory"], format_command("sweep", sweep_file)
    )
    sections = [
        Section("Next", _build_next_blocks(result)),
        Section("Ranking", _build_ranking_blocks(result)),
        Section("By setting", [Gallery(figures)]),
        Section("By seed", [_build_seed_table(result)]),
        provenance.build_provenance_section(
            result, provenance.build_settings_block("The sweep", sweep_file, result["sweep"], rerun)
        ),
    ]
    return Report(f"Sweep {result['name']}", result["verdict"], sections)


def build_score_rows(result: Result) -> list[dict[str, Any]]:
    return [
        {
            "trial": candidate["trial"],
            "is_fresh": is_fresh,
            "training_seed": int(seed),
            "score": score,
        }
        for candidate in result["candidates"]
        for is_fresh, key in enumerate(("scores", "fresh_scores"))
        for seed, score in candidate[key].items()
    ]


def _build_next_blocks(result: Result) -> list[Block]:
    if not (path := result["best_file"]):
        return []
    blocks: list[Block] = [
        Text(f"{path} is the experiment of the top-ranked candidate. To train it:"),
        provenance.build_commands(result["working_directory"], format_command("train", path)),
    ]
    if not result["is_clear"] and len(result["candidates"]) > 1:
        seed_count = min(max(5, 2 * result["seeds"]), 32)
        flags = "--set", f"sweep.seeds={seed_count}", "--set", "sweep.finalists=2"
        command = format_command("sweep", result["sweep_file"], *flags)
        blocks += [
            Text(
                f"To settle which is best, sweep again with {seed_count} seeds and two finalists:"
            ),
            provenance.build_commands(result["search_directory"], command),
        ]
    return blocks


def _build_ranking_blocks(result: Result) -> list[Block]:
    metric, candidates = result["metric"], result["candidates"]
    estimates = [[_get_estimate(item, prefix) for prefix in ("", "fresh_")] for item in candidates]
    scale = cells.compute_scale(metric, (item for pair in estimates for item in pair if item))
    rows: list[list[Cell]] = [
        [
            candidate["label"],
            *(cells.create_estimate_cell(metric, estimate, scale) for estimate in pair),
            candidate["trial"],
            _format_status(candidate),
        ]
        for candidate, pair in zip(candidates, estimates, strict=True)
    ]
    heading = get_metric_heading(metric)
    caption = (
        f"{heading}: the mean over training seeds ({result['seeds']} for each candidate), on the "
        f"same {result['episodes']:,} episodes."
    )
    # A candidate that a scheduler stopped has trained less, so its score is not comparable.
    scores = {
        f"{candidate['trial']}: {candidate['label']}": estimate
        for candidate, (estimate, _) in zip(candidates, estimates, strict=True)
        if estimate and candidate["status"] == "finished"
    }
    header = ["Candidate", heading, "On fresh seeds", "Trial", "Status"]
    figure_caption = f"{caption} Only finished candidates are drawn."
    return [
        Table("ranking", caption, header, rows),
        Gallery(
            [build_interval_figure("ranking", figure_caption, metric, scores)] if scores else []
        ),
        define_terms(metric, "Interval", "Fresh seeds", "Lead"),
    ]


def _build_seed_table(result: Result) -> Table:
    metric = result["metric"]
    rows: list[list[Cell]] = [
        [
            row["trial"],
            f"{row['training_seed']}" + " (fresh)" * row["is_fresh"],
            cells.create_value_cell(metric, row["score"]),
        ]
        for row in build_score_rows(result)
    ]
    header = ["Trial", "Training seed", get_metric_heading(metric)]
    return Table("seeds", "The score of each training seed.", header, rows)


def _plot_settings(metric: str, finished: Sequence[Result]) -> list[Figure]:
    points: dict[str, list[tuple[Any, Result]]] = {}
    for candidate in finished:
        numbers = candidate["numbers"]
        # A numeric choice is plotted under its full key.
        labels = {
            key: param
            for key, param in candidate["params"].items()
            if isinstance(param, str) and not any(key.endswith(name) for name in numbers)
        }
        # With one choice, the ranking's figure already shows the score by its options.
        for key, value in (numbers | (labels if len(candidate["params"]) > 1 else {})).items():
            points.setdefault(key, []).append((value, candidate))
    varied = [key for key in points if len({value for value, _ in points[key]}) > 1]
    return [
        _plot_setting(to_file_stem(f"setting_{index}_{key}"), metric, key, points[key])
        for index, key in enumerate(varied[:_MAX_CHARTS], 1)
    ]


def _plot_setting(name: str, metric: str, key: str, points: Sequence[tuple[Any, Result]]) -> Figure:
    caption = f"{get_metric_heading(metric)} by {key}. Other settings may differ between points."
    if any(isinstance(value, str) for value, _ in points):
        scores = {
            f"{key}={value} ({candidate['trial']})": _get_estimate(candidate)
            for value, candidate in sorted(points, key=lambda point: str(point[0]))
        }
        return build_interval_figure(name, caption, metric, scores)
    estimates = [
        charts.LabelledEstimate(item["trial"].removeprefix("trial_"), **_get_estimate(item))
        for _, item in points
    ]
    chart = charts.plot_score_by_setting(metric, key, [value for value, _ in points], estimates)
    rows = (
        {"trial": item["trial"], key: value, metric: item["score"]}
        | {bound: item[bound] for bound in ("low", "high")}
        for value, item in points
    )
    caption += " Numbers name the trials, and bars are 95% intervals."
    return charts.export_chart(chart, name, caption, rows)


def _get_estimate(candidate: Result, prefix: str = "") -> dict[str, Any]:
    value, low, high = (candidate[prefix + key] for key in ("score", "low", "high"))
    interval = None if low is None else (low, high)
    return {} if value is None else {"value": value, "interval": interval}


def _format_status(candidate: Result) -> str:
    if candidate["status"] == "stopped":
        return f"stopped at {candidate['env_steps']:,} steps"
    return ": ".join(filter(None, (candidate["status"], candidate["error"])))
