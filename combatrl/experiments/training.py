"""Trains the trials of an experiment file."""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from combatrl.algorithms.registration import register
from combatrl.envs.external.factories import list_named_objects
from combatrl.envs.registry import ENV_CONFIGS, load_env_config
from combatrl.experiments.dependencies import Dependencies
from combatrl.experiments.experiment import BaseExperiment, BatchedExperiment
from combatrl.experiments.files import TrialSpec
from combatrl.experiments.schedulers import Asha
from combatrl.experiments.trial_directory import TrialDirectory
from combatrl.experiments.tune_loop import (
    FixedJobs,
    Job,
    Metrics,
    StopReason,
    flatten_metrics,
    make_trial_id,
    run_jobs,
)
from combatrl.jit.devices import CUDA
from combatrl.policies.publishing import publish_policies
from combatrl.ray_support.env_registry import share_objects
from combatrl.ray_support.resources import Placement
from combatrl.validation.errors import make_unknown_name_error

#: A stop metric that is absent from more results with finished episodes is never reported.
_MAX_MISSING_REPORTS = 3


class TrialResult(NamedTuple):
    directory: Path
    #: At its latest checkpoint.
    metrics: Metrics
    checkpoint: Path | None
    error: str | None


def build_trial_config(experiment: BaseExperiment, run_directory: Path) -> dict[str, Any]:
    config = copy.deepcopy(experiment.get_tune_config())
    has_arena = isinstance(experiment, BatchedExperiment) or experiment.env in ENV_CONFIGS
    for section in (config, config.get("evaluation_config") or {}, *config.get("curriculum", ())):
        if has_arena and section.get("env_config", {}).get("capture_replays"):
            # A Ray worker has another working directory.
            replays = Path(section["env_config"].get("replay_dir") or run_directory / "replays")
            section["env_config"]["replay_dir"] = str(replays.expanduser().resolve())
    return config


def build_job(
    index: int,
    experiment: BaseExperiment,
    dependencies: Dependencies,
    is_only_trial: bool = False,
    scheduler_stop: Mapping[str, float] = {},
) -> Job:
    directory, name = dependencies.run_directory, f"trial_{index}"
    trainable, config = experiment.get_trainable(), build_trial_config(experiment, directory)
    return Job(
        name=name,
        trainable=trainable,
        config=dependencies.pin(config),
        request=trainable.default_resource_request(config),
        is_done=_StopRule(experiment, scheduler_stop),
        checkpoints=experiment.checkpoint_config,
        restore=experiment.restore,
        max_failures=experiment.max_failures,
        is_on_gpu=config.get("device") == CUDA,
        needs_ray=experiment.needs_ray,
        policy_directory=directory if is_only_trial else directory / name,
    )


def train(
    trials: Sequence[TrialSpec],
    jobs: Sequence[Job],
    run_directory: Path,
    on_result: Callable[[Job, Metrics], None],
    placement: Placement,
    scheduler: Any,
    **options: Any,
) -> tuple[list[TrialResult], StopReason]:
    """`options` go to `run_jobs`."""
    prepare_workers(trials[0].experiment, placement)
    if isinstance(scheduler, Asha):
        scheduler.replay(read_earlier_rows(run_directory, [job.name for job in jobs]))
    stop_reason = run_jobs(
        run_directory, FixedJobs(jobs), on_result, placement, scheduler, **options
    )
    results = []
    for job in jobs:
        trial = TrialDirectory(run_directory / job.name)
        latest, policy_directory = (
            trial.read_latest_checkpoint(),
            run_directory if len(jobs) == 1 else trial.path,
        )
        error = None if latest and job.is_done(latest.metrics) else trial.read_error()
        if latest:
            # A kill may have come between the commit of a checkpoint and this.
            publish_policies(latest.path, policy_directory)
        assert isinstance(job.is_done, _StopRule)
        metrics = latest.metrics if latest else {}
        results.append(
            TrialResult(
                policy_directory,
                metrics,
                latest.path if latest else None,
                job.is_done.error or error,
            )
        )
    return results, stop_reason


def read_earlier_rows(directory: Path, names: Iterable[str]) -> dict[str, list[Metrics]]:
    """Return the flat metrics that each trial has logged, by trial id."""
    return {
        make_trial_id(directory, name): list(
            map(flatten_metrics, TrialDirectory(directory / name).read_metrics())
        )
        for name in names
    }


def prepare_workers(experiment: BaseExperiment, placement: Placement) -> None:
    """Register the envs, and compile the game's kernels while Ray's workers are starting."""

    def step_once() -> None:
        arena = (
            load_env_config(experiment.env, experiment.env_config)
            .without_recording()
            .create_arena(1)
        )
        arena.reset()
        arena.advance()

    register()
    if isinstance(experiment, BatchedExperiment) and not placement.is_in_process:
        share_objects(list_named_objects(experiment.env))
        if experiment.env in ENV_CONFIGS:
            threading.Thread(target=step_once, daemon=True).start()


class _StopRule:
    """Also stops a trial, with an error, if a stop metric is never reported."""

    def __init__(self, experiment: BaseExperiment, scheduler_stop: Mapping[str, float]) -> None:
        self._scheduler_stop = scheduler_stop
        self._experiment, self._missing_counts = experiment, Counter[str]()
        self._unreported_keys = set(experiment.stop)
        self.error: str | None = None

    def __call__(self, metrics: Mapping[str, Any]) -> bool:
        self._unreported_keys -= metrics.keys()
        for key in self._unreported_keys:
            prefix = "evaluation/" if key.startswith("evaluation/") else ""
            has_learned = not key.startswith("learners/") or any(
                "/total_loss" in k for k in metrics
            )
            self._missing_counts[key] += (
                has_learned and f"{prefix}env_runners/episode_len_mean" in metrics
            )
            if self._missing_counts[key] > _MAX_MISSING_REPORTS:
                self.error = f"stop: {make_unknown_name_error('metric', key, metrics)}"
        is_at_max_t = any(
            metrics.get(key, 0) >= threshold for key, threshold in self._scheduler_stop.items()
        )
        return bool(self.error) or is_at_max_t or self._experiment.is_done(metrics)
