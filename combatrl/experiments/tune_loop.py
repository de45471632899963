"""Runs trials on Tune's controller, each from the latest checkpoint in its directory."""

import hashlib
import math
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from ray import tune
from ray.tune.result import SHOULD_CHECKPOINT
from ray.tune.search import SearchAlgorithm

from combatrl.algorithms.core.stall_detector import STALL_WARNING
from combatrl.experiments.experiment import CheckpointSettings
from combatrl.experiments.trial_actor import TrialActor
from combatrl.experiments.trial_directory import TrialDirectory
from combatrl.policies.publishing import publish_policies
from combatrl.ray_support import resources
from combatrl.ray_support.in_process import InProcessController
from combatrl.ray_support.tune_controller import (
    DirectoryTrial,
    StatelessController,
    TrialStorage,
    flatten_without_config,
)
from combatrl.ray_support.tune_loggers import CsvLogger, JsonLogger, TensorBoardLogger
from combatrl.storage.run_layout import ERROR_FILE
from combatrl.system.stop_signals import defer_stop_signal
from combatrl.validation.errors import RunError, SettingWarning

Metrics = dict[str, Any]
_SECONDS_BETWEEN_CHECKPOINTS = 120
#: Tune stages this many at once, so that a free actor always finds a next trial.
_MAX_PENDING_TRIALS = 16


@dataclass
class Job:
    #: The name of its directory.
    name: str
    trainable: type
    config: dict[str, Any]
    request: tune.PlacementGroupFactory
    is_done: Callable[[Mapping[str, Any]], bool]
    checkpoints: CheckpointSettings = field(default_factory=CheckpointSettings)
    #: A checkpoint to start from if the trial has none of its own.
    restore: str | None = None
    max_failures: int = 0
    needs_ray: bool = False
    #: Whether it has `device: cuda`.
    is_on_gpu: bool = False
    #: Where the policies of its latest checkpoint are published.
    policy_directory: Path | None = None


class Jobs(Protocol):
    #: Whether each job should wait for the results of those before it.
    is_adaptive: bool

    def __next__(self) -> Job: ...

    def on_job_finished(self, job: Job, metrics: Metrics | None) -> None:
        """`metrics` is None if the job failed."""


class FixedJobs:
    is_adaptive = False

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = iter(jobs)

    def __next__(self) -> Job:
        return next(self._jobs)

    def on_job_finished(self, job: Job, metrics: Metrics | None) -> None:
        pass


class StopReason(NamedTuple):
    is_interrupted: bool
    is_out_of_time: bool


def run_jobs(
    directory: Path,
    jobs: Jobs,
    on_result: Callable[[Job, Metrics], None],
    placement: resources.Placement,
    scheduler: Any = None,
    callbacks: Sequence[tune.Callback] = (),
    trust: bool = False,
    time_budget_s: float | None = None,
) -> StopReason:
    """A stop signal or the end of `time_budget_s` saves the running trials.

    A job that fails leaves its error in its directory, and the others continue.
    """
    directory = directory.resolve()
    storage = TrialStorage(directory)
    # An env or a callback that runs in this process may change the working directory.
    with defer_stop_signal() as interrupted, chdir(Path.cwd()):
        deadline = _Deadline(interrupted, time_budget_s)
        queue = _TrialQueue(jobs, directory, storage, deadline, trust)
        monitor = _TrialMonitor(on_result, queue, deadline)
        controller_class: Any = StatelessController
        if placement.is_in_process:
            controller_class = partial(InProcessController, placement.max_trials)
        controller = controller_class(
            thread_count=placement.thread_count,
            search_alg=queue,
            scheduler=scheduler,
            stopper=monitor,
            callbacks=[JsonLogger(), CsvLogger(), TensorBoardLogger(), *callbacks, monitor],
            storage=storage,
            reuse_actors=True,
        )
        # A scheduler may have to see all trials before it continues any.
        max_pending = 1 << 30 if scheduler else _MAX_PENDING_TRIALS
        controller.update_max_pending_trials(1 if jobs.is_adaptive else max_pending)
        controller.setup_experiments([None], 0)
        try:
            while not controller.is_finished():
                controller.step()
                if monitor.failure:
                    raise monitor.failure
                if deadline.has_passed():
                    queue.set_finished()
                    controller.stop_waiting_trials()
        except tune.TuneError as error:
            # Such as a full disk, which leaves no room for the trial's own error file.
            cause = str(error).strip().splitlines()[-1]
            if not interrupted.is_set():
                raise RunError(f"{cause}\nThe last good checkpoints are in {directory}") from None
        finally:
            try:
                controller.cleanup()
            finally:
                monitor.wait_for_pruning()
                for trial in queue.trials.values():
                    trial.directory.remove_uncommitted()
    if monitor.failure:
        raise monitor.failure
    return StopReason(interrupted.is_set(), deadline.has_passed() and not interrupted.is_set())


def make_trial_id(directory: Path, name: str) -> str:
    """Return an id that is the same in a resumed run, so that W&B continues the same page."""
    return f"{name}_{hashlib.sha256(bytes(directory.resolve())).hexdigest()[:8]}"


def flatten_metrics(result: Mapping[str, Any]) -> Metrics:
    """Return the scalar metrics as plain Python values, with `/` for nesting."""
    flat = flatten_without_config(result)
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in flat.items()}
    return {key: value for key, value in plain.items() if isinstance(value, int | float | str)}


class _Deadline:
    """Passes at a stop signal, or `time_budget_s` seconds after the first iteration began."""

    def __init__(self, interrupted: threading.Event, time_budget_s: float | None) -> None:
        self._interrupted, self._budget, self._start = interrupted, time_budget_s, math.inf

    def record_iteration(self, seconds: float) -> None:
        self._start = min(self._start, time.monotonic() - seconds)

    def has_passed(self) -> bool:
        elapsed = time.monotonic() - self._start
        return self._interrupted.is_set() or elapsed >= (self._budget or math.inf)


class _Trial(DirectoryTrial):
    def __init__(self, job: Job, directory: TrialDirectory, trust: bool, **options: Any) -> None:
        self.job, self.directory = job, directory
        frequency = job.checkpoints.checkpoint_frequency
        super().__init__(
            *(TrialActor, job.trainable, trust, directory.path),
            config=job.config,
            trial_id=make_trial_id(directory.path.parent, job.name),
            checkpoint_config=tune.CheckpointConfig(
                checkpoint_frequency=frequency, checkpoint_at_end=True
            ),
            restore_path=job.restore,
            max_failures=job.max_failures,
            **options,
        )
        self.metrics: Metrics = {}
        self.is_stopping, self.last_save_time = False, time.monotonic()
        if latest := directory.read_latest_checkpoint():
            self.resume_from(latest.path, latest.metrics)


class _TrialQueue(SearchAlgorithm):
    def __init__(
        self, jobs: Jobs, directory: Path, storage: Any, deadline: _Deadline, trust: bool
    ) -> None:
        self._deadline, self._trust = deadline, trust
        self._jobs, self._run_directory, self._storage = jobs, directory, storage
        self._nodes = resources.find_nodes_with_access(directory)
        self.trials: dict[str, _Trial] = {}

    def next_trial(self) -> _Trial | None:
        while job := next(self._jobs, None):
            directory = TrialDirectory(self._run_directory / job.name)
            if (latest := directory.read_latest_checkpoint()) and (
                latest.is_culled or job.is_done(latest.metrics)
            ):
                self._jobs.on_job_finished(job, latest.metrics)
                continue
            directory.rewind()
            (directory.path / ERROR_FILE).unlink(missing_ok=True)
            request = resources.restrict_to_nodes(job.request, self._nodes)
            trial = _Trial(
                job, directory, self._trust, storage=self._storage, placement_group_factory=request
            )
            self.trials[trial.trial_id] = trial
            return trial
        self.set_finished()
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        trial = self.trials[trial_id]
        is_culled = not (error or trial.is_stopping or self._deadline.has_passed())
        # A scheduler can stop a paused trial, whose checkpoint is already committed.
        if (
            is_culled
            and (latest := trial.directory.read_latest_checkpoint())
            and not latest.is_culled
        ):
            latest._replace(is_culled=True).write()
        self._jobs.on_job_finished(trial.job, None if error else trial.metrics)


class _TrialMonitor(tune.Stopper, tune.Callback):
    """Applies each job's stop rule, and commits and prunes its checkpoints."""

    #: Tune would only log it, and the run would succeed with an older checkpoint's policy.
    failure: OSError | None = None
    _has_reported_stall = False

    def __init__(
        self, on_result: Callable[[Job, Metrics], None], queue: _TrialQueue, deadline: _Deadline
    ) -> None:
        self._on_result, self._queue, self._deadline = on_result, queue, deadline
        self._pruning: threading.Thread | None = None

    def __call__(self, trial_id: str, result: Metrics) -> bool:
        trial = self._queue.trials[trial_id]
        # RLlib's own algorithms omit episode metrics if no episode has ended since the last result.
        trial.metrics |= flatten_metrics(result)
        self._on_result(trial.job, trial.metrics)
        if STALL_WARNING in result and not self._has_reported_stall:
            self._has_reported_stall = True
            suffix = f"\n  This is {trial.job.name}." * (len(self._queue.trials) > 1)
            warnings.warn(result[STALL_WARNING] + suffix, SettingWarning, stacklevel=1)
        self._deadline.record_iteration(result["time_this_iter_s"])
        trial.is_stopping = self._deadline.has_passed() or trial.job.is_done(trial.metrics)
        return trial.is_stopping

    def stop_all(self) -> bool:
        return False

    def on_trial_result(self, *, trial: _Trial, result: Metrics, **_: Any) -> None:
        is_due = time.monotonic() - trial.last_save_time > _SECONDS_BETWEEN_CHECKPOINTS
        if is_due and not trial.job.checkpoints.checkpoint_frequency:
            result[SHOULD_CHECKPOINT] = True

    def on_checkpoint(self, *, trial: _Trial, checkpoint: Any, **_: Any) -> None:
        is_culled = bool(trial.last_result.get("done")) and not trial.is_stopping
        self.wait_for_pruning()
        try:
            trial.directory.commit(Path(checkpoint.path), trial.metrics, is_culled)
            if trial.job.policy_directory:
                publish_policies(Path(checkpoint.path), trial.job.policy_directory)
        except OSError as error:
            self.failure = error
        else:
            # Deleting a checkpoint's files can take as long as several iterations.
            self._pruning = threading.Thread(target=self._prune_checkpoints, args=[trial])
            self._pruning.start()
        trial.last_save_time = time.monotonic()

    def on_trial_recover(self, *, trial: _Trial, **_: Any) -> None:
        self.wait_for_pruning()
        trial.directory.rewind()

    def wait_for_pruning(self) -> None:
        if self._pruning:
            self._pruning.join()

    def _prune_checkpoints(self, trial: _Trial) -> None:
        try:
            trial.directory.prune(trial.job.checkpoints)
        except OSError as error:
            self.failure = error
