"""Reads the metrics that runs logged in training, and aggregates them over seeds."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from combatrl.evaluation.metrics import LENGTH, RETURN, is_rate
from combatrl.evaluation.runs import EvaluatedPolicy
from combatrl.evaluation.stats.aggregates import estimate_from_runs
from combatrl.storage.run_layout import ENV_STEPS, POLICIES, list_policy_metadata_files
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json, read_json_lines

#: `env_steps` and the value of each metric at one training iteration.
Point = dict[str, Any]
#: The key of a sweep's rows that has each seed's training metrics.
TRAINING_METRICS = "training"
_MAX_POINTS, _GRID_SIZE = 200, 60
_TAIL_BYTES = 1 << 16
_TOTAL_RETURN, _EPISODE_LENGTH = "episode_return_mean", "episode_len_mean"
_AGENT_RETURNS, _POLICY_RETURNS = "agent_episode_returns_mean", "module_episode_returns_mean"


class Curve(NamedTuple):
    """One run's finite values of one metric."""

    steps: np.ndarray
    values: np.ndarray

    def interpolate(self, steps: Any) -> Any:
        return np.interp(steps, self.steps, self.values)


def select_episode_metrics(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of an `env_runners` result that `read_points` uses."""
    keys = (_TOTAL_RETURN, _EPISODE_LENGTH, _AGENT_RETURNS, _POLICY_RETURNS)
    return {key: value for key, value in results.items() if key in keys or is_rate(key)}


def read_points(run: EvaluatedPolicy, tail_bytes: int | None = None) -> list[Point]:
    """Return the metrics of evenly spaced iterations, including the last. `run` may be training."""
    if not (run.metrics_path and run.metrics_path.exists()):
        return []
    points, agent_counts = [], _count_agents_by_policy(run.directory)
    for row in read_json_lines(run.metrics_path, allow_partial_line=True, tail_bytes=tail_bytes):
        if not run.sweep_metric:
            values = _extract_metrics(row.get("env_runners"), agent_counts)
        elif TRAINING_METRICS in row:
            values = _extract_metrics(row[TRAINING_METRICS].get(str(run.seed)), agent_counts)
        else:
            # Sweeps of releases up to 0.2 logged only their evaluation scores.
            values = {run.sweep_metric: row.get("scores", {}).get(str(run.seed))}
        values = {key: value for key, value in values.items() if _is_finite(value)}
        if values and _is_finite(row.get(ENV_STEPS)):
            points.append({"env_steps": row[ENV_STEPS], **values})
    return points[:: -(len(points) // _MAX_POINTS + 1)][::-1]


def read_last_point(run: EvaluatedPolicy) -> Point | None:
    """Parse the whole log only if its tail has no point, or to give an error its line number."""
    with suppress(InputError):
        if points := read_points(run, _TAIL_BYTES):
            return points[-1]
    return next(reversed(read_points(run)), None)


def list_common_metrics(runs: Iterable[Sequence[Point]]) -> list[str]:
    """Return the metrics that every one of `runs` logged."""
    keys = [dict.fromkeys(key for point in points for key in point) for points in runs]
    return [key for key in keys[0] if key != "env_steps" and all(key in other for other in keys)]


def extract_curve(points: Sequence[Point], metric: str) -> Curve | None:
    values = {p["env_steps"]: p[metric] for p in points if p.get(metric) is not None}
    return Curve(*np.array(sorted(values.items()), float).T) if values else None


def create_common_grid(curves: Sequence[Curve], max_steps: float = math.inf) -> np.ndarray:
    """Return evenly spaced step counts that all `curves` cover, so that none is extrapolated."""
    start = max(curve.steps[0] for curve in curves)
    end = min(max_steps, *(curve.steps[-1] for curve in curves))
    return np.unique(np.linspace(start, end, _GRID_SIZE * (start <= end)).round())


def aggregate_curves(curves: Sequence[Curve], metric: str) -> np.ndarray:
    """Return `[4, points]`: steps, the interquartile mean over runs, and its interval or NaN."""
    steps = curves[0].steps if len(curves) == 1 else create_common_grid(curves)
    scores = np.array([curve.interpolate(steps) for curve in curves])
    estimates = [estimate_from_runs(column, is_rate(metric)) for column in scores.T]
    rows = [(item.value, *(item.interval or (math.nan, math.nan))) for item in estimates]
    return np.vstack([steps, np.reshape(rows, (-1, 3)).T])


def _extract_metrics(results: Any, agent_counts: Mapping[str, int]) -> dict[str, Any]:
    if not isinstance(results, dict):
        return {}
    rates = {key: value for key, value in results.items() if is_rate(key)}
    mean_return = _compute_mean_return(results, agent_counts)
    return rates | {RETURN: mean_return, LENGTH: results.get(_EPISODE_LENGTH)}


def _compute_mean_return(results: Mapping[str, Any], agent_counts: Mapping[str, int]) -> Any:
    """Return the mean over agents, as an evaluation does. `episode_return_mean` is their sum."""
    for key, weights in ((_AGENT_RETURNS, {}), (_POLICY_RETURNS, agent_counts)):
        if returns := {k: v for k, v in results.get(key, {}).items() if _is_finite(v)}:
            counts = [weights.get(name) or 1 for name in returns]
            return float(np.average([*returns.values()], weights=counts))
    return results.get(_TOTAL_RETURN)


def _count_agents_by_policy(directory: Path | None) -> dict[str, int]:
    """Return an empty map before the first checkpoint, which weights all policies equally."""
    counts = {}
    for path in list_policy_metadata_files(directory / POLICIES) if directory else ():
        with suppress(InputError):
            counts[path.parent.name] = len(read_json(path).get("seats", ()))
    return counts


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
