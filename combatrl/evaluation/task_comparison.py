"""Compares algorithms across tasks by their normalized scores (Agarwal et al. 2021).

A task is an env with its settings. An algorithm has one method in each task.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from combatrl.envs.config.base import REPLAY_KEYS, REWARD_KEYS
from combatrl.evaluation.learning_curves import Curve
from combatrl.evaluation.metrics import RETURN, get_metric_column, get_metric_sign, is_rate
from combatrl.evaluation.runs import EvaluatedPolicy
from combatrl.evaluation.stats.aggregates import estimate_from_runs
from combatrl.evaluation.verdict import compare_pairs
from combatrl.validation.settings import flatten_settings, list_differing_keys

#: By task and then by method, the method's runs.
Tasks = dict[str, dict[str, Sequence[EvaluatedPolicy]]]
Method = Mapping[str, Any]


def group_tasks(
    methods: Mapping[str, Sequence[EvaluatedPolicy]], metric: str
) -> tuple[Tasks, list[str]]:
    """Return the tasks and the env keys in which they differ. Rewards matter only to the return."""
    ignored_keys = ("seed", *REPLAY_KEYS, *(() if metric == RETURN else REWARD_KEYS))
    settings = {
        name: {key: value for key, value in runs[0].env_settings.items() if key not in ignored_keys}
        for name, runs in methods.items()
    }
    tasks, task_names = Tasks(), dict[str, str]()
    for name, env in settings.items():
        if (key := json.dumps(env, sort_keys=True, default=str)) not in task_names:
            env_id = str(env.get("env_id") or env.get("env"))
            task_names[key] = f"{env_id} ({name})" if env_id in tasks else env_id
        tasks.setdefault(task_names[key], {})[name] = methods[name]
    keys = sorted(list_differing_keys([*settings.values()]))
    return tasks, ["env"] if "env" in keys else keys


def name_algorithms(tasks: Tasks) -> dict[str, str]:
    """Return each method's algorithm.

    That is its `run` if that differs between all methods of a task, so that hyperparameters may be
    tuned for each task. Otherwise it is the values of the settings that differ within a task.
    """
    settings = {
        name: flatten_settings({**(runs[0].experiment or {}), "candidate": None}, ".")
        for methods in tasks.values()
        for name, runs in methods.items()
    }
    groups = [[settings[name] for name in methods] for methods in tasks.values()]
    if all(len({str(item.get("run")) for item in group}) == len(group) for group in groups):
        return {name: str(item.get("run", name)) for name, item in settings.items()}
    keys = dict.fromkeys(chain(*map(list_differing_keys, groups)))
    return {
        name: ", ".join(f"{key.removeprefix('config.')}={item[key]}" for key in keys if key in item)
        or "defaults"
        for name, item in settings.items()
    }


def compare_across_tasks(
    methods: Sequence[Method], curves: Mapping[str, Curve], metric: str
) -> dict[str, Any] | None:
    """Rank the algorithms that have equally many runs in every task, if there are two or more."""
    tasks = sorted({method["task"] for method in methods})
    bounds = {
        task: _find_bounds([method for method in methods if method["task"] == task], curves)
        for task in tasks
    }
    low, high = np.array([(0, 1) if is_rate(metric) else bounds[task] for task in tasks]).T
    metric = metric if is_rate(metric) else f"normalized_{get_metric_column(metric)}"
    groups: dict[str, list[Method]] = {}
    for method in sorted(methods, key=lambda method: method["task"]):
        groups.setdefault(method["algorithm"], []).append(method)
    estimates, ranked = {}, list[dict[str, Any]]()
    for name, group in groups.items():
        run_counts = {len(method["entrants"]) for method in group}
        if [method["task"] for method in group] != tasks or len(run_counts) > 1:
            continue
        scores = np.array([method["run_scores"] for method in group]) - low[:, None]
        scores /= np.where(high > low, high - low, 1)[:, None]
        estimates[name] = estimate_from_runs(scores, is_rate(metric))
        ranked.append(
            # `compare_pairs` counts the seeds of one task.
            {"name": name, "kind": "trained", "entrants": group[0]["entrants"]}
            | {"score": estimates[name].to_dict(), "run_scores": scores.ravel().tolist()}
        )
    if len(ranked) < 2:
        return None
    ranked.sort(key=lambda result: -get_metric_sign(metric) * result["score"]["value"])
    return {
        "metric": metric,
        "tasks": tasks,
        "algorithms": ranked,
        "comparisons": compare_pairs(ranked, estimates, metric),
        "omitted": [name for name in groups if name not in estimates],
    }


def _find_bounds(methods: Sequence[Method], curves: Mapping[str, Curve]) -> tuple[float, float]:
    """Return the lowest and the highest value of the runs up to the step count of their score."""
    values = [
        curves[name].interpolate(np.minimum(curves[name].steps, method["env_steps"]))
        for method in methods
        for name in method["entrants"]
    ]
    return min(map(np.min, values)), max(map(np.max, values))
