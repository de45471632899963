"""Choosing, creating and locking the directory of a training run or a sweep."""

import errno
import fcntl
import hashlib
import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from time import sleep
from typing import IO, Any

from combatrl.storage.run_layout import EXPERIMENT_FILE, RUN_FORMAT, RUN_METADATA_FILE
from combatrl.storage.run_plugins import record_plugins
from combatrl.storage.run_state import RunState, record_state
from combatrl.system.atomic_writes import extend_directory, replace_file, sync_tree
from combatrl.system.temporary import remove_orphans_in
from combatrl.system.version import get_package_versions
from combatrl.validation.errors import InputError
from combatrl.validation.paths import sanitize_file_name
from combatrl.validation.yaml_files import format_yaml

_LOCK_ATTEMPTS, _LOCK_RETRY_SECONDS = 25, 0.02
#: This process's latest. Earlier runs have created their directories.
_reservations: list[socket.socket] = []


def choose_run_directory(
    requested: Path | None, name: str, storage_path: str | None, is_resuming: bool
) -> Path:
    """Return an empty directory, or else the run to resume: by default the latest of its name."""
    stem = Path(storage_path or "runs", sanitize_file_name(name)).expanduser()
    if "://" in (storage_path or ""):
        raise InputError(
            f"storage_path: must be a local directory; got {storage_path}. Mount it, or copy later."
        )
    if is_resuming:
        runs = sorted(p for p in stem.parent.glob("*-????????-??????") if p.name[:-16] == stem.name)
        directory = requested.expanduser() if requested else runs[-1] if runs else stem
        if not (directory / RUN_METADATA_FILE).exists():
            raise InputError(
                f"--resume: found no run in {directory}. Name its directory with --out."
            )
        return directory
    directory = requested.expanduser() if requested else _append_unused_timestamp(stem)
    remove_orphans_in(directory.absolute())
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(
            f"{directory} already exists, and a run never overwrites. Choose another --out, or add "
            "--resume to continue it."
        )
    return directory


def _append_unused_timestamp(stem: Path) -> Path:
    """A script can start several runs within one second, in one process or in many."""
    times = (datetime.now() + timedelta(seconds=offset) for offset in count())
    paths = (Path(f"{stem}-{time:%Y%m%d-%H%M%S}") for time in times)
    return next(path for path in paths if not path.exists() and _reserve_path(path))


def _reserve_path(path: Path) -> bool:
    """Return whether no other process is about to create `path`.

    The directory is created only after seconds of checks. Until then, the lock is a name in Linux's
    abstract socket namespace, which leaves no file behind. The socket never listens.
    """
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(b"\0combatrl-" + hashlib.sha256(bytes(path.resolve())).digest())
    except OSError as error:
        lock.close()
        return error.errno != errno.EADDRINUSE
    while _reservations:
        _reservations.pop().close()
    _reservations.append(lock)
    return True


def _acquire_lock(file: IO[str]) -> bool:
    """Retry, because `is_training` in another process holds a shared lock for an instant."""
    for _ in range(_LOCK_ATTEMPTS):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        sleep(_LOCK_RETRY_SECONDS)
    return False


@contextmanager
def lock_run(directory: Path) -> Iterator[None]:
    """Keep other processes from training the same run."""
    with (directory / RUN_METADATA_FILE).open("a") as file:
        if not _acquire_lock(file):
            raise InputError(f"{directory} is still running, in another process.")
        try:
            yield
        finally:
            # Closing the file is not enough while a forked env worker has it open.
            fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def open_run(
    directory: Path,
    name: str,
    seed: int | None,
    experiments: Mapping[str, Any],
    is_resuming: bool,
    search_paths: Sequence[Path] = (),
) -> Iterator[None]:
    """Store what runs, and lock the run.

    `search_paths` has the files that are not written in: a user's classes, and a sweep's choices.
    """
    if not is_resuming:
        metadata = _build_metadata(name, seed, search_paths)
        with extend_directory(directory) as temporary:
            (temporary / EXPERIMENT_FILE).write_text(format_yaml(experiments), "utf-8")
            (temporary / RUN_METADATA_FILE).write_text(json.dumps(metadata, indent=2) + "\n")
            sync_tree(temporary)
    with lock_run(directory):
        if is_resuming:
            replace_file(directory / EXPERIMENT_FILE, format_yaml(experiments))
        # The caller records any other ending, so this one remains after a kill.
        record_state(directory, RunState.INTERRUPTED)
        try:
            yield
        except Exception:
            record_state(directory, RunState.FAILED)
            raise


def _build_metadata(name: str, seed: int | None, search_paths: Sequence[Path]) -> dict[str, Any]:
    return {
        "format_version": RUN_FORMAT,
        "name": name,
        "seed": seed,
        "started_at_utc": datetime.now(UTC).isoformat(timespec="seconds"),
        "files_in": [str(path.resolve()) for path in (*search_paths, Path())],
        "plugins": record_plugins(),
        "versions": get_package_versions(),
    }
