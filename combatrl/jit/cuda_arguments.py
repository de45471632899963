"""Converts a kernel's arguments to the flat parameters of Numba's calling convention."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from combatrl.jit.devices import DeviceRecords


# These describe an argument's type without numba-cuda, which a cached kernel does not import.
class ArrayType(NamedTuple):
    dtype: np.dtype
    ndim: int
    layout: str


class TupleType(NamedTuple):
    tuple_class: type
    item_types: tuple[Any, ...]


def pack_argument(value: Any, words: list[int]) -> ArrayType | TupleType | str:
    """Append `value` to `words`, as one int64 per kernel parameter, and return its type.

    The type of a scalar, and of None, is its name in `numba.types`.
    """
    if isinstance(value, torch.Tensor):
        dtype = _get_numpy_dtype(value.dtype)
        strides = [stride * dtype.itemsize for stride in value.stride()]
        words += (0, 0, value.numel(), dtype.itemsize, value.data_ptr(), *value.shape, *strides)
        return ArrayType(dtype, len(strides), "C" if value.is_contiguous() else "A")
    if isinstance(value, DeviceRecords):
        tensor, itemsize = value.tensor, value.dtype.itemsize
        words += (0, 0, tensor.numel() // itemsize, itemsize, tensor.data_ptr())
        words += (*tensor.shape[:-1], *tensor.stride()[:-1])
        return ArrayType(value.dtype, tensor.ndim - 1, "C" if tensor.is_contiguous() else "A")
    if isinstance(value, tuple):
        return TupleType(type(value), tuple(pack_argument(item, words) for item in value))
    if value is None:
        words.append(0)
        return "none"
    if isinstance(value, int | float | np.number | np.bool_):
        scalar = np.asarray(value)
        words.append(int.from_bytes(scalar.tobytes(), "little", signed=True))
        return scalar.dtype.name
    raise TypeError(
        "the arguments of a CUDA kernel must be device arrays, scalars or tuples of them; got "
        f"{type(value).__name__}. See move_to_device."
    )


@cache
def _get_numpy_dtype(dtype: torch.dtype) -> np.dtype:
    return np.dtype(str(dtype).removeprefix("torch."))
