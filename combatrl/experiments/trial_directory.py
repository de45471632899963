"""A trial's directory: its committed checkpoints, and the rows of metrics that they cover."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from combatrl.algorithms.checkpoints.state import UntrustedError, read_state
from combatrl.experiments.experiment import CheckpointSettings
from combatrl.storage.checksums import MANIFEST, remove_recorded_files, verify_checksums
from combatrl.storage.run_layout import (
    COMMIT_FILE,
    ERROR_FILE,
    METRICS_FILE,
    METRICS_TABLE_FILE,
    POLICIES,
    get_checkpoint_index,
    list_checkpoints,
    list_committed_checkpoints,
    list_policy_metadata_files,
)
from combatrl.system.atomic_writes import find_unused_path, replace_file, sync_path
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json, read_json_lines

_LOGS = (METRICS_FILE, METRICS_TABLE_FILE)
#: In the run directory. It has each trial's latest checkpoint index, so that a loss is noticed.
_LATEST_DIRECTORY = "latest_checkpoints"
#: The latest, and one to fall back on if that is damaged.
DEFAULT_CHECKPOINT_COUNT = 2


class CommittedCheckpoint(NamedTuple):
    path: Path
    #: Of the iteration before it, with `/` for nesting.
    metrics: dict[str, Any]
    #: Whether a scheduler ended the trial there.
    is_culled: bool
    log_sizes: dict[str, int]

    @classmethod
    def read(cls, checkpoint: Path) -> "CommittedCheckpoint":
        content = read_json(checkpoint / COMMIT_FILE)
        content.pop("name", None)
        try:
            return cls(checkpoint, **content)
        except TypeError:
            raise InputError(
                f"{checkpoint / COMMIT_FILE} must have the keys {cls._fields[1:]}."
            ) from None

    @property
    def number(self) -> int:
        return get_checkpoint_index(self.path)

    def write(self) -> None:
        content = {"name": self.path.name} | {key: getattr(self, key) for key in self._fields[1:]}
        replace_file(self.path / COMMIT_FILE, json.dumps(content, indent=2) + "\n")


class Recovery(NamedTuple):
    """Where a trial resumes."""

    checkpoint: CommittedCheckpoint | None
    #: The later checkpoints, each with the reason that it cannot be used.
    damaged: dict[Path, str]


class TrialDirectory(NamedTuple):
    path: Path

    def read_checkpoints(self) -> list[CommittedCheckpoint]:
        """Return the readable ones, oldest first."""
        checkpoints = []
        for path in list_committed_checkpoints(self.path):
            with suppress(InputError):
                checkpoints.append(CommittedCheckpoint.read(path))
        return checkpoints

    def read_latest_checkpoint(self) -> CommittedCheckpoint | None:
        return next(
            map(CommittedCheckpoint.read, reversed(list_committed_checkpoints(self.path))), None
        )

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return the rows of metrics up to the latest checkpoint."""
        if not (latest := self.read_latest_checkpoint()):
            return []
        return list(map(json.loads, self._read_log(METRICS_FILE, latest).splitlines()))

    def commit(self, checkpoint: Path, metrics: Mapping[str, Any], is_culled: bool) -> None:
        """Commit a checkpoint whose files are on the disk."""
        for log in _LOGS:
            sync_path(self.path / log)
        sizes = {log: (self.path / log).stat().st_size for log in _LOGS}
        CommittedCheckpoint(checkpoint, dict(metrics), is_culled, sizes).write()
        self._record_latest(checkpoint)

    def prune(self, settings: CheckpointSettings) -> None:
        if settings.checkpoint_frequency and not settings.num_to_keep:
            return
        count = settings.num_to_keep or DEFAULT_CHECKPOINT_COUNT
        newest_first = ranked = self.read_checkpoints()[::-1]
        if key := settings.checkpoint_score_attribute:
            sign = -1 if settings.checkpoint_score_order == "max" else 1
            scores = {
                checkpoint.path: sign * checkpoint.metrics.get(key, math.nan)
                for checkpoint in ranked
            }
            ranked = sorted(
                ranked, key=lambda s: math.inf if math.isnan(scores[s.path]) else scores[s.path]
            )
        for checkpoint in ranked[count:]:
            if checkpoint is not newest_first[0]:
                _remove_checkpoint(checkpoint.path)

    def remove_uncommitted(self) -> None:
        for checkpoint in list_checkpoints(self.path):
            if checkpoint.is_dir() and not (checkpoint / COMMIT_FILE).exists():
                _remove_checkpoint(checkpoint)

    def plan_recovery(self, trust: bool) -> Recovery:
        """Find the latest usable checkpoint. Raise InputError if all that it had are lost."""
        candidates, damaged = set(list_committed_checkpoints(self.path)), dict[Path, str]()
        with suppress(OSError, ValueError):
            candidates.add(self.path / f"checkpoint_{int(self._latest_file.read_text()):06}")
        for checkpoint in sorted(candidates, key=get_checkpoint_index, reverse=True):
            try:
                return Recovery(_verify_checkpoint(checkpoint, trust), damaged)
            except UntrustedError:
                raise
            except InputError as error:
                damaged[checkpoint] = str(error)
        if damaged or self._has_finished():
            reason = next(iter(damaged.values()), "They are missing.")
            raise InputError(
                f"{self.path} has no usable checkpoint. {reason} Restore it from a backup, or "
                "start a new run."
            )
        return Recovery(None, {})

    def recover(self, recovery: Recovery) -> None:
        """Rename the damaged checkpoints, so that the usable one is the latest."""
        for checkpoint in filter(Path.exists, recovery.damaged):
            checkpoint.rename(find_unused_path(self.path / f"damaged_{checkpoint.name}"))
        if recovery.checkpoint:
            if recovery.damaged:
                self._record_latest(recovery.checkpoint.path)
            self.rewind()

    def rewind(self) -> None:
        """Remove what was written after the latest checkpoint, and any partial row."""
        latest = self.read_latest_checkpoint()
        self.remove_uncommitted()
        sizes = {log: len(self._read_log(log, latest)) if latest else 0 for log in _LOGS}
        for log in (log for log in _LOGS if (self.path / log).exists()):
            os.truncate(self.path / log, sizes[log])
        if latest and sizes != latest.log_sizes:
            latest._replace(log_sizes=sizes).write()

    def read_error(self) -> str | None:
        """Return the last line of the latest failure."""
        if not (path := self.path / ERROR_FILE).exists():
            return None
        lines = path.read_text(errors="replace").strip().splitlines()
        if not lines:
            return "its cause could not be written. Is the disk full?"
        return lines[-1].strip().removeprefix(f"{InputError.__module__}.{InputError.__name__}: ")

    def _read_log(self, log: str, checkpoint: CommittedCheckpoint) -> bytes:
        """Return the complete rows that precede `checkpoint`."""
        content = path.read_bytes() if (path := self.path / log).exists() else b""
        return content[: content.rfind(b"\n", 0, checkpoint.log_sizes[log]) + 1]

    @property
    def _latest_file(self) -> Path:
        return self.path.parent / _LATEST_DIRECTORY / f"{self.path.name}.txt"

    def _record_latest(self, checkpoint: Path) -> None:
        replace_file(self._latest_file, f"{get_checkpoint_index(checkpoint)}\n")

    def _has_finished(self) -> bool:
        """Runs of early releases have no record of their latest checkpoints."""
        is_only_trial = self.path.name == "trial_0"
        directories = (self.path, *[self.path.parent] * is_only_trial)
        if any(list_policy_metadata_files(directory / POLICIES) for directory in directories):
            return True
        log = self.path / METRICS_FILE
        return log.exists() and any(row.get("done") for row in read_json_lines(log, True))


def list_recorded_trials(run: Path) -> list[str]:
    """Return the names of the trials that have committed a checkpoint, even if it is lost."""
    return [path.stem for path in (run / _LATEST_DIRECTORY).glob("*.txt")]


def _verify_checkpoint(checkpoint: Path, trust: bool) -> CommittedCheckpoint:
    if not checkpoint.is_dir():
        raise InputError(f"{checkpoint} is missing.")
    # A sweep's checkpoint holds one algorithm for each seed, and one manifest for all.
    if seed_directories := sorted(checkpoint.glob("seed_*/")):
        verify_checksums(checkpoint)
    for directory in seed_directories or [checkpoint]:
        read_state(directory, trust)
    return CommittedCheckpoint.read(checkpoint)


def _remove_checkpoint(checkpoint: Path) -> None:
    """Remove only the files that its manifest lists. Without a readable manifest, it stays."""
    with suppress(InputError):
        if (checkpoint / MANIFEST).exists():
            remove_recorded_files(checkpoint, first=checkpoint / COMMIT_FILE)
    with suppress(OSError):
        checkpoint.rmdir()
