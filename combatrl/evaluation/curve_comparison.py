"""Compares methods by their training metrics, at one step count in each task."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from combatrl.evaluation.learning_curves import (
    Curve,
    extract_curve,
    list_common_metrics,
    read_points,
)
from combatrl.evaluation.metrics import (
    choose_default_metric,
    format_estimate,
    get_metric_sign,
    is_rate,
)
from combatrl.evaluation.runs import EvaluatedPolicy, describe_policy
from combatrl.evaluation.stats.aggregates import estimate_from_runs
from combatrl.evaluation.task_comparison import compare_across_tasks, group_tasks, name_algorithms
from combatrl.evaluation.verdict import compare_pairs, describe_ranking, list_caveats
from combatrl.validation.errors import InputError, match_choice, prefix_errors


def compare_curves(
    methods: Mapping[str, Sequence[EvaluatedPolicy]], metric: str | None, steps: int | None
) -> dict[str, Any]:
    """Return the result of `plot`. `steps` defaults to the most that a task's runs all reached."""
    points = {run.name: read_points(run) for run in chain(*methods.values())}
    notes = [
        f"{name} has logged no episode, so it is omitted." for name in points if not points[name]
    ]
    if len(notes) == len(points):
        raise InputError(f"{next(iter(points))} has logged no finished episode to plot.")
    points = {name: run_points for name, run_points in points.items() if run_points}
    metric = _choose_metric(list_common_metrics(points.values()), metric)
    curves = {name: curve for name in points if (curve := extract_curve(points[name], metric))}
    methods = {
        name: logged
        for name, runs in methods.items()
        if (logged := [run for run in runs if run.name in curves])
    }
    last_steps = {name: int(curve.steps[-1]) for name, curve in curves.items()}
    tasks, _ = group_tasks(methods, metric)
    algorithms = name_algorithms(tasks) if len(tasks) > 1 else {}
    estimates, results = {}, list[dict[str, Any]]()
    for task, task_methods in tasks.items():
        ends = {run.name: last_steps[run.name] for run in chain(*task_methods.values())}
        shortest = min(ends, key=ends.__getitem__)
        step_count = ends[shortest] if steps is None else steps
        if steps is None and step_count < 0.9 * max(ends.values()):
            notes.append(
                f"Scores are compared at {step_count:,} steps, where {shortest} ends. "
                "--steps chooses another step count."
            )
        for name, runs in task_methods.items():
            results.append(
                {"name": name, "kind": "trained", "score": None, "label": runs[0].label}
                | {"entrants": [run.name for run in runs], "env_steps": step_count}
                | {"task": task, "algorithm": algorithms.get(name, name)}
            )
            if all(_covers(curves[run.name], step_count) for run in runs):
                scores = np.array([curves[run.name].interpolate(step_count) for run in runs])
                estimates[name] = estimate_from_runs(scores, is_rate(metric))
                results[-1] |= {"score": estimates[name].to_dict(), "run_scores": scores.tolist()}
            else:
                notes.append(
                    f"{name} is not ranked: a run of it has no score at {step_count:,} steps."
                )
    if not estimates:
        raise InputError(
            f"--steps: no method has a score at {step_count:,} steps for all its runs. "
            f"The shortest run ends at {min(last_steps.values()):,}."
        )
    ranked = [result for result in results if result["score"]]
    ranked.sort(key=lambda item: (item["task"], -get_metric_sign(metric) * item["score"]["value"]))
    step_counts = {method["env_steps"] for method in ranked}
    _, differences = group_tasks({name: methods[name] for name in estimates}, metric)
    comparisons = [] if differences else compare_pairs(ranked, estimates, metric)
    across_tasks = compare_across_tasks(ranked, curves, metric) if differences else None
    if across_tasks:
        ranking = (across_tasks[key] for key in ("algorithms", "comparisons", "metric"))
        verdict = f"Across {len(across_tasks['tasks'])} tasks, {describe_ranking(*ranking)[0]}"
        notes += [
            f"{name} is not ranked across tasks: it lacks equally many runs in every task."
            for name in across_tasks["omitted"]
        ]
    elif differences:
        verdict = "The methods trained in different envs, so their training scores rank none."
        notes.append(
            f"The envs differ in {', '.join(differences)}. To rank algorithms across envs, give "
            "each of them equally many seeds in every env. `combatrl evaluate RUN... --env-config "
            "FILE` compares the runs in one env."
        )
    elif comparisons:
        ranking_text, _ = describe_ranking(ranked, comparisons, metric)
        verdict = f"At {min(step_counts):,} steps of training, {ranking_text}"
    else:
        score = format_estimate(metric, ranked[0]["score"])
        verdict = f"{ranked[0]['name']}: {score} at {min(step_counts):,} steps of training."
    entrants = [
        describe_policy(run)
        | {
            "method": name,
            "env_id": str(run.env_settings["env"]),
            "env_steps": last_steps[run.name],
        }
        for name, runs in methods.items()
        for run in runs
    ]
    return {
        "verdict": verdict,
        "notes": notes + list_caveats(entrants),
        "metric": metric,
        "env_steps": min(step_counts) if len(step_counts) == 1 else None,
        "methods": ranked + [result for result in results if not result["score"]],
        "comparisons": comparisons,
        "across_tasks": across_tasks,
        "entrants": entrants,
        "learning_curves": points,
    }


def _choose_metric(names: Sequence[str], requested: str | None) -> str:
    if not names:
        raise InputError("the runs have logged no metric in common. Plot them separately.")
    with prefix_errors("--metric"):
        return match_choice("metric", requested or choose_default_metric(names), names)


def _covers(curve: Curve, steps: int) -> bool:
    return bool(curve.steps[0] <= steps <= curve.steps[-1])
