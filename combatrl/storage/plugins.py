"""Loads users' own games, policies, rewards, labels, networks and losses."""

import ast
import importlib.util
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from combatrl.storage.checksums import compute_files_digest
from combatrl.system.cluster_files import Files, localize_files
from combatrl.validation.errors import InputError
from combatrl.validation.paths import DEPENDENCIES_DIRECTORY, SHIPPED_DIRECTORY

#: Ray's workers inherit this variable, and so load the same plugins.
PLUGINS_VARIABLE = "COMBATRL_PLUGINS"


class Plugin(NamedTuple):
    #: An absolute path or a module name.
    source: str
    #: Its own source, then that of the modules beside it that it imports.
    files: Files

    @property
    def copy_name(self) -> str:
        """The name of its directory among a run's dependencies."""
        unix_files = {name: text.replace(b"\r\n", b"\n") for name, text in self.files.items()}
        return f"plugin-{compute_files_digest(unix_files)}"


#: None while it is loading.
_loaded: dict[str, Plugin | None] = {}


def load_plugin(source: str | os.PathLike[str]) -> None:
    """Load a plugin, given as the path of a .py file or the name of a module.

    Call this before Ray starts, so that its workers load the plugin too.
    """
    name = os.fspath(source)
    if name.endswith(".py"):
        path = Path(name).expanduser()
        is_shipped = not path.exists() and (SHIPPED_DIRECTORY / path).exists()
        name = str((SHIPPED_DIRECTORY / path if is_shipped else path).resolve())
    if name in _loaded:
        return
    _loaded[name] = None
    try:
        module = (_execute_file if name.endswith(".py") else _import_module)(name)
    except BaseException:
        del _loaded[name]
        raise
    _loaded[name] = Plugin(name, _read_sources(module))
    os.environ[PLUGINS_VARIABLE] = os.pathsep.join(dict.fromkeys([*get_inherited_plugins(), name]))


def get_loaded_plugins() -> list[Plugin]:
    return list(filter(None, _loaded.values()))


def find_plugin_name(definition: type) -> str:
    """Return the name of the file that defines the class `definition`, or else of its module."""
    file = getattr(sys.modules.get(definition.__module__), "__file__", None)
    is_top_level = file and "." not in definition.__module__ and not file.endswith("__init__.py")
    return Path(file).name if file and is_top_level else definition.__module__


def is_defined_by_plugin(name: str) -> bool:
    """Return whether `module.Name` is defined in the package of a loaded plugin."""
    module_name, _, attribute = name.rpartition(".")
    value, package = getattr(sys.modules.get(module_name), attribute, None), name.partition(".")[0]
    origin = module_name if attribute == "__name__" else getattr(value, "__module__", None)
    return (
        value is not None
        and str(origin).partition(".")[0] == package
        and any(
            {f"{package}.py", f"{package}/__init__.py"} & plugin.files.keys()
            for plugin in get_loaded_plugins()
        )
    )


def load_inherited_plugins() -> None:
    # A plugin's own lookup of an id calls this, and must not start loading the next plugin.
    if (names := get_inherited_plugins()) and all(_loaded.values()):
        # A worker has another working directory.
        absolute = [os.path.abspath(name) if name.endswith(".py") else name for name in names]
        os.environ[PLUGINS_VARIABLE] = os.pathsep.join(absolute)
        for name in absolute:
            load_plugin(name)


@contextmanager
def add_plugin_hint(is_likely: bool = True) -> Iterator[None]:
    """Add advice to an InputError about a name that a plugin may define."""
    try:
        yield
    except InputError as error:
        hint = " If a plugin adds it, give --plugin FILE." * is_likely
        raise InputError(f"{error}{hint}") from None


def get_inherited_plugins() -> list[str]:
    return list(filter(None, os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep)))


def format_command(*arguments: object) -> str:
    """Return a shell command that also loads the current plugins."""
    plugin_flags = (part for plugin in get_inherited_plugins() for part in ("--plugin", plugin))
    # A path such as `-run` would be parsed as an option.
    texts = (
        f"./{argument}" if isinstance(argument, Path) and str(argument)[0] == "-" else str(argument)
        for argument in arguments
    )
    return shlex.join(["combatrl", *texts, *plugin_flags])


def _read_sources(module: ModuleType) -> Files:
    """Follow the import statements, including those in functions, to the files beside `module`."""
    if not (file := getattr(module, "__file__", None) or "").endswith(".py"):
        return {}
    root = Path(file).parents[module.__name__.count(".") + hasattr(module, "__path__")]
    is_installed = root.name in ("site-packages", "dist-packages")
    paths = [Path(file), *_list_package_files(root, module.__name__)]
    files: dict[str, bytes] = {}
    for path in paths:
        if (name := path.relative_to(root).as_posix()) not in files:
            files[name] = path.read_bytes()
            for imported in () if is_installed else _list_imports(files[name]):
                paths += _list_package_files(root, imported)
    return files


def _list_imports(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def _list_package_files(root: Path, module_name: str) -> list[Path]:
    if (package := module_name.partition(".")[0]) == "combatrl":
        return []
    return sorted([*root.glob(f"{package}.py"), *(root / package).rglob("*.py")])


def _execute_file(name: str) -> ModuleType:
    name = str(localize_files(name, Path(name).parent) / Path(name).name)
    if not os.path.isfile(name):
        raise InputError(f"plugin {name}: no such file.")
    directory, stem = os.path.dirname(name), Path(name).stem
    # As for a script, the plugin and the files beside it become importable.
    if directory not in sys.path:
        sys.path.append(directory)
    if getattr(sys.modules.get(stem), "__file__", None) == name:
        return sys.modules[stem]
    existing_spec = None if "." in stem or stem in sys.modules else importlib.util.find_spec(stem)
    # A run's copy replaces the original, which the run's env may import by the same name.
    is_copy = DEPENDENCIES_DIRECTORY in Path(name).parts and stem not in sys.stdlib_module_names
    is_importable = existing_spec and (existing_spec.origin == name or is_copy)
    module_name = stem if is_importable else f"combatrl_plugin_{len(_loaded)}"
    spec = importlib.util.spec_from_file_location(module_name, name)
    assert spec
    assert spec.loader
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise
    return module


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"plugin {name}: no such module. A file's name ends in .py.") from None
