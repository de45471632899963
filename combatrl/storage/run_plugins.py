"""The plugins that a run trained with, as its run.json records them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from combatrl.storage.plugins import get_loaded_plugins, load_plugin
from combatrl.storage.run_layout import find_run_directory, read_run_metadata
from combatrl.validation.paths import DEPENDENCIES_DIRECTORY

#: The directories in which trusted runs found their files.
TRUSTED_DIRECTORIES: list[Path] = []


def record_plugins() -> list[str]:
    """Return the path of each loaded plugin's copy, relative to the run."""
    return [
        f"{DEPENDENCIES_DIRECTORY}/{plugin.copy_name}/{next(iter(plugin.files))}"
        for plugin in get_loaded_plugins()
        if plugin.files
    ]


def describe_edited_plugin(run: Path, metadata: Mapping[str, Any]) -> str | None:
    """A plugin was edited if one that the run recorded is absent, and an unknown one is loaded."""
    recorded = {Path(path).parts[1]: path for path in metadata.get("plugins", ())}
    loaded = {plugin.copy_name: plugin.source for plugin in get_loaded_plugins()}
    absent = [path for name, path in recorded.items() if name not in loaded]
    unknown = [source for name, source in loaded.items() if name not in recorded]
    if not (absent and unknown):
        return None
    return f"plugin {unknown[0]} differs from the one that {run} trained with, {run / absent[0]}."


def load_recorded_plugins(run: Path, metadata: Mapping[str, Any]) -> None:
    """This runs the run's code, so it needs --trust. Plugins that the user named take its place."""
    TRUSTED_DIRECTORIES.extend(map(Path, metadata.get("files_in", ())))
    for path in () if get_loaded_plugins() else metadata.get("plugins", ()):
        load_plugin(run / path)


def load_run_plugins(path: Path) -> None:
    """Import the plugins of the run that is or contains `path`, if there is one."""
    if path.is_dir() and (run_directory := find_run_directory(path)):
        load_recorded_plugins(run_directory, read_run_metadata(run_directory))
