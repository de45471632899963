"""Tune's controller, storage and trial, changed so that a trial's directory is all its state.

`Tuner.restore` unpickles Tune's state, ignores a raised budget and repeats rows of metrics.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray import tune
from ray.train._internal.session import _TrainingResult
from ray.train._internal.storage import StorageContext
from ray.tune.execution import tune_controller
from ray.tune.experiment import Trial
from ray.tune.schedulers import PopulationBasedTraining
from ray.tune.trainable.trainable import _DICT_CHECKPOINT_FILE_NAME

from combatrl.ray_support.patching import patch_attributes
from combatrl.validation.errors import InputError


class TrialStorage(StorageContext):
    """Tune passes each trial's copy to its actor, both at construction and at reuse."""

    trainable: type
    #: Whether a checkpoint may run code.
    trust: bool

    def __init__(self, run_directory: Path) -> None:
        super().__init__(str(run_directory.parent), run_directory.name)

    @property
    def trial_working_directory(self) -> str:
        return self.trial_fs_path

    def _get_session_path(self) -> str:
        """Tune's is in the session directory of Ray, which may not be running."""
        return self.experiment_fs_path


class StatelessController(tune_controller.TuneController):
    """Divides `thread_count` among the trials, and passes each its part in `train`."""

    def __init__(self, thread_count: int, **options: Any) -> None:
        self._thread_count = thread_count
        super().__init__(**options)

    def count_concurrent_trials(self) -> float:
        """Return an upper bound, from now on."""
        if not self.search_alg.is_finished():
            return math.inf
        return sum(not trial.is_finished() for trial in self.get_live_trials())

    def _schedule_trial_train(self, trial: Trial) -> None:
        thread_count = max(1, int(self._thread_count / max(1, self.count_concurrent_trials())))
        self._schedule_trial_task(
            trial,
            "train",
            (thread_count,),
            on_result=self._on_training_result,
            on_error=self._trial_task_failure,
        )

    def checkpoint(self, force: bool = False, wait: bool = False) -> None:
        """Do not save Tune's own state, which nothing reads."""

    def _validate_result_metrics(self, result: dict[str, Any]) -> None:
        """Accept a result without the scheduler's metric: no episode may have ended."""

    def _process_trial_result(self, trial: Trial, result: dict[str, Any]) -> Any:
        """Tune would flatten the config of every result too, and no scheduler reads it there."""
        with patch_attributes(tune_controller, flatten_dict=flatten_without_config):
            return super()._process_trial_result(trial, result)

    def stop_waiting_trials(self) -> None:
        for trial in self.get_trials():
            if trial.status in (Trial.PENDING, Trial.PAUSED) and not trial.is_saving:
                self.stop_trial(trial)


class DirectoryTrial(Trial):
    """A trial whose logs and checkpoints go straight to `directory`."""

    def __init__(
        self, actor_class: type, trainable: type, trust: bool, directory: Path, **trial_options: Any
    ) -> None:
        self._actor_class, self._directory = actor_class, directory
        super().__init__(
            trainable.__name__,
            # Skips Tune's registry.
            stub=True,
            trial_name_creator=lambda _: directory.name,
            _setup_default_resource=False,
            **trial_options,
        )
        self.relative_logdir = self.storage.trial_dir_name = directory.name
        self.storage.trainable, self.storage.trust = trainable, trust

    def get_trainable_cls(self) -> type:
        return self._actor_class

    def set_ray_actor(self, ray_actor: Any) -> None:
        """Tune would also request the actor's address, which only its own reporters print."""
        self.temporary_state.ray_actor = ray_actor

    def update_last_result(self, result: dict[str, Any]) -> None:
        """Tune would also update statistics of every metric, which only its analysis reads."""
        if self.experiment_tag:
            result["experiment_tag"] = self.experiment_tag
        self.run_metadata.last_result = result

    @property
    def local_path(self) -> str:
        """Tune would write logs elsewhere and copy them periodically, so a kill would lose rows."""
        return str(self._directory)

    def resume_from(self, checkpoint: Path, metrics: dict[str, Any]) -> None:
        self._restore_checkpoint_result = make_training_result(checkpoint, metrics)

    def get_resumed_iteration(self) -> int:
        """Return the iteration of the checkpoint that the trial starts from, or 0."""
        result = self.latest_checkpoint_result
        return result.metrics.get("training_iteration", 0) if result else 0


def flatten_without_config(result: Mapping[str, Any]) -> dict[str, Any]:
    """Join nested keys with `/`, in the order of Tune's `flatten_dict` and in less time."""
    flat: dict[str, Any] = {}
    groups = [("", {key: value for key, value in result.items() if key != "config"})]
    for prefix, group in groups:
        for key, value in group.items():
            if isinstance(value, dict):
                groups.append((f"{prefix}{key}/", value))
            else:
                flat[f"{prefix}{key}"] = value
    return flat


def get_last_result(trainable: tune.Trainable) -> dict[str, Any]:
    return dict(trainable._last_result or {})


def get_checkpoint_path(result: _TrainingResult) -> Path:
    """Raise InputError if `Trainable.restore` would unpickle a file of the checkpoint."""
    checkpoint = Path(result.checkpoint.path)
    if (path := checkpoint / _DICT_CHECKPOINT_FILE_NAME).exists():
        raise InputError(f"{path} is a pickle that Tune would load, and none of ours.")
    return checkpoint


def get_stalled_trials(controller: Any) -> list[Trial]:
    """Return the unfinished trials if all of them are paused."""
    trials = [trial for trial in controller.get_trials() if not trial.is_finished()]
    return trials if all(trial.status == Trial.PAUSED for trial in trials) else []


class SynchronousPbt(PopulationBasedTraining):
    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Tune waits for ever if the time skips a value, or if the last trial of a round fails."""
        if stalled := get_stalled_trials(tune_controller):
            earliest = min(self._trial_state[trial].last_train_time for trial in stalled)
            self._next_perturbation_sync = earliest + self._perturbation_interval
        return super().choose_trial_to_run(tune_controller)


def make_training_result(checkpoint: Path, metrics: dict[str, Any]) -> _TrainingResult:
    return _TrainingResult(tune.Checkpoint.from_directory(checkpoint), metrics)
