"""Converts a result to the JSON layout of marl-eval (Gorsane et al. 2022, arXiv:2209.10485)."""

from collections.abc import Mapping, Sequence
from typing import Any

from combatrl.evaluation.learning_curves import create_common_grid, extract_curve


def convert_result(
    result: Mapping[str, Any],
    metrics: Sequence[str],
    final_scores: Mapping[str, Mapping[str, float]],
    max_steps: float,
) -> dict[str, Any] | None:
    """Return `{env: {task: {algorithm: {run: {step: {metric: [value]}}}}}}`.

    marl-eval needs the same run names, steps and metrics throughout. So the curves are interpolated
    at steps that all cover, and None is returned if there are no such steps or metrics.
    """
    points = {name: run for name, run in result["learning_curves"].items() if name in final_scores}
    curves = {
        (name, metric): curve
        for name in points
        for metric in metrics
        if (curve := extract_curve(points[name], metric))
    }
    metrics = [metric for metric in metrics if all((name, metric) in curves for name in points)]
    if not (points and metrics and len(grid := create_common_grid([*curves.values()], max_steps))):
        return None

    def convert_run(name: str) -> dict[str, Any]:
        def get_values(steps: float, scores: Mapping[str, float]) -> dict[str, list[float]]:
            # marl-eval adds the prefix `mean_` itself.
            return {
                metric.removeprefix("mean_"): [
                    scores.get(metric, float(curves[name, metric].interpolate(steps)))
                ]
                for metric in metrics
            }

        logged = {
            f"step_{index}": {"step_count": int(steps), **get_values(steps, {})}
            for index, steps in enumerate(grid, 1)
        }
        return logged | {"absolute_metrics": get_values(grid[-1], final_scores[name])}

    tasks: dict[str, dict[str, Any]] = {}
    for method in result["methods"]:
        for index, name in enumerate(filter(points.__contains__, method["entrants"]), 1):
            task = tasks.setdefault(result.get("env_id") or method["task"], {})
            # marl-eval rejects a comma in an algorithm's name.
            algorithm = method["algorithm" if result.get("across_tasks") else "name"]
            task.setdefault(algorithm.replace(",", ";"), {})[f"run_{index}"] = convert_run(name)
    return {"combatrl": tasks}
