"""Replaces a resumed sweep's results, and never a file that the user added or edited."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from combatrl.storage.checksums import compute_checksum, compute_checksums, remove_files
from combatrl.system.atomic_writes import find_unused_path, replace_file
from combatrl.validation.json_files import read_json

#: The checksums of every result file that the sweep has written, by name.
_RECORD = "outputs.json"


class SweepOutputs:
    def __init__(self, directory: Path) -> None:
        self._directory, path = directory, directory / _RECORD
        self._checksums: dict[str, list[str]] = read_json(path) if path.exists() else {}

    def write_file(self, name: str, content: str) -> Path | None:
        """If the user edited the earlier version, keep it and return its new path."""
        path, backup = self._directory / name, None
        if path.exists() and not self._is_ours(path, name):
            backup = path.rename(find_unused_path(path.with_stem(f"{path.stem}_previous")))
        self._record({name: hashlib.sha256(content.encode()).hexdigest()})
        replace_file(path, content)
        return backup

    def find_foreign_files(self, report: Path, entries: Iterable[str]) -> list[Path]:
        """Return the files under the `entries` of a report's directory that we may not replace."""
        return [
            path
            for path in _list_files(report, entries)
            if not self._is_ours(path, path.relative_to(report).as_posix())
        ]

    def replace_report(self, report: Path, new_report: Path, entries: Iterable[str]) -> None:
        """Make room in `report` for the files that are ready in `new_report`."""
        self._record(compute_checksums(new_report))
        foreign = self.find_foreign_files(report, entries)
        remove_files(report, [path for path in _list_files(report, entries) if path not in foreign])

    def _is_ours(self, path: Path, name: str) -> bool:
        return compute_checksum(path) in self._checksums.get(name, ())

    def _record(self, checksums: dict[str, str]) -> None:
        for name, checksum in checksums.items():
            self._checksums[name] = sorted({*self._checksums.get(name, ()), checksum})
        replace_file(self._directory / _RECORD, json.dumps(self._checksums, indent=2) + "\n")


def _list_files(directory: Path, entries: Iterable[str]) -> list[Path]:
    roots = [directory / entry for entry in entries]
    return [path for root in roots for path in (root, *root.rglob("*")) if path.is_file()]
