"""Whether a run is training, and how its last process ended. Reading changes no file."""

import fcntl
import json
import math
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any

from combatrl.storage.run_layout import (
    COMMIT_FILE,
    ERROR_FILE,
    EXPERIMENT_FILE,
    POLICIES,
    RANKING_FILE,
    RUN_METADATA_FILE,
    list_committed_checkpoints,
    list_indexed_directories,
)
from combatrl.system.atomic_writes import replace_file
from combatrl.validation.errors import match_choice, prefix_errors
from combatrl.validation.json_files import read_json
from combatrl.validation.yaml_files import read_yaml

_STATE_FILE = "state.json"


class RunState(StrEnum):
    TRAINING = "training"
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    FAILED = "failed"


def record_state(run: Path, state: RunState) -> None:
    """A full disk must not hide the error or the result that the caller is about to report."""
    with suppress(OSError):
        replace_file(run / _STATE_FILE, json.dumps({"state": state}) + "\n")


def is_training(run: Path) -> bool:
    """Return whether a process holds the run's lock, which the kernel releases when it dies."""
    with suppress(OSError), (run / RUN_METADATA_FILE).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def read_state(run: Path) -> RunState:
    if is_training(run):
        return RunState.TRAINING
    if not (path := run / _STATE_FILE).exists():
        return _infer_state(run)
    state = read_json(path).get("state")
    with prefix_errors(path):
        return RunState(match_choice("state", str(state), list(RunState)))


def _infer_state(run: Path) -> RunState:
    """Runs of releases up to 0.2 have no state file."""
    if (run / RANKING_FILE).exists() and read_json(run / RANKING_FILE).get("best"):
        return RunState.FINISHED
    trials = list_indexed_directories(run, "trial")
    if any((trial / ERROR_FILE).exists() for trial in trials):
        return RunState.FAILED
    if not trials and (run / POLICIES).is_dir():
        return RunState.FINISHED
    experiments = read_yaml(run / EXPERIMENT_FILE, limit_size=False).values()
    is_finished = all(
        _has_trial_finished(run / f"trial_{index}", experiment)
        for index, experiment in enumerate(experiments)
    )
    return RunState.FINISHED if is_finished else RunState.INTERRUPTED


def _has_trial_finished(trial: Path, experiment: Any) -> bool:
    checkpoints = list_committed_checkpoints(trial)
    if not (checkpoints and isinstance(experiment, dict)) or "sweep" in experiment:
        return False
    commit = read_json(checkpoints[-1] / COMMIT_FILE)
    return bool(commit.get("is_culled")) or any(
        commit.get("metrics", {}).get(key, -math.inf) >= threshold
        for key, threshold in experiment.get("stop", {}).items()
    )
