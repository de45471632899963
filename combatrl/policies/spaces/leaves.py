"""Reads the leaves of nested Gymnasium spaces and of their values."""

import math
import reprlib
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from combatrl.validation.errors import InputError

MAX_FEATURES = 1 << 22
LEAF_SPACES = (Box, Discrete, MultiDiscrete, MultiBinary)

#: The keys and indices that lead from a Dict or Tuple space to one of its leaves.
SpacePath = tuple[str | int, ...]


def make_unsupported_error(space: object) -> InputError:
    return InputError(
        f"the space {reprlib.repr(space)} is not supported. Wrap the env so that it uses Box, "
        "Discrete, MultiDiscrete, MultiBinary, Dict and Tuple spaces."
    )


def list_leaves(space: Space[Any], path: SpacePath = ()) -> Iterator[tuple[SpacePath, Any]]:
    if isinstance(space, LEAF_SPACES):
        yield path, space
    elif isinstance(space, Dict | Tuple):
        items = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        for key, item in items:
            yield from list_leaves(item, (*path, key))
    else:
        raise make_unsupported_error(space)


def nest_leaves(space: Space[Any], leaves: Iterator[Any]) -> Any:
    if isinstance(space, Dict):
        return {key: nest_leaves(item, leaves) for key, item in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(nest_leaves(item, leaves) for item in space.spaces)
    return next(leaves)


def list_sizes(leaf: Any) -> list[int]:
    """Return the number of choices of each categorical component of `leaf`."""
    if isinstance(leaf, MultiBinary):
        return [2] * math.prod(leaf.shape)
    if isinstance(leaf, Discrete):
        return [int(leaf.n)]
    return leaf.nvec.ravel().tolist() if isinstance(leaf, MultiDiscrete) else []


def _format_path(kind: str, path: SpacePath) -> str:
    return f"the {kind}" + "".join(f"[{key!r}]" for key in path)


def read_leaf(
    kind: str, batch: Any, count: int, path: SpacePath, leaf: Any, is_stacked: bool
) -> np.ndarray:
    """Return the values at `path` as a numeric array `[count, *leaf.shape]`."""
    try:
        if is_stacked:
            batch = reduce(getitem, path, batch)
        else:
            for key in path:
                batch = [value[key] for value in batch]
    except (LookupError, TypeError):
        raise InputError(f"{_format_path(kind, path)} is missing.") from None
    try:
        values = np.asarray(batch)
    except (TypeError, ValueError):
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        actual = reprlib.repr(batch if is_stacked else batch[0])
    elif values.shape != (count, *leaf.shape):
        actual = f"shape {values.shape if is_stacked else values.shape[1:]}"
    else:
        return values
    shape = (count, *leaf.shape) if is_stacked else leaf.shape
    raise InputError(
        f"{_format_path(kind, path)} must be numbers of shape {shape}, as its space {leaf} "
        f"declares; got {actual}."
    )


def to_indices(kind: str, values: np.ndarray, path: SpacePath, leaf: Any) -> np.ndarray:
    """Return `[rows, components]`: the index of each of the categorical `values`."""
    indices = (values - getattr(leaf, "start", 0)).reshape(len(values), -1)
    is_valid = (indices >= 0) & (indices < list_sizes(leaf))
    if indices.dtype.kind == "f":
        is_valid &= indices == np.floor(indices)
    if not is_valid.all():
        value = values[is_valid.all(1).argmin()].tolist()
        raise InputError(f"{_format_path(kind, path)} {value} is outside its space {leaf}.")
    return indices.astype(np.int64, copy=False)
