"""Keeps a run's `policies/` and `snapshots/` equal to those of its latest checkpoint."""

import filecmp
import json
import shutil
from contextlib import suppress
from pathlib import Path

from combatrl.policies.files import POLICY_FILES, remove_policy
from combatrl.storage.run_layout import (
    LEAGUE_TABLE,
    POLICIES,
    SNAPSHOTS,
    list_policy_metadata_files,
)
from combatrl.system.atomic_writes import create_directory, replace_file, sync_tree


def publish_policies(checkpoint: Path, directory: Path) -> None:
    """Copy the policies of `checkpoint` into `directory`, and keep any other files there."""
    evicted_names = _read_snapshot_names(directory) - _read_snapshot_names(checkpoint)
    for group in (POLICIES, SNAPSHOTS):
        for metadata_file in list_policy_metadata_files(checkpoint / group):
            _copy_policy(metadata_file.parent, directory / group / metadata_file.parent.name)
    # After a kill during its removal, a snapshot may have no metadata file.
    for snapshot in (directory / SNAPSHOTS).glob("*/"):
        if snapshot.name in evicted_names:
            remove_policy(snapshot)
    _update_file(checkpoint / SNAPSHOTS / LEAGUE_TABLE, directory / SNAPSHOTS / LEAGUE_TABLE)


def _copy_policy(source: Path, target: Path) -> None:
    if target.exists():
        for file in POLICY_FILES:
            _update_file(source / file, target / file)
        return
    with create_directory(target) as temporary_path:
        for file in (file for file in POLICY_FILES if (source / file).exists()):
            shutil.copyfile(source / file, temporary_path / file)
        sync_tree(temporary_path)


def _update_file(source: Path, target: Path) -> None:
    if source.exists() and not (target.exists() and filecmp.cmp(source, target, shallow=False)):
        replace_file(target, source.read_bytes())


def _read_snapshot_names(directory: Path) -> set[str]:
    with suppress(OSError, ValueError):
        table = json.loads((directory / SNAPSHOTS / LEAGUE_TABLE).read_bytes())
        return {opponent["name"] for opponent in table}
    return set()
