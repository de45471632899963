"""Converts between Gymnasium spaces and JSON data."""

import math
import reprlib
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from combatrl.policies.spaces.leaves import (
    MAX_FEATURES,
    make_unsupported_error,
)
from combatrl.validation.errors import InputError


def describe_space(space: Space[Any]) -> dict[str, Any]:
    """Return `space` as JSON data, from which `build_space` restores it."""
    match space:
        case Dict():
            pairs = [[key, describe_space(item)] for key, item in space.spaces.items()]
            return {"type": "Dict", "spaces": pairs}
        case Tuple():
            return {"type": "Tuple", "spaces": [describe_space(item) for item in space.spaces]}
        case Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case MultiDiscrete():
            arrays = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", **arrays}
        case MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case Box():
            bounds = {"low": _describe_bound(space.low), "high": _describe_bound(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    raise make_unsupported_error(space)


def build_space(description: Any) -> Space[Any]:
    """Invert `describe_space`. `description` may come from an untrusted file."""
    try:
        if _count_values(description) > MAX_FEATURES:
            raise ValueError(f"it has more than {MAX_FEATURES:,} values")
        return _build_space(description)
    except (
        ArithmeticError,
        AssertionError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{reprlib.repr(description)} does not describe a space: {error!r}."
        ) from None


def _describe_bound(bound: np.ndarray) -> Any:
    """Return one value if all are equal. JSON has no infinity, so that becomes a string."""
    values = bound.flat[:1] if bound.size and (bound == bound.flat[0]).all() else bound.ravel()
    items = [value if math.isfinite(value) else str(value) for value in values.tolist()]
    return items[0] if len(items) == 1 else items


def _count_values(description: Any) -> int:
    if description["type"] in ("Dict", "Tuple"):
        is_dict = description["type"] == "Dict"
        return sum(_count_values(item[1] if is_dict else item) for item in description["spaces"])
    return (
        math.prod(abs(int(side)) for side in description["shape"]) if "shape" in description else 1
    )


def _build_space(description: Any) -> Space[Any]:
    match description:
        case {"type": "Dict", "spaces": pairs}:
            return Dict([(key, _build_space(item)) for key, item in pairs])
        case {"type": "Tuple", "spaces": items}:
            return Tuple([_build_space(item) for item in items])
        case {"type": "Discrete", "n": int(size), "start": int(start)}:
            return Discrete(size, start=start)
        case {"type": "MultiDiscrete", "nvec": sizes, "start": starts}:
            return MultiDiscrete(sizes, start=starts)
        case {"type": "MultiBinary", "shape": shape}:
            return MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"type": "Box", "shape": shape, "dtype": str(dtype), "low": low, "high": high}:
            if np.dtype(dtype).kind in "biuf":
                bounds = (np.array(bound, dtype) for bound in (low, high))
                low, high = (b.reshape(shape) if b.ndim else np.full(shape, b) for b in bounds)
                return Box(low, high, shape, np.dtype(dtype).type)
    raise ValueError("unknown type, or missing keys")
