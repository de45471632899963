"""Temporary directories that a later command removes if their process is killed.

The owner holds a lock on the directory, which the kernel releases however the process ends. A
symbolic link in a per-user registry lets any later command find the directory.
"""

import fcntl
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

# On a network file system, a lock on a directory is visible only on the host that holds it.
_PREFIX = f".combatrl-tmp-{zlib.crc32(os.uname().nodename.encode()):08x}-"
_PATTERN = _PREFIX + "[0-9a-f]" * 32
_own_directories: set[Path] = set()


@contextmanager
def temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`. The caller may rename it; otherwise it is removed."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_orphans_in(parent.absolute())
    with ExitStack() as stack:
        path = _create_locked_directory(parent, stack)
        with suppress(OSError):
            (link := _get_registry() / path.name).symlink_to(path.absolute())
            stack.callback(link.unlink, missing_ok=True)
        _own_directories.add(path)
        stack.callback(_own_directories.discard, path)
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        yield path


def remove_own_directories() -> None:
    """For a process that is about to exit without unwinding its stack."""
    for path in list(_own_directories):
        shutil.rmtree(path, ignore_errors=True)


def remove_orphaned_directories() -> None:
    """Remove the temporary directories of this user's processes that were killed."""
    with suppress(OSError):
        for link in _get_registry().glob(_PATTERN):
            with suppress(OSError):
                if (path := link.readlink()).name == link.name and path.exists():
                    _remove_if_orphaned(path)
                link.unlink()


def _create_locked_directory(parent: Path, stack: ExitStack) -> Path:
    while True:
        (path := parent / f"{_PREFIX}{uuid.uuid4().hex}").mkdir()
        # Until it is locked, another process may remove it as an orphan.
        with suppress(FileNotFoundError):
            stack.enter_context(_lock_directory(path, fcntl.LOCK_SH))
        if path.exists():
            return path


@cache
def remove_orphans_in(parent: Path) -> None:
    """Look once for each process. The registry misses a directory after a reboot or a move."""
    for path in parent.glob(_PATTERN):
        with suppress(OSError):
            _remove_if_orphaned(path)


def _remove_if_orphaned(path: Path) -> None:
    """Raise BlockingIOError if the directory's owner is running."""
    with _lock_directory(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
        shutil.rmtree(path)


@contextmanager
def _lock_directory(path: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


def _get_registry() -> Path:
    registry = Path(tempfile.gettempdir(), f"combatrl-{os.getuid()}")
    registry.mkdir(mode=0o700, exist_ok=True)
    if registry.lstat().st_uid != os.getuid():
        raise PermissionError(f"{registry} belongs to another user.")
    return registry
