"""A run's own copies of the saved policies and the plugins that it trains with.

Each copy is named after a digest of its content, so a path to one never changes its meaning.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from combatrl.evaluation.runs import read_experiment
from combatrl.ray_support.file_store import publish_files
from combatrl.storage.checksums import compute_files_digest
from combatrl.storage.plugins import get_loaded_plugins
from combatrl.storage.policy_references import map_entry_paths, map_policy_paths
from combatrl.storage.run_layout import (
    EXPERIMENT_FILE,
    POLICIES,
    RUN_METADATA_FILE,
    find_builtin_checkpoint,
)
from combatrl.system.atomic_writes import create_directory, create_file, sync_tree
from combatrl.system.cluster_files import Files, write_files
from combatrl.validation.errors import InputError
from combatrl.validation.paths import (
    DEPENDENCIES_DIRECTORY,
    SOURCES_FILE,
    find_directory,
    sanitize_file_name,
)
from combatrl.validation.yaml_files import format_yaml


class _TrustRequiredError(InputError):
    """A builtin algorithm's run cannot be copied, because it loads only with --trust."""


class Dependencies:
    def __init__(self, run_directory: Path, search_paths: Sequence[Path]) -> None:
        self.run_directory = run_directory.resolve()
        self._directory = self.run_directory / DEPENDENCIES_DIRECTORY
        self.search_paths = search_paths
        self._copy_names: dict[str, str] = {}
        self._files: dict[str, Files] = {}

    def pin(self, settings: Any, skip_uncopyable: bool = False) -> Any:
        """Return `settings` with every saved policy's path replaced by that of its copy.

        `settings` may be one entry, such as `run:PATH`. With `skip_uncopyable`, keep the path of a
        policy that is missing or needs --trust.
        """
        convert = self._find_copy_path if skip_uncopyable else self._get_copy_path
        map_paths = map_entry_paths if isinstance(settings, str) else map_policy_paths
        return map_paths(settings, convert)

    def write_copies(self, directory: Path) -> None:
        """Write the copies that `pin` has named, in a `directory` that becomes `run_directory`."""
        _write_missing_copies(directory / DEPENDENCIES_DIRECTORY, self._files)

    @contextmanager
    def install(self) -> Iterator[None]:
        """Write the copies that `pin` has named, and publish them to the running Ray's workers."""
        plugins = {plugin.copy_name: plugin.files for plugin in get_loaded_plugins()}
        _write_missing_copies(self._directory, self._files | plugins)
        if self._copy_names and not (self._directory / SOURCES_FILE).exists():
            create_file(self._directory / SOURCES_FILE, json.dumps(self._copy_names, indent=2))
        with ExitStack() as stack:
            for name, files in self._files.items():
                stack.enter_context(publish_files(str(self._directory / name), files))
            for plugin in get_loaded_plugins():
                stack.enter_context(publish_files(plugin.source, plugin.files))
            yield

    def _find_copy_path(self, path: str) -> str:
        with suppress(_TrustRequiredError):
            if os.path.isdir(os.path.expanduser(path)):
                return self._get_copy_path(path)
        return path

    def _get_copy_path(self, path: str) -> str:
        if path not in self._copy_names:
            source = find_directory(path, [*self.search_paths, self.run_directory]).resolve()
            files = _read_policy_files(source)
            name = f"{sanitize_file_name(source.name)}-{compute_files_digest(files)}"
            if source.parent.name == DEPENDENCIES_DIRECTORY:
                name = source.name
            self._copy_names[path], self._files[name] = name, files
        return str(self._directory / self._copy_names[path])


def _write_missing_copies(directory: Path, files_by_name: Mapping[str, Files]) -> None:
    for name, files in files_by_name.items():
        if not (directory / name).exists():
            with create_directory(directory / name) as temporary:
                write_files(temporary, files)
                sync_tree(temporary)


def _read_policy_files(source: Path) -> Files:
    from combatrl.policies.files import POLICY_FILES, find_policy_directories

    if checkpoint := find_builtin_checkpoint(source):
        return read_builtin_run(checkpoint.resolve())
    directories = find_policy_directories(source).values()
    return {
        os.path.join(*[POLICIES, directory.name] * (len(directories) > 1), file): path.read_bytes()
        for directory in directories
        for file in POLICY_FILES
        if (path := directory / file).exists()
    }


def read_builtin_run(checkpoint: Path) -> Files:
    """Return the files of a run whose only trial has only `checkpoint`."""
    from combatrl.experiments.builtin_runs import load_config

    try:
        load_config(checkpoint, trust=False)  # Workers load the copy without trust.
    except InputError as error:
        raise _TrustRequiredError(str(error)) from None
    trial, run = checkpoint.parents[:2]
    experiment = read_experiment(run / EXPERIMENT_FILE, int(trial.name.removeprefix("trial_")))
    paths = {Path("trial_0") / path.relative_to(trial): path for path in checkpoint.rglob("*")}
    for path in (*run.glob(RUN_METADATA_FILE), *run.glob(f"{DEPENDENCIES_DIRECTORY}/**/*")):
        paths[path.relative_to(run)] = path
    files = {str(name): path.read_bytes() for name, path in paths.items() if path.is_file()}
    return files | {EXPERIMENT_FILE: format_yaml({"trial": experiment}).encode()}
