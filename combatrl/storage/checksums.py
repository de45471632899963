"""A directory's manifest: the files that we wrote there, each with its SHA-256."""

import hashlib
import json
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from combatrl.system.atomic_writes import replace_file
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json

MANIFEST = "checksums.json"


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_checksums(directory: Path, entries: Container[str] | None = None) -> dict[str, str]:
    return {
        path.relative_to(directory).as_posix(): compute_checksum(path)
        for path in sorted(directory.rglob("*"))
        if path.is_file() and path != directory / MANIFEST
        if entries is None or path.relative_to(directory).parts[0] in entries
    }


def compute_files_digest(files: Mapping[str, bytes]) -> str:
    """Return a short digest of the contents, which ignores the names."""
    digests = sorted(hashlib.sha256(content).digest() for content in files.values())
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]


def write_manifest(directory: Path, entries: Container[str] | None = None) -> None:
    """Record the files under the named entries of `directory`, or else all its files."""
    checksums = compute_checksums(directory, entries)
    replace_file(directory / MANIFEST, json.dumps(checksums, indent=2) + "\n")


def read_manifest(directory: Path) -> dict[Path, str]:
    """Return an empty map for a directory that has no manifest."""
    if not (directory / MANIFEST).exists():
        return {}
    checksums = {directory / name: value for name, value in read_json(directory / MANIFEST).items()}
    root = directory.resolve()
    for path in checksums:
        if not path.parent.resolve().is_relative_to(root):
            raise InputError(f"{directory / MANIFEST}: {path} is outside {directory}.")
    return checksums


def verify_checksums(directory: Path) -> None:
    for path, expected in read_manifest(directory).items():
        if not path.is_file():
            raise InputError(f"{path} is missing.")
        if compute_checksum(path) != expected:
            raise InputError(f"{path} is damaged: its checksum differs from that in {MANIFEST}.")


def remove_recorded_files(directory: Path, first: Path) -> None:
    """Remove `first`, the files that the manifest lists, and the manifest."""
    remove_files(directory, [first, *read_manifest(directory), directory / MANIFEST])


def remove_files(directory: Path, paths: Iterable[Path]) -> None:
    """Also remove their parents that become empty, up to and including `directory`."""
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for parent in path.relative_to(directory).parents:
                (directory / parent).rmdir()
