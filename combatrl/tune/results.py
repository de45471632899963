"""A sweep's results as text, CSV, JSON, a report and an experiment file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from combatrl.evaluation.metrics import format_interval, format_lead, format_metric, is_rate
from combatrl.experiments.dependencies import Dependencies
from combatrl.reports.exports import format_csv
from combatrl.reports.layout import REPORT_ENTRIES
from combatrl.reports.provenance import collect_provenance
from combatrl.reports.sweep import build_score_rows, build_sweep_report
from combatrl.reports.writer import create_report
from combatrl.storage.run_layout import EXPERIMENT_FILE, RANKING_FILE
from combatrl.system.formatting import align_columns
from combatrl.tune.outputs import SweepOutputs
from combatrl.tune.ranking import CandidateResult, Scores, compute_lead_interval
from combatrl.tune.space import format_params
from combatrl.tune.sweep_file import Sweep
from combatrl.validation.json_files import format_json
from combatrl.validation.yaml_files import format_yaml, read_yaml

SWEEP_FORMAT = 1
BEST_FILE, RANKING_TABLE_FILE = "best.yaml", "ranking.csv"
RESULT_FILE = "sweep_result.json"


def summarize_sweep(sweep: Sweep, ranking: Sequence[CandidateResult]) -> dict[str, Any]:
    finished = [candidate for candidate in ranking if candidate.status == "finished"]
    is_complete = not any(candidate.status == "unfinished" for candidate in ranking)
    final_scores = [candidate.final_scores for candidate in finished if candidate.final_scores]
    lead_interval = (
        compute_lead_interval(
            final_scores[0],
            final_scores[1],
            sweep.mode,
            len(final_scores) * (len(final_scores) - 1) // 2,
        )
        if len(final_scores) > 1
        else None
    )
    return {
        "format_version": SWEEP_FORMAT,
        "name": sweep.name,
        "metric": sweep.metric,
        "mode": sweep.mode,
        "seeds": sweep.settings.seeds,
        "episodes": sweep.settings.episodes,
        "best": finished[0].params if finished and is_complete else None,
        "lead": lead_interval,
        "is_clear": bool(lead_interval and lead_interval[0] > 0),
        "verdict": _describe_verdict(sweep, finished, lead_interval)
        if is_complete
        else "The sweep is unfinished.",
        "candidates": [_build_row(rank, candidate) for rank, candidate in enumerate(ranking, 1)],
    }


def format_ranking_table(sweep: Sweep, ranking: Sequence[CandidateResult]) -> list[str]:
    rows = [["", "trial", "candidate", f"{sweep.metric}, 95% interval", "on fresh seeds"]]
    for rank, candidate in enumerate(ranking, 1):
        status_texts = {
            "stopped": f"stopped at {candidate.env_steps:,} steps",
            "unfinished": "unfinished",
            "failed": f"failed: {candidate.error}",
        }
        last = status_texts.get(candidate.status) or _format_scores(
            sweep.metric, candidate.final_scores
        )
        rows.append(
            [
                str(rank),
                candidate.trial_name,
                format_params(candidate.params),
                _format_scores(sweep.metric, candidate.scores),
                last,
            ]
        )
    return align_columns(rows)


def format_files(
    sweep: Sweep, summary: dict[str, Any], dependencies: Dependencies
) -> dict[str, str]:
    """Return the content of the ranking's files, and of best.yaml if there is a best."""
    rows = [
        {**{k: v for k, v in row.items() if not isinstance(v, dict)}, **row["params"]}
        for row in summary["candidates"]
    ]
    files = {RANKING_TABLE_FILE: format_csv(rows), RANKING_FILE: format_json(summary) + "\n"}
    if summary["best"]:
        experiment = sweep.build_candidate(summary["best"]).experiment
        files[BEST_FILE] = format_yaml({sweep.name: dependencies.pin(experiment.to_dict())})
    return files


def build_report_content(
    sweep: Sweep,
    summary: dict[str, Any],
    command: str,
    directory: Path,
    search_paths: Sequence[Path],
) -> dict[str, Any]:
    """Relative paths in the sweep file are resolved from the first of `search_paths`."""
    candidates = [
        row
        | {
            "label": format_params(row["params"]),
            "numbers": sweep.get_numeric_settings(row["params"])
            if row["status"] == "finished"
            else {},
        }
        for row in summary["candidates"]
    ]
    provenance = collect_provenance(
        command,
        sweep=read_yaml(directory / EXPERIMENT_FILE, limit_size=False),
        sweep_file=str((directory / EXPERIMENT_FILE).absolute()),
        search_directory=str(next(iter(search_paths), Path()).absolute()),
        best_file=str(directory / BEST_FILE) if summary["best"] else None,
    )
    return summary | {"candidates": candidates} | provenance


def write_report(result: dict[str, Any], directory: Path, outputs: SweepOutputs) -> None:
    with create_report(directory) as writer:
        writer.write_rows("scores", build_score_rows(result))
        writer.write_documents(build_sweep_report(result), RESULT_FILE, result)
        outputs.replace_report(directory, writer.directory, (*REPORT_ENTRIES, RESULT_FILE))


def _describe_verdict(
    sweep: Sweep, finished: Sequence[CandidateResult], lead_interval: tuple[float, float] | None
) -> str:
    if not finished:
        return "No candidate finished."
    best = format_params(finished[0].params)
    scores = [candidate.scores and candidate.scores.mean for candidate in finished]
    if len(finished) == 1:
        verdict = f"Only {best} finished."
    elif scores[0] == scores[1] and not lead_interval:
        verdict = (
            f"{best} ties with {format_params(finished[1].params)} and cannot be told from it."
        )
    elif sweep.settings.seeds == 1:
        verdict = f"{best} scored best, but one training seed cannot tell it from the next."
    elif not lead_interval:
        verdict = f"{best} scored best, but without two finalists it cannot be told from the next."
    else:
        other = format_params(finished[1].params)
        lead_text = " to ".join(format_lead(sweep.metric, bound) for bound in lead_interval)
        lead_text += " percentage points" * is_rate(sweep.metric)
        verdict = f"{best} is the best: on fresh seeds it leads {other} by {lead_text}."
        if lead_interval[0] <= 0:
            verdict = (
                f"{best} ranks first, but cannot be told from {other}: its lead is {lead_text}."
            )
    if keys := sweep.differing_env_keys:
        verdict += f" Each was judged with its own {' and '.join(keys)}."
    return verdict


def _build_row(rank: int, candidate: CandidateResult) -> dict[str, Any]:
    row: dict[str, Any] = {"rank": rank, "trial": candidate.trial_name, "params": candidate.params}
    for prefix, scores in (("", candidate.scores), ("fresh_", candidate.final_scores)):
        low, high = (scores and scores.interval) or (None, None)
        row |= {
            f"{prefix}score": scores and scores.mean,
            f"{prefix}low": low,
            f"{prefix}high": high,
        }
        row[f"{prefix}scores"] = scores.by_seed if scores else {}
    return row | {
        "status": candidate.status,
        "env_steps": candidate.env_steps,
        "error": candidate.error,
    }


def _format_scores(metric: str, scores: Scores | None) -> str:
    if not scores:
        return ""
    interval = format_interval(metric, scores.interval)
    return format_metric(metric, scores.mean) + f" ({interval})" * bool(interval)
