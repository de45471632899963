"""Holds one trial's Trainable at a time, with atomic saving and checked restoring."""

from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import Any

import ray
from ray.rllib.algorithms.algorithm import Algorithm

from combatrl.algorithms.checkpoints.state import check_restore, save_algorithm
from combatrl.jit.threads import set_thread_limit
from combatrl.ray_support import tune_controller
from combatrl.ray_support.algorithm_internals import detach_system_monitor
from combatrl.ray_support.learner_group import bind_learners_to_loopback
from combatrl.storage.checksums import write_manifest
from combatrl.storage.run_layout import get_checkpoint_index, list_committed_checkpoints
from combatrl.system.atomic_writes import create_directory, sync_path, sync_tree


class TrialActor:
    """Tune's controller calls these methods. `reset` reuses the process for another trial."""

    def __init__(self, config: dict[str, Any], storage: tune_controller.TrialStorage) -> None:
        self._create_trainable(config, storage)

    def reset(self, config: dict[str, Any], storage: tune_controller.TrialStorage) -> bool:
        self.stop()
        self._create_trainable(config, storage)
        return True

    def train(self, thread_count: int) -> dict[str, Any]:
        set_thread_limit(thread_count)
        return self._trainable.train()

    def save(self) -> Any:
        trial_directory = Path(self._storage.trial_fs_path)
        indices = map(get_checkpoint_index, list_committed_checkpoints(trial_directory))
        paths = (
            trial_directory / f"checkpoint_{i:06}" for i in count(max(indices, default=-1) + 1)
        )
        checkpoint = next(path for path in paths if not path.exists())
        with create_directory(checkpoint) as temporary:
            if isinstance(self._trainable, Algorithm):
                save_algorithm(self._trainable, temporary)
            else:
                self._trainable.save_checkpoint(str(temporary))
            write_manifest(temporary)
            sync_tree(temporary)
        sync_path(trial_directory)
        metrics = tune_controller.get_last_result(self._trainable)
        return tune_controller.make_training_result(checkpoint, metrics)

    def restore(self, result: Any) -> None:
        trainable, trust = self._trainable, self._storage.trust
        checkpoint = tune_controller.get_checkpoint_path(result)
        if not (is_algorithm := isinstance(trainable, Algorithm)):
            trainable.trust = trust
        with check_restore(trainable, checkpoint, trust) if is_algorithm else nullcontext():
            trainable.restore(result)

    def stop(self) -> None:
        if trainable := vars(self).pop("_trainable", None):
            trainable.stop()

    def _create_trainable(self, config: Any, storage: tune_controller.TrialStorage) -> None:
        if ray.is_initialized():
            bind_learners_to_loopback()
        self._storage = storage
        self._trainable = storage.trainable(config=config, storage=storage)
        # The driver issues the warning, because a worker's stderr is not shown.
        self._trainable.issues_stall_warning = False
        detach_system_monitor(self._trainable)
