"""What `--resume` and `--restore` check before any training starts."""

import math
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from combatrl.algorithms.catalog import is_batched_algorithm
from combatrl.algorithms.checkpoints.migrations import (
    accept_stored_keys,
    is_from_early_release,
    keep_unmasked,
    read_config_data,
)
from combatrl.algorithms.checkpoints.state import check_same_names, read_state
from combatrl.envs.config.compatibility import (
    check_env_compatibility,
    check_policy_compatibility,
    load_training_config,
)
from combatrl.envs.registry import ENV_CONFIGS, load_env_config
from combatrl.experiments.dependencies import Dependencies
from combatrl.experiments.experiment import BaseExperiment, BatchedExperiment
from combatrl.experiments.files import ExperimentSource, parse_experiment
from combatrl.experiments.run_directory import lock_run
from combatrl.experiments.trial_directory import (
    CommittedCheckpoint,
    TrialDirectory,
    list_recorded_trials,
)
from combatrl.storage.run_layout import (
    EXPERIMENT_FILE,
    METRICS_FILE,
    list_committed_checkpoints,
    read_run_metadata,
)
from combatrl.storage.run_plugins import describe_edited_plugin, load_recorded_plugins
from combatrl.system.atomic_writes import replace_file
from combatrl.validation.errors import InputError, SettingWarning, prefix_errors
from combatrl.validation.json_files import format_json, read_json
from combatrl.validation.paths import DEPENDENCIES_DIRECTORY
from combatrl.validation.yaml_files import PYTHON_OBJECT_PREFIX, format_yaml, parse_yaml, read_yaml

#: These say how long and where to train, and what to keep, so a resumed run may change them.
_CHANGEABLE_KEYS = (
    *("stop", "time_budget_s", "checkpoint_config", "max_failures", "restore", "log_level"),
    *("samples", "device", "num_cpus_for_main_process"),
)
_EVALUATION_ENV = "config.evaluation_config.env_config"
_SCHEDULER_FILE = "scheduler.json"
_TRIAL_NAME = re.compile(r"(trial|final)_[0-9]+(_[0-9a-f]{6})?")


def read_stored_source(directory: Path, trust: bool) -> ExperimentSource:
    """Return the experiments of a run, to resume it with."""
    directory = directory.expanduser()
    if not (path := directory / EXPERIMENT_FILE).exists():
        raise InputError(f"--resume: found no run in {directory}.")
    if PYTHON_OBJECT_PREFIX in path.read_text("utf-8"):
        raise InputError(f"--resume: {directory} came from a Python file. Name that file again.")
    experiments, metadata = read_yaml(path, limit_size=False), read_run_metadata(directory)
    for index, experiment in enumerate(experiments.values()):
        if list_committed_checkpoints(directory / f"trial_{index}"):
            # It may be gone by now.
            experiment.pop("restore", None)
    if trust:
        load_recorded_plugins(directory, metadata)
    # The last search path makes a saved policy's original path lead to the run's copy.
    return ExperimentSource(
        path,
        experiments,
        [*map(Path, metadata.get("files_in", ())), directory, directory / DEPENDENCIES_DIRECTORY],
        trust,
    )


def migrate_source(source: ExperimentSource, directory: Path) -> None:
    """Make the experiments of an early release's run, stored or given again, build its networks."""
    if is_from_early_release(directory) and isinstance(source.experiments, dict):
        for index, experiment in enumerate(source.experiments.values()):
            for checkpoint in list_committed_checkpoints(directory / f"trial_{index}")[-1:]:
                keep_unmasked(experiment, checkpoint)


def check_unchanged(
    directory: Path, experiments: Mapping[str, Any], dependencies: Dependencies
) -> list[dict[str, Any]]:
    """Refuse to resume a run with other settings or plugins. Return the stored experiments."""
    if message := describe_edited_plugin(directory, read_run_metadata(directory)):
        raise InputError(
            f"--resume: {message} Give that file to --plugin, or use --restore to begin a new run "
            "from its checkpoint."
        )
    # An early release made no copies, so only these paths lead to its saved policies.
    unpinned = read_yaml(directory / EXPERIMENT_FILE, limit_size=False)
    stored = dependencies.pin(unpinned)
    requested = parse_yaml(format_yaml(dependencies.pin(experiments)), False)
    if len(stored) > len(requested):
        raise InputError(
            f"--resume: {directory} has {len(stored)} trials, and this makes {len(requested)}."
        )
    for name, requested_experiment in zip(stored, requested.values(), strict=False):
        differences = list(_find_differences(stored[name], requested_experiment, ""))
        changed_values = [difference for difference in differences if difference[1] is not None]
        # The stored experiment then names no code that the requested one does not.
        if differences and not changed_values:
            completed = _add_defaults(unpinned[name], directory, dependencies)
            differences = list(_find_differences(completed, requested_experiment, ""))
        for key, old, new in (*changed_values, *differences):
            if key.startswith(_EVALUATION_ENV) and is_from_early_release(directory):
                # For RLlib's algorithms, it was stored unresolved.
                continue
            raise InputError(
                f"--resume: {directory} ran with {key} = {old!r}, not {new!r}. Leave out FILE to "
                "continue as it was, or use --restore to begin a new run from its checkpoint."
            )
    return list(stored.values())


def choose_scheduler(
    resumed_directory: Path | None, name: str | None, options: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """A resumed run keeps its scheduler and its options, except those that are given."""
    stored_name, stored_options = "FIFO", dict[str, Any]()
    if resumed_directory:
        # Early releases recorded it in run.json.
        path = resumed_directory / _SCHEDULER_FILE
        record = read_json(path) if path.exists() else read_run_metadata(resumed_directory)
        stored_name, stored_options = record.get("scheduler", (stored_name, stored_options))
    if name is None or name.casefold() == stored_name.casefold():
        return stored_name, {**stored_options, **options}
    return name, dict(options)


def record_scheduler(directory: Path, name: str, options: Mapping[str, Any]) -> None:
    replace_file(directory / _SCHEDULER_FILE, format_json({"scheduler": [name, options]}) + "\n")


def recover_trials(
    directory: Path, trust: bool, dry_run: bool, stops: Sequence[tuple[Any, Any]] = ()
) -> list[str]:
    """Set every trial back to its latest usable checkpoint, and return notes for the user.

    `stops` has each trial's stored and requested stop rules. After an error nothing has changed.
    """
    names = {"trial_0", *os.listdir(directory), *list_recorded_trials(directory)}
    paths = [directory / name for name in names if _TRIAL_NAME.fullmatch(name)]
    notes = []
    with lock_run(directory), prefix_errors("--resume"):
        recoveries = {
            trial: trial.plan_recovery(trust) for trial in map(TrialDirectory, sorted(paths))
        }
        for index, (stored, requested) in enumerate(stops):
            recovery = recoveries.get(TrialDirectory(directory / f"trial_{index}"))
            if recovery and recovery.checkpoint:
                _check_not_passed(stored, requested, recovery.checkpoint.metrics)
        for trial, recovery in recoveries.items():
            if not (checkpoint := recovery.checkpoint):
                if (trial.path / METRICS_FILE).exists():
                    notes.append(f"{trial.path} stopped before any checkpoint, and starts again.")
                continue
            notes += [f"{reason} Using {checkpoint.path}." for reason in recovery.damaged.values()]
            if checkpoint.is_culled:
                notes.append(f"{trial.path} was stopped by the scheduler, and stays so.")
            if not dry_run:
                trial.recover(recovery)
    return notes


def check_restorable(experiment: BaseExperiment, trust: bool) -> None:
    """The trial's process checks every tensor. This checks what is known without building it."""
    if not experiment.restore:
        return
    checkpoint = Path(experiment.restore)
    with prefix_errors("restore"):
        read_state(checkpoint, trust)
        with prefix_errors(checkpoint):
            if isinstance(experiment, BatchedExperiment):
                _check_policies(checkpoint, experiment)
            else:
                _check_env(checkpoint, experiment)
    with suppress(InputError):
        if experiment.is_done(CommittedCheckpoint.read(checkpoint).metrics):
            message = f"restore: {checkpoint} already meets `stop`, so only one iteration will run."
            warnings.warn(message, SettingWarning, stacklevel=2)


def _add_defaults(
    experiment: dict[str, Any], directory: Path, dependencies: Dependencies
) -> dict[str, Any]:
    """A run stores every key of a shipped env, so it lacks those that a later release has added.

    So it does with a batched algorithm's keys. A sweep stores only the given keys.
    """
    is_resolved = (
        is_batched_algorithm(experiment.get("run")) or experiment.get("env") in ENV_CONFIGS
    )
    if "sweep" in experiment or not is_resolved or PYTHON_OBJECT_PREFIX in format_yaml(experiment):
        return dependencies.pin(experiment)
    content = {key: deepcopy(experiment[key]) for key in experiment if key != "restore"}
    with accept_stored_keys(directory):
        completed = parse_experiment(content, [*dependencies.search_paths, directory]).to_dict()
    return parse_yaml(format_yaml(dependencies.pin(completed)), False)


def _check_env(checkpoint: Path, experiment: BaseExperiment) -> None:
    from combatrl.algorithms.rllib_builtin.envs import APPEND_MASK

    stored = read_config_data(checkpoint)
    if experiment.env in ENV_CONFIGS and stored.get("env") in ENV_CONFIGS:
        trained, requested = (
            {key: value for key, value in content.items() if key != APPEND_MASK}
            for content in (stored["env_config"], experiment.env_config)
        )
        check_env_compatibility(
            load_training_config(stored["env"], trained), load_env_config(experiment.env, requested)
        )


def _check_policies(checkpoint: Path, experiment: BatchedExperiment) -> None:
    from combatrl.policies.files import load_policies

    policies = load_policies(checkpoint)
    env_config = load_env_config(experiment.env, experiment.env_config)
    check_same_names("policy", policies, env_config.build_assignment().learners)
    requested = experiment.config.architecture.model_dump(exclude={"max_seq_len"})
    for policy in policies.values():
        stored = policy.metadata.architecture.model_dump(exclude={"max_seq_len"})
        for key, old, new in _find_differences(stored, requested, "model_config"):
            raise InputError(f"trained with {key} = {old!r}, not {new!r}.")
        agent_ids = [seat for seat in policy.metadata.seats if seat in env_config.all_agent_ids]
        check_policy_compatibility(policy.metadata, env_config, agent_ids)


def _check_not_passed(
    stored: Mapping[str, float], requested: Mapping[str, float], metrics: Mapping[str, Any]
) -> None:
    """Such a rule would train nothing, and experiment.yaml would no longer repeat the run."""
    for key, threshold in requested.items():
        if threshold < stored.get(key, math.inf) and threshold <= metrics.get(key, -math.inf):
            raise InputError(
                f"stop.{key}: the run has already reached {metrics[key]:,.10g}, so it cannot be "
                f"lowered to {threshold:,.10g}. Leave out FILE and --stop to keep the run's own."
            )


def _find_differences(old: Any, new: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in old | new if key not in _CHANGEABLE_KEYS):
            yield from _find_differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        yield path, old, new
