"""The on-disk cache of compiled kernels.

Numba's cache numbers a function's files through a shared index, so two processes that compile it
for different signatures can load each other's code. Here a file name is a hash of its cache key.
"""

import hashlib
import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from combatrl.system.atomic_writes import replace_file
from combatrl.validation.errors import InputError


def _list_closure(function: FunctionType) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [getattr(value, "py_func", value) for value in cells]


def _describe_closure(value: Any) -> Any:
    """Return a description that tells apart the kernels made from one definition."""
    if not isinstance(value, FunctionType):
        return repr(value)
    return value.__module__, value.__qualname__, *map(_describe_closure, _list_closure(value))


def _collect_dependencies(function: FunctionType, visited: set[FunctionType]) -> Iterator[bytes]:
    """Yield the constants and the helpers' source files that `function` depends on.

    Numba detects changes to a kernel's own source file only.
    """
    for value in (
        *map(function.__globals__.get, function.__code__.co_names),
        *_list_closure(function),
    ):
        value = getattr(value, "py_func", None) or getattr(value, "__wrapped__", value)
        if isinstance(value, int | float | np.generic | np.ndarray):
            yield np.asarray(value).tobytes()
        elif isinstance(value, tuple):
            yield repr(value).encode()
        elif isinstance(value, type):
            yield repr(getattr(value, "_fields", None)).encode()
        elif isinstance(value, FunctionType) and value not in visited:
            visited.add(value)
            with suppress(OSError):
                yield Path(value.__code__.co_filename).read_bytes()
            yield from _collect_dependencies(value, visited)


class CacheFiles:
    """The compiled code of `function`, as one file for each key and closure."""

    def __init__(self, cache: caching.FunctionCache, function: FunctionType) -> None:
        self._path_prefix = Path(cache.cache_path, cache._impl.filename_base)
        self._source_stamp, self._function = cache._impl.locator.get_source_stamp(), function

    @cached_property
    def _fingerprint(self) -> tuple[Any, ...]:
        """Computed at the first call, because a helper may be defined after its kernel."""
        dependencies = hashlib.sha256(b"".join(_collect_dependencies(self._function, set())))
        for name in ("decorators.py", "helper_compiler.py"):
            dependencies.update(Path(__file__).with_name(name).read_bytes())
        return dependencies.hexdigest(), self._source_stamp, numba.__version__

    def load(self, key: Any) -> Any:
        with (
            suppress(OSError, EOFError, pickle.UnpicklingError),
            self._get_path(key).open("rb") as file,
        ):
            if pickle.load(file) == self._fingerprint:
                stored_key, code = pickle.load(file)
                return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        # If the write fails, the next process recompiles.
        with suppress(OSError):
            replace_file(
                self._get_path(key), pickle.dumps(self._fingerprint) + serialize.dumps((key, code))
            )

    def _get_path(self, key: Any) -> Path:
        variant = key, _describe_closure(self._function), numba.config.BOUNDSCHECK
        digest = hashlib.sha256(repr(variant).encode()).hexdigest()
        return Path(f"{self._path_prefix}.{digest[:16]}.nbc")


def open_cache_files(function: Any) -> CacheFiles | None:
    """Return the cache in `__pycache__` or the user cache directory, if either is writable."""
    with suppress(RuntimeError):
        return CacheFiles(caching.FunctionCache(function), function)
    return None


def enable_disk_cache(dispatcher: Any) -> None:
    if numba.config.DISABLE_JIT:
        raise InputError("the games require Numba's JIT compiler. Unset NUMBA_DISABLE_JIT.")
    with suppress(RuntimeError):
        dispatcher._cache = cache = caching.FunctionCache(dispatcher.py_func)
        # Numba's own key pickles the closure, which gives different bytes in each process.
        cache._index_key = lambda signature, codegen: (signature, codegen.magic_tuple())
        cache._cache_file = CacheFiles(cache, dispatcher.py_func)
        cache.load_overload = partial(_load_overload, cache)


def _load_overload(cache: caching.FunctionCache, signature: Any, context: Any) -> Any:
    """Numba's own method first imports all that compiling needs, which takes 0.3 s."""
    rtsys.initialize(context)
    return cache._load_overload(signature, context)
