"""Resolves relative paths, reads files up to a size limit, and sanitizes file names."""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from combatrl.system.cluster_files import localize_files
from combatrl.validation.errors import InputError, make_unknown_name_error
from combatrl.validation.json_files import read_json

MAX_FILE_BYTES = 1 << 20
#: The directory in a run that holds its copies of saved policies and plugins.
DEPENDENCIES_DIRECTORY = "dependencies"
#: In that directory. It maps the original path of each policy to the name of its copy.
SOURCES_FILE = "sources.json"
_override_origins = ContextVar[tuple[tuple[Path, set[str]], ...]]("origins", default=())

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel has the data directories inside the package; a checkout has them beside it.
SHIPPED_DIRECTORY = (
    _PACKAGE_DIRECTORY / "shipped"
    if (_PACKAGE_DIRECTORY / "shipped").is_dir()
    else _PACKAGE_DIRECTORY.parent
)


def find_file(
    path: str | os.PathLike[str],
    search_paths: Sequence[Path] = (),
    shipped_subdirectory: str = "",
    pattern: str = "*.y*ml",
) -> Path:
    """Search `search_paths`, the working directory, the shipped files, then their subdirectory.

    The error for a missing file suggests the files that match `pattern`.
    """
    target = Path(os.path.expanduser(path))
    directories = (
        *_get_search_paths(str(path), search_paths),
        SHIPPED_DIRECTORY,
        SHIPPED_DIRECTORY / shipped_subdirectory,
    )
    candidates = [directory / target for directory in directories]
    for candidate in candidates:
        if os.path.isfile(candidate):
            return candidate
    if os.path.isdir(target):
        raise InputError(f"{path} is a directory, not a file.")
    # macOS stores file names in the decomposed Unicode form (NFD).
    for form in ("NFC", "NFD"):
        for candidate in candidates:
            if os.path.isfile(normalized := unicodedata.normalize(form, str(candidate))):
                return Path(normalized)
    sibling_files = {
        str(target.parent / file.name)
        for candidate in candidates
        if os.path.isdir(candidate.parent)
        for file in candidate.parent.glob(pattern)
    }
    raise make_unknown_name_error("file", str(path), sorted(sibling_files))


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return read_within_limit(file)


def read_within_limit(stream: BinaryIO) -> bytes:
    if len(content := stream.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise InputError(f"is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    return content


def find_directory(path: str, search_paths: Sequence[Path] = ()) -> Path:
    target = relocate_dependency(Path(os.path.expanduser(path)), search_paths)
    copies = _read_copies(search_paths)
    for directory in _get_search_paths(path, search_paths):
        if copy := copies.get(str((directory / target).resolve())):
            return copy
        if path and os.path.isdir(candidate := directory / target):
            return candidate
    raise InputError(f"{path or repr(path)}: no such directory.")


def relocate_dependency(path: Path, search_paths: Sequence[Path]) -> Path:
    """Find a run's copy of a policy after the run has moved, or on a node without it."""
    if path.parent.name != DEPENDENCIES_DIRECTORY or not path.is_absolute():
        return path
    for directory in map(Path.resolve, search_paths):
        for parent in (directory, *directory.parents):
            if os.path.isdir(copy := parent / DEPENDENCIES_DIRECTORY / path.name):
                return copy
    return path if path.is_dir() else localize_files(str(path), path)


@contextmanager
def resolve_overrides_in(directory: Path, overrides: Any) -> Iterator[None]:
    """Within the context, search `directory` first for any path that occurs in `overrides`.

    Overrides are merged into a file's settings before any path is resolved. If contexts nest, the
    outermost takes precedence, as its overrides do.
    """
    token = _override_origins.set(
        (*_override_origins.get(), (directory, set(_get_strings(overrides))))
    )
    try:
        yield
    finally:
        _override_origins.reset(token)


def _read_copies(search_paths: Sequence[Path]) -> dict[str, Path]:
    """If a run's dependencies are among `search_paths`, return each one by its original path."""
    return {
        source: directory / name
        for directory in search_paths
        if directory.name == DEPENDENCIES_DIRECTORY and (directory / SOURCES_FILE).is_file()
        for source, name in read_json(directory / SOURCES_FILE).items()
    }


def _get_search_paths(path: str, search_paths: Sequence[Path]) -> list[Path]:
    return [
        *(directory for directory, paths in _override_origins.get() if path in paths),
        *search_paths,
        Path(),
    ]


def _get_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        # The second is for prefixes, as in `run:PATH` and `profiled:kiter:PATH`.
        yield from (str(value), str(value).rpartition(":")[2].strip())
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _get_strings(item)


def sanitize_file_name(text: str) -> str:
    """Convert `text` to one safe path component."""
    return re.sub(r"[^\w.-]+", "_", text).strip(".")[:60] or "_"
