"""Kernels that apply one function to every index of a batch."""

import pkgutil
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np

from combatrl.jit.decorators import helper, kernel
from combatrl.jit.devices import ArrayOwner, DeviceRecords
from combatrl.jit.threads import get_pool, run_tasks

_MAX_INDEX = (1 << 63) - 1
#: Numba's type by dtype, dimension count and flags.
_array_types: dict[tuple[np.dtype, int, int], Any] = {}


class BatchKernel:
    """`self(count, *arguments)` calls `function(index, *arguments)` for each index below `count`.

    The calls must be independent. Inside `use_threads`, threads share chunks of `chunk_size`.
    If the arrays among `arguments` are on a CUDA device, each index is one thread of a launch.
    """

    def __init__(self, function: Callable[..., None], chunk_size: int) -> None:
        self.function = helper(function)

        def run_chunk(chunk_index: int, _: int, task: tuple[int, Any]) -> None:
            count, arguments = task
            start = chunk_index * chunk_size
            for index in range(start, min(start + chunk_size, count)):
                # The mask shows LLVM that no index is negative, which saves a check per access.
                function(index & _MAX_INDEX, *arguments)

        def run_batch(pool: np.ndarray, count: int, arguments: Any) -> None:
            run_tasks(pool, run_chunk, -(-count // chunk_size), (count, arguments))

        # Numba derives symbols and cache files from these names.
        for closure in (run_chunk, run_batch):
            closure.__qualname__ = f"{function.__module__}.{function.__name__}.{closure.__name__}"
        helper(run_chunk)
        self._run_batch = kernel(run_batch)

    def __call__(self, count: int, *arguments: Any) -> None:
        if type(arguments[0]) is np.ndarray or not _has_device_array(arguments):
            self._run_batch(get_pool(), count, arguments)
        else:
            self.prepare_launch(count, arguments)()

    def bind(self, count: int, *arguments: Any) -> "BoundKernel":
        """Pickling the result requires this kernel to be a global with its function's name."""
        return BoundKernel(self, count, arguments)

    def prepare_call(self, count: int, arguments: tuple[Any, ...]) -> Callable[[], None]:
        if _has_device_array(arguments):
            return self.prepare_launch(count, arguments)
        signature = tuple(map(_infer_type, (get_pool(), count, arguments)))
        entry_point = self._run_batch.compile(signature)  # type: ignore[attr-defined]
        return lambda: entry_point(get_pool(), count, arguments)

    def prepare_launch(self, count: int, arguments: tuple[Any, ...]) -> Callable[[], None]:
        from combatrl.jit.cuda_launcher import prepare_launch

        return prepare_launch(self.function, count, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_batch_kernel, (self.function.__module__, self.function.__qualname__)


class BoundKernel(ArrayOwner):
    """A batch kernel with fixed arguments. Only its first call inspects their types.

    That inspection costs more than the kernel itself in a batch of a few envs.
    """

    def __init__(self, kernel: BatchKernel, count: int, arguments: tuple[Any, ...]) -> None:
        self._kernel, self._count, self._arguments = kernel, count, arguments
        self._prepared = SimpleNamespace(arguments=None, call=None)

    def __call__(self) -> None:
        prepared = self._prepared
        if prepared.arguments is not self._arguments:  # `move_to_device` replaces them.
            prepared.call = self._kernel.prepare_call(self._count, self._arguments)
            prepared.arguments = self._arguments
        prepared.call()

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundKernel, (self._kernel, self._count, self._arguments)


def _infer_type(value: Any) -> Any:
    """Return `numba.typeof(value)`, which converts a record dtype again for every array."""
    if isinstance(value, tuple):
        return numba.types.BaseTuple.from_types([*map(_infer_type, value)], type(value))
    if type(value) is not np.ndarray:
        return numba.typeof(value)
    key = value.dtype, value.ndim, value.flags.num
    if key not in _array_types:
        _array_types[key] = numba.typeof(value)
    return _array_types[key]


def _load_batch_kernel(module_name: str, name: str) -> BatchKernel:
    return pkgutil.resolve_name(f"{module_name}:{name}")


def _has_device_array(values: tuple[Any, ...]) -> bool | None:
    """Return whether the first array in `values` is on a device, or None if there is no array."""
    for value in values:
        if isinstance(value, np.ndarray):
            return False
        if isinstance(value, tuple):
            if (result := _has_device_array(value)) is not None:
                return result
        elif isinstance(value, DeviceRecords) or hasattr(value, "data_ptr"):
            return True
    return None


def batch_kernel(chunk_size: int) -> Callable[[Callable[..., None]], BatchKernel]:
    """A chunk should take at least 10 microseconds."""
    return lambda function: BatchKernel(function, chunk_size)
