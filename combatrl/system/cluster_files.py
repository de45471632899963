"""Copies published plugins and saved policies to a worker whose node does not have them."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from combatrl.system.temporary import temporary_directory

#: Contents by relative path.
Files = Mapping[str, bytes]

#: Each returns the files that were published under a name, or None.
file_sources: list[Callable[[str], Files | None]] = []
#: Holds this worker's copies until it exits.
_copies = ExitStack()
_copy_directories: dict[frozenset[tuple[str, bytes]], Path] = {}


def localize_files(name: str, directory: Path) -> Path:
    """Return `directory`, or a copy of the files published as `name` if it does not hold them."""
    files = next(filter(None, (fetch_files(name) for fetch_files in file_sources)), {})
    if all(_has_content(directory / file, expected) for file, expected in files.items()):
        return directory
    if (content := frozenset(files.items())) not in _copy_directories:
        copy = _copies.enter_context(temporary_directory(Path(tempfile.gettempdir())))
        write_files(copy, files)
        _copy_directories[content] = copy
    return _copy_directories[content]


def write_files(directory: Path, files: Files) -> None:
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _has_content(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
