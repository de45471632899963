"""Runs the CUDA path without a GPU, for tests. Torch's CPU tensors stand in for device arrays."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from threading import Thread
from typing import Any, NamedTuple
from unittest import mock

import numba
import numpy as np
import torch
from numba.cuda.simulator.kernel import BlockThread, FakeCUDAKernel

from combatrl.jit import devices, graphs
from combatrl.jit.batch import BatchKernel
from combatrl.jit.cuda_arguments import pack_argument
from combatrl.jit.cuda_compiler import make_thread_function
from combatrl.jit.cuda_launcher import build_kernel
from combatrl.jit.decorators import copy_bytes
from combatrl.jit.devices import DeviceRecords, to_numpy
from combatrl.jit.local_arrays import make_local_array

_CAPABILITY = (9, 0)


class Launch(NamedTuple):
    """A batch kernel, with the argument types that it was launched with."""

    kernel: BatchKernel
    signature: Any
    parameter_count: int

    def compile_to_ptx(self) -> str:
        return build_kernel(self.kernel.function, self.signature, _CAPABILITY)[1]


@contextmanager
def emulate_cuda(use_simulator: bool = False) -> Iterator[set[Launch]]:
    """Make `device="cuda"` work in this block, and yield the set of its launches.

    A launch runs the kernel's CPU build, or with `use_simulator`, its Python source in Numba's CUDA
    simulator, which is about 1,000 times slower.
    """
    launches = set()

    def launch(kernel: BatchKernel, count: int, arguments: tuple[Any, ...]) -> None:
        words: list[int] = []
        signature = pack_argument((int(count), arguments), words)
        launches.add(Launch(kernel, signature, len(words)))
        if not use_simulator:
            kernel(count, *_map_arrays(to_numpy, arguments))
        elif count:
            _simulate_launch(kernel.function, count, arguments)

    def prepare_launch(*arguments: Any) -> Callable[[], None]:
        return partial(launch, *arguments)

    with (
        mock.patch.object(BatchKernel, "prepare_launch", prepare_launch),
        mock.patch.object(graphs, "GraphStream", _EagerStream),
        mock.patch.object(devices, "get_torch_device", return_value=torch.device("cpu")),
    ):
        yield launches


class _EagerStream:
    def run(self, key: Any, function: Callable[[], Any]) -> Any:
        return function()


def find_fusable_instructions(ptx: str) -> list[str]:
    """Return the fused multiply-adds in `ptx`, and the products that the assembler may fuse."""
    return re.findall(r"\b(?:(?:fma|mad)\.[\w.]*|mul\.)f(?:32|64)\b", ptx)


def _simulate_launch(function: Callable[..., None], count: int, arguments: tuple[Any, ...]) -> None:
    @np.errstate(all="ignore")  # Kernels rely on integer wraparound.
    def run_item(index: int, *values: Any) -> None:
        function(np.int64(index), *values)

    # The simulator passes a tuple through as it is, so arguments that share memory still do.
    values = _map_arrays(lambda array: to_numpy(array).view(_SimulatedArray), arguments)
    # It finds the `cuda` module in the globals of the function that it launches.
    thread_function = make_thread_function(run_item)
    with (
        mock.patch.object(type(copy_bytes), "__call__", _call_intrinsic),
        mock.patch.object(BlockThread, "start", _run_to_completion),
    ):
        FakeCUDAKernel(thread_function, device=False)[count + 1, 1](count, values)


def _run_to_completion(thread: Thread) -> None:
    """The simulator polls a running thread, and so competes with it for the GIL."""
    Thread.start(thread)
    thread.join()


def _map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_map_arrays(function, item) for item in value]
        return getattr(value, "_make", tuple)(items)
    is_array = isinstance(value, torch.Tensor | DeviceRecords | np.ndarray)
    return function(value) if is_array else value


def _call_intrinsic(intrinsic: Any, *arguments: Any) -> Any:
    """An intrinsic has no Python source, so the simulator calls its CPU build."""
    if intrinsic is make_local_array:  # Its result would not outlive that call.
        return _to_simulated(np.empty(*arguments))
    return _to_simulated(_compile_intrinsic(intrinsic)(*_map_arrays(np.asarray, arguments)))


@cache
def _compile_intrinsic(intrinsic: Any) -> Callable[..., Any]:
    return numba.njit(lambda *arguments: intrinsic(*arguments))


def _to_simulated(value: Any) -> Any:
    """Apply Numba's semantics: fields are attributes, and integer arithmetic has 64 bits."""
    if isinstance(value, np.void):
        return _SimulatedRecord(value)
    if isinstance(value, np.integer) and value.itemsize < 8:
        return np.int64(value)
    return value.view(_SimulatedArray) if type(value) is np.ndarray else value


class _SimulatedArray(np.ndarray):
    def __getitem__(self, index: Any) -> Any:
        return _to_simulated(super().__getitem__(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value._record if isinstance(value, _SimulatedRecord) else value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


class _SimulatedRecord:
    _record: np.void

    def __init__(self, record: np.void) -> None:
        vars(self)["_record"] = record

    def __getitem__(self, name: str) -> Any:
        return _to_simulated(self._record[name])

    def __setitem__(self, name: str, value: Any) -> None:
        self._record[name] = value

    __getattr__, __setattr__ = __getitem__, __setitem__
