"""Imports the classes and functions that users name as `module.Name`."""

import importlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from combatrl.storage.plugins import is_defined_by_plugin
from combatrl.storage.run_plugins import TRUSTED_DIRECTORIES
from combatrl.storage.trust import is_trusted
from combatrl.validation.errors import InputError

#: Envs and labelling functions that were given as objects, not imported. A run may name them.
NAMED_OBJECTS: dict[str, Any] = {}
#: Those that `import_if_allowed` has returned. A run may name them too.
IMPORTED_OBJECTS: dict[str, Any] = {}
#: The modules that were found in users' directories, and that other processes may not find.
LOCAL_MODULES: list[ModuleType] = []
_allowed_paths: ContextVar[Sequence[Path] | None] = ContextVar("allowed_paths", default=None)


@contextmanager
def allow_imports(search_paths: Sequence[Path] | None = ()) -> Iterator[None]:
    """Mark the names in this block as the user's own input, or with None as a stored run's."""
    token = _allowed_paths.set(search_paths)
    try:
        yield
    finally:
        _allowed_paths.reset(token)


def import_if_allowed(name: str, search_paths: Sequence[Path] = ()) -> Any:
    """Return the object `name`. Outside `allow_imports`, a new name needs trust or a plugin."""
    if name in NAMED_OBJECTS:
        return NAMED_OBJECTS[name]
    paths = _allowed_paths.get()
    if paths is None and not (
        name in IMPORTED_OBJECTS or is_trusted() or is_defined_by_plugin(name)
    ):
        raise InputError(
            f"{name.removesuffix('.__name__')} is code that a stored run names. Pass --trust "
            "if you trust the run, or give the file that defines it to --plugin."
        )
    directories = [*search_paths, *(paths or ()), *TRUSTED_DIRECTORIES]
    IMPORTED_OBJECTS[name] = import_object(name, directories)
    return IMPORTED_OBJECTS[name]


def import_object(name: str, search_paths: Sequence[Path]) -> Any:
    """`name` has the form `package.module.Name`."""
    module, _, attribute = name.rpartition(".")
    with run_user_code([Path(), *search_paths]):
        return getattr(importlib.import_module(module), attribute)


@contextmanager
def run_user_code(directories: Sequence[Path]) -> Iterator[None]:
    """Prepend `directories` to `sys.path`, and convert any exception to an InputError."""
    roots, previous_modules = [directory.resolve() for directory in directories], set(sys.modules)
    previous_path, sys.path = sys.path, [*map(str, roots), *sys.path]
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        location = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename[0] != "<" and Path(frame.filename).resolve().parent in roots:
                location = f"{Path(frame.filename).name}, line {frame.lineno}: "
        raise InputError(f"{location}{type(error).__name__}: {error}") from None
    finally:
        sys.path = previous_path
    for name in sys.modules.keys() - previous_modules:
        package, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
        paths = [root / entry for root in roots for entry in (package, f"{package}.py")]
        if file and package != "combatrl" and any(map(Path(file).is_relative_to, paths)):
            LOCAL_MODULES.append(sys.modules[name])
