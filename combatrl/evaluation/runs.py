"""Resolves policy names to runs, and groups runs that differ only in seed into methods."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from combatrl.envs.config.seat_map import split_entry
from combatrl.evaluation.policy_selection import expand_groups, load_first_policy, to_seat_entry
from combatrl.storage.run_layout import (
    EXPERIMENT_FILE,
    METRICS_FILE,
    RUN_METADATA_FILE,
    TRIAL_CONFIG_FILE,
    find_handicap_file,
    find_run_directory,
    list_committed_checkpoints,
    list_indexed_directories,
    read_run_metadata,
)
from combatrl.storage.run_state import is_training
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json
from combatrl.validation.yaml_files import read_yaml

MAX_POLICIES = 200
#: Tune stores an object that JSON cannot encode as its repr, which may contain its address.
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


@dataclass
class EvaluatedPolicy:
    #: The name in its command-line form.
    name: str
    #: None for a scripted policy.
    directory: Path | None = None
    seed: int | None = None
    #: The settings that all seeds of its method share, or None if they are unknown.
    experiment: dict[str, Any] | None = None
    versions: dict[str, str] = field(default_factory=dict)
    metrics_path: Path | None = None
    #: The env's id under `env`, and its keys.
    env_settings: dict[str, Any] = field(default_factory=dict)
    #: For a seed of a sweep's candidate, the sweep's metric and the candidate's parameters.
    sweep_metric: str | None = None
    label: str | None = None


def find_evaluated_policies(names: Iterable[str]) -> list[EvaluatedPolicy]:
    """Return the distinct policies that `names` refer to, without reading any run's metadata."""
    policies: dict[str, EvaluatedPolicy] = {}
    for name in expand_groups(names):
        for policy in _expand_name(name):
            # A profile's path is case-sensitive, unlike a scripted policy's name.
            key = name if name.lower().endswith((".yaml", ".yml")) else name.casefold()
            if policy.directory:
                key = os.path.realpath(policy.directory) + _get_prefix(name)
            policies.setdefault(key, policy)
    return list(policies.values())


def find_training_runs(paths: Iterable[Path]) -> list[EvaluatedPolicy]:
    """Return each training seed under `paths`, including those that have no policy yet."""
    runs: dict[Path, EvaluatedPolicy] = {}
    for path in paths:
        for trial in _list_trials(path):
            seeds = _read_sweep_protocol(trial).get("seeds", ())
            for directory in [trial / f"seed_{seed}" for seed in seeds] or [trial]:
                runs.setdefault(directory.resolve(), EvaluatedPolicy(str(directory), directory))
    for directory, run in runs.items():
        _load_metadata(run, directory)
    return list(runs.values())


def describe_policy(policy: EvaluatedPolicy) -> dict[str, Any]:
    """Return what a report states about the origin of `policy`."""
    if policy.directory and not policy.experiment:
        _load_metadata(policy, policy.directory.resolve())
    run = policy.directory and find_run_directory(policy.directory)
    return {
        "name": policy.name,
        "is_scripted": not policy.directory,
        "training_seed": policy.seed,
        "versions": policy.versions,
        "is_training": bool(run and is_training(run)),
    }


def describe_policies(names: Iterable[str]) -> list[dict[str, Any]]:
    """Return `describe_policy` for each of `names`, with the steps that its weights trained for."""
    descriptions = []
    for policy in find_evaluated_policies(names):
        descriptions.append(description := describe_policy(policy))
        if policy.directory:
            metadata = load_first_policy(to_seat_entry(policy.name)).metadata
            description["env_steps"] = metadata.env_steps
    return descriptions


def group_methods(policies: Sequence[EvaluatedPolicy]) -> dict[str, list[EvaluatedPolicy]]:
    """Load the metadata of `policies`, and group those that differ only in seed by method name."""
    if len(policies) > MAX_POLICIES:
        raise InputError(f"at most {MAX_POLICIES} policies can be compared; got {len(policies)}.")
    groups: dict[str, list[EvaluatedPolicy]] = {}
    for policy in policies:
        if policy.directory and not policy.experiment:
            _load_metadata(policy, policy.directory.resolve())
        key = json.dumps([policy.experiment, _get_prefix(policy.name)], sort_keys=True)
        group = groups.setdefault(key if policy.experiment else policy.name, [])
        for other in group:
            if policy.seed is not None and other.seed == policy.seed:
                raise InputError(
                    f"{other.name} and {policy.name} have the same experiment and "
                    f"seed={policy.seed}, so they would count the same run twice. Name one."
                )
        group.append(policy)
    return {_choose_method_name(group, policies): group for group in groups.values()}


def read_experiment(path: Path, trial_index: int) -> dict[str, Any]:
    """Return the entry of trial `trial_index` in the experiment file at `path`."""
    experiments = list(read_yaml(path, limit_size=False).values())
    experiment = experiments[trial_index] if trial_index < len(experiments) else None
    if not (isinstance(experiment, dict) and isinstance(experiment.get("config"), dict)):
        raise InputError(f"{path}: does not hold the experiment of trial_{trial_index}.")
    return experiment


def _get_prefix(name: str) -> str:
    """Return the `run:` or `sampled:` prefix of `name`, or an empty string."""
    kind, path = split_entry(to_seat_entry(name))
    return f"{kind}:" if kind and path != name else ""


def _expand_name(name: str) -> Iterator[EvaluatedPolicy]:
    """Yield one policy for each trial and training seed in the directory that `name` refers to."""
    kind, path = split_entry(to_seat_entry(name))
    if kind is None:
        yield EvaluatedPolicy(name)
        return
    root = Path(path).expanduser()
    for trial in _list_trials(root):
        for directory in list_indexed_directories(trial, "seed") or [trial]:
            subpath = directory.relative_to(root)
            yield EvaluatedPolicy(os.path.join(name, subpath) if subpath.name else name, directory)


def _list_trials(root: Path) -> list[Path]:
    """Return the trials of a run, a sweep or a Tuner's experiment. A single run is its own."""
    trials = list_indexed_directories(root, "trial")
    first = root / "trial_0"
    if len(trials) > 1 or list_indexed_directories(first, "seed") or _read_sweep_protocol(first):
        return list(trials)
    children = sorted(path.parent for path in root.glob(f"*/{TRIAL_CONFIG_FILE}"))
    return list(filter(_is_tuner_trial, children)) or [root]


def _is_run(directory: Path) -> bool:
    return (directory / RUN_METADATA_FILE).exists() or (directory / EXPERIMENT_FILE).exists()


def _is_tuner_trial(directory: Path) -> bool:
    """Return whether `directory` is a trial of a `ray.tune.Tuner`, as opposed to one of ours."""
    return (
        all((directory / name).is_file() for name in (TRIAL_CONFIG_FILE, METRICS_FILE))
        and not (_is_run(directory) or _is_run(directory.parent))
        and not list_committed_checkpoints(directory)
    )


def _load_metadata(policy: EvaluatedPolicy, directory: Path) -> None:
    """Fill in `policy` from its run. A checkpoint, a snapshot or a bare policy has no metadata."""
    if find_handicap_file(directory):
        return
    parent = directory.parent
    trials = list_indexed_directories(parent, "trial")
    seeds = {f"seed_{seed}": seed for seed in _read_sweep_protocol(parent).get("seeds", ())}
    if (parent / TRIAL_CONFIG_FILE).exists():
        seeds |= {
            path.name: seed for path, seed in list_indexed_directories(parent, "seed").items()
        }
    # A user's own run may also be named seed_N.
    if directory.name in seeds and not (directory / RUN_METADATA_FILE).exists():
        _load_sweep_metadata(policy, parent, seeds[directory.name])
    elif _is_tuner_trial(directory):
        _load_tuner_metadata(policy, directory)
    elif directory in trials:
        if _is_run(parent):
            _load_run_metadata(policy, parent, trials[directory])
    elif _is_run(directory):
        _load_run_metadata(policy, directory, 0)


def _read_sweep_protocol(trial: Path) -> dict[str, Any]:
    """Return the seeds and the metric of a sweep's trial, or nothing for another directory."""
    try:
        config = read_json(trial / TRIAL_CONFIG_FILE)
    except InputError:
        return {}
    # Releases up to 0.2 stored it as `terms`.
    return config.get("protocol", config.get("terms", {})) if "params" in config else {}


def _load_sweep_metadata(policy: EvaluatedPolicy, trial: Path, seed: int) -> None:
    config = read_json(trial / TRIAL_CONFIG_FILE)
    params = config.get("params") or {}
    policy.seed, policy.metrics_path = seed, trial / METRICS_FILE
    policy.experiment = {"candidate": str(trial), "config": params}
    policy.env_settings = _get_env_settings(config.get("algorithm_config", {}))
    policy.sweep_metric = _read_sweep_protocol(trial).get("metric")
    policy.label = ", ".join(f"{key}={value}" for key, value in params.items())
    if (trial.parent / RUN_METADATA_FILE).exists():
        policy.versions = read_run_metadata(trial.parent).get("versions", {})


def _load_tuner_metadata(policy: EvaluatedPolicy, trial: Path) -> None:
    config_text = json.dumps(read_json(trial / TRIAL_CONFIG_FILE))
    policy.metrics_path = trial / METRICS_FILE
    _set_experiment(policy, {"config": json.loads(_MEMORY_ADDRESS.sub("", config_text))})


def _load_run_metadata(policy: EvaluatedPolicy, run: Path, trial_index: int) -> None:
    policy.versions = read_run_metadata(run).get("versions", {})
    policy.metrics_path = run / f"trial_{trial_index}" / METRICS_FILE
    _set_experiment(policy, read_experiment(run / EXPERIMENT_FILE, trial_index))


def _set_experiment(policy: EvaluatedPolicy, experiment: dict[str, Any]) -> None:
    """Store `experiment` without its seed and the settings that do not affect training."""
    policy.seed = experiment["config"].pop("seed", None)
    experiment["config"].pop("log_level", None)
    for key in ("checkpoint_config", "max_failures"):
        experiment.pop(key, None)
    policy.experiment = experiment
    policy.env_settings = _get_env_settings(experiment | experiment["config"])


def _get_env_settings(config: dict[str, Any]) -> dict[str, Any]:
    return {**(config.get("env_config") or {}), "env": config.get("env")}


def _choose_method_name(
    group: Sequence[EvaluatedPolicy], all_policies: Sequence[EvaluatedPolicy]
) -> str:
    """Return a directory or a glob pattern that matches only `group`, if there is one."""
    names = [policy.name for policy in group]
    if len(names) == 1:
        return names[0]

    def is_unique_prefix(prefix: str) -> bool:
        return sum(policy.name.startswith(prefix) for policy in all_policies) == len(names)

    prefix = os.path.commonprefix(names)  # noqa: RUF071
    if not (prefix and is_unique_prefix(prefix)):
        return f"{names[0]} and {len(names) - 1} more"
    parent = os.path.dirname(prefix)
    are_tuner_trials = all(
        policy.directory and _is_tuner_trial(policy.directory) for policy in group
    )
    if are_tuner_trials and parent and is_unique_prefix(parent + os.sep):
        return parent
    return re.sub(r"/(trial|seed)_\d*\*$", "", f"{prefix}*")
