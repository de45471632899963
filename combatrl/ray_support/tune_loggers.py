"""Tune's loggers, made to continue the logs of a trial that resumes from a checkpoint."""

import csv
import json
from pathlib import Path
from typing import Any

from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback
from ray.tune.utils.util import SafeFallbackEncoder

from combatrl.ray_support.event_writer import EventWriter
from combatrl.storage.run_layout import METRICS_TABLE_FILE


class JsonLogger(JsonLoggerCallback):
    def _restore_from_remote(self, *_: Any) -> None:
        """The logs are written in the trial's own directory, so there is nothing to copy."""

    def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
        """Tune's method calls `json.dump`, which unlike `json.dumps` encodes in pure Python."""
        file = self._trial_files[trial]
        file.write(json.dumps(result, cls=SafeFallbackEncoder) + "\n")
        file.flush()


class CsvLogger(CSVLoggerCallback):
    _restore_from_remote = JsonLogger._restore_from_remote

    def _setup_trial(self, trial: Any) -> None:
        """Later rows use the columns of the existing header."""
        super()._setup_trial(trial)
        if self._trial_continue[trial]:
            with Path(trial.local_path, METRICS_TABLE_FILE).open(newline="") as file:
                columns = next(csv.reader(file))
            self._trial_csv[trial] = csv.DictWriter(self._trial_files[trial], columns)


class TensorBoardLogger(TBXLoggerCallback):
    def log_trial_start(self, trial: Any) -> None:
        """`purge_step` makes TensorBoard drop the events of the iterations that are run again."""
        purge_step = trial.get_resumed_iteration() + 1
        self._summary_writer_cls = lambda directory, **_: EventWriter(directory, purge_step)
        super().log_trial_start(trial)
