"""Reads RLlib's pickles as plain data. Nothing that a file names is imported or called."""

import base64
import collections
import io
import pickle
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from combatrl.validation.errors import InputError

_DATA_CONSTRUCTORS = {
    (constructor.__module__, constructor.__name__): constructor
    for constructor in (
        *(set, frozenset, complex, collections.OrderedDict, collections.deque),
        *(np.ndarray, np.float32().__reduce__()[0]),
        *(np.zeros(1).__reduce_ex__(protocol)[0] for protocol in (4, 5)),
    )
    if callable(constructor)
}


class Opaque:
    """Replaces every object that is not plain data."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> "Opaque":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


class _DataUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content))
        self.skipped_names: list[str] = []

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return self._build_dtype
        if constructor := _DATA_CONSTRUCTORS.get((module, name)):
            return constructor
        self.skipped_names.append(f"{module}.{name}")
        # A new class each time, because a pickle can set the attributes of the one it gets.
        return type("Opaque", (Opaque,), {})

    def _build_dtype(self, *args: Any) -> np.dtype:
        if (dtype := np.dtype(*args)).kind in "OV":
            self.skipped_names.append("a NumPy array of objects")
        return dtype


def read_pickled_data(path: Path) -> tuple[Any, list[str]]:
    """Return the content, and the names of the classes and functions that were not loaded."""
    try:
        unpickler = _DataUnpickler(path.read_bytes())
        content = unpickler.load()
        nested = ["a pickle inside an encoded array"] * _has_encoded_pickle(content)
        return content, unpickler.skipped_names + nested
    except Exception as error:
        raise InputError(f"{path} is missing or damaged: {error}.") from None


def _has_encoded_pickle(content: Any) -> bool:
    """RLlib's filters store arrays as text, and decode them with `allow_pickle=True`."""
    pending, visited = [content], set()
    while pending:
        if id(item := pending.pop()) in visited:
            continue
        visited.add(id(item))
        if isinstance(item, list | tuple | set | frozenset | collections.deque):
            pending += item
        for key, value in dict.items(item) if isinstance(item, dict) else ():
            pending += key, value
            if isinstance(key, str) and key.endswith("_array"):
                try:
                    np.load(io.BytesIO(zlib.decompress(base64.b64decode(value))))
                except (ValueError, TypeError, zlib.error):
                    return True
    return False
