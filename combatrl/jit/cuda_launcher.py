"""Launches batch kernels through the CUDA driver, on torch's current stream."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver

from combatrl.jit.cache import open_cache_files
from combatrl.jit.cuda_arguments import TupleType, pack_argument

#: One warp per block spreads a small batch over the most multiprocessors.
_BLOCK_SIZE = 32


def prepare_launch(
    function: Callable[..., None], count: int, arguments: tuple[Any, ...]
) -> Callable[[], None]:
    """Return a function that enqueues `function(index, *arguments)` for each index below `count`.

    It does not keep `arguments` alive. Loading a kernel synchronises with the device, so a CUDA
    graph can capture only a signature that has been launched before.
    """
    words: list[int] = []
    signature = pack_argument((int(count), arguments), words)
    device_index = torch.cuda.current_device()
    handle = _load_kernel(function, signature, device_index)
    # The driver takes an array of pointers to the parameters. Here it precedes them.
    buffer = np.array(words + words, np.int64)
    buffer[: len(words)] = buffer.ctypes.data + buffer.itemsize * np.arange(len(words), len(buffer))
    dimensions = (max(1, -(-int(count) // _BLOCK_SIZE)), 1, 1, _BLOCK_SIZE, 1, 1)

    def launch() -> None:
        _ensure_context(device_index)
        stream = torch.cuda.current_stream().cuda_stream
        _call_driver(driver.cuLaunchKernel, handle, *dimensions, 0, stream, buffer.ctypes.data, 0)

    return launch


def build_kernel(
    function: Callable[..., None], signature: TupleType, capability: tuple[int, int]
) -> tuple[str, str, bytes]:
    """Return the entry name, PTX and cubin of a kernel, from the disk cache if they are there."""
    compiler_source = Path(__file__).with_name("cuda_compiler.py").read_bytes()
    key = (repr(signature), capability, version("numba-cuda"), compiler_source)
    cache_files = open_cache_files(function)
    if cache_files and (cached := cache_files.load(key)):
        return cached
    from combatrl.jit.cuda_compiler import compile_kernel

    compiled = compile_kernel(function, signature, capability)
    if cache_files:
        cache_files.save(key, compiled)
    return compiled


@cache
def _load_kernel(function: Callable[..., None], signature: TupleType, device_index: int) -> Any:
    capability = torch.cuda.get_device_capability(device_index)
    entry_name, _, cubin = build_kernel(function, signature, capability)
    _ensure_context(device_index)
    (module,) = _call_driver(driver.cuModuleLoadData, cubin)
    return _call_driver(driver.cuModuleGetFunction, module, entry_name.encode())[0]


def _ensure_context(device_index: int) -> None:
    """A new thread has no current context until torch launches something in it."""
    if not int(_call_driver(driver.cuCtxGetCurrent)[0]):
        (device,) = _call_driver(driver.cuDeviceGet, device_index)
        (context,) = _call_driver(driver.cuDevicePrimaryCtxRetain, device)
        _call_driver(driver.cuCtxSetCurrent, context)


def _call_driver(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with {status.name}.")
    return results
