"""Atomic writes. Only `replace_file` overwrites, and it is for files that we wrote ourselves."""

import errno
import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from combatrl.system.temporary import temporary_directory

_SYNC_THREAD_COUNT = 8


@contextmanager
def create_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `directory` if the block succeeds."""
    with temporary_directory(directory.parent) as temporary:
        yield temporary
        temporary.rename(directory)


@contextmanager
def extend_directory(directory: Path) -> Iterator[Path]:
    """Like `create_directory`, but `directory` may exist and hold files with other names."""
    with temporary_directory(directory if directory.exists() else directory.parent) as temporary:
        yield temporary
        if not directory.exists():
            temporary.rename(directory)
            return
        sources = sorted(temporary.iterdir())
        for target in (directory / source.name for source in sources):
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
        for source in sources:
            _move_exclusively(source, directory / source.name)


def create_file(path: Path, content: str | bytes) -> None:
    """Raise FileExistsError if `path` exists, even if it appeared after an earlier check."""
    with _temporary_file(path, content) as temporary:
        _move_exclusively(temporary, path)


def replace_file(path: Path, content: str | bytes) -> None:
    """After a full disk, a kill or a power failure, `path` has the old content or the new."""
    with _temporary_file(path, content) as temporary:
        temporary.replace(path)


def find_unused_path(path: Path) -> Path:
    """Return `path`, or else the first of `NAME_2`, `NAME_3`, ... that does not exist."""
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not os.path.lexists(each))


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(directory: Path) -> None:
    """Concurrent calls share the file system's journal commits, and so take a tenth of the time."""
    with ThreadPoolExecutor(_SYNC_THREAD_COUNT) as executor:
        list(executor.map(sync_path, (*directory.rglob("*"), directory)))


@contextmanager
def _temporary_file(path: Path, content: str | bytes) -> Iterator[Path]:
    with temporary_directory(path.parent) as directory:
        temporary = directory / path.name
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        sync_path(temporary)
        yield temporary
    sync_path(path.parent)


def _move_exclusively(source: Path, target: Path) -> None:
    """`source` may remain. A rename replaces a file, but fails on a directory with content."""
    if source.is_file():
        with suppress(OSError):
            target.hardlink_to(source)
            return
        # Without hard links, as on exFAT, an empty file reserves the name. A kill can leave it.
        target.touch(exist_ok=False)
    source.replace(target)
