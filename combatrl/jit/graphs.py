"""Replays functions as CUDA graphs, and overlaps the graphs of several threads on one GPU."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from combatrl.jit import devices

#: Held by the one thread of `run_concurrently` that is running Python.
_host_lock = threading.Lock()
_thread_state = threading.local()


class GraphCache:
    """Holds the graphs of one function: one for each combination of its arguments' shapes."""

    def __init__(self) -> None:
        self._stream = GraphStream()
        self._inputs: dict[Hashable, Tensor] = {}

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`, whose tensors are valid until the next call.

        `function` gets copies of the tensors in `arguments`, and a tensor without dimensions for
        each NumPy scalar. Tuples are searched. Any other value is a constant of the graph.
        `function` must not synchronise with the host, or change any Python object.
        """
        keys: list[Hashable] = []
        inputs = self._load_inputs(arguments, keys)
        return self._stream.run(tuple(keys), lambda: function(*inputs))

    def _load_inputs(self, value: Any, keys: list[Hashable]) -> Any:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)([self._load_inputs(item, keys) for item in value])
        if not isinstance(value, Tensor | np.generic):
            keys.append(value)
            return value
        dtype = value.dtype if isinstance(value, Tensor) else getattr(torch, value.dtype.name)
        keys.append(key := (len(keys), value.shape, dtype))
        if key not in self._inputs:
            device = devices.get_torch_device()
            self._inputs[key] = torch.empty(value.shape, dtype=dtype, device=device)
        target = self._inputs[key]
        return target.copy_(value) if isinstance(value, Tensor) else target.fill_(value.item())


class GraphStream:
    """Graphs on different streams run concurrently, and have separate cuBLAS workspaces."""

    def __init__(self) -> None:
        self._stream, self._memory_pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}

    def run(self, key: Hashable, function: Callable[[], Any]) -> Any:
        """Replay the graph of `key`, or else call `function` and capture it. Wait for the end."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            if key in self._graphs:
                graph, result = self._graphs[key]
                graph.replay()
            else:
                # This also loads the kernels, which a capture cannot do.
                result = function()
                self._graphs[key] = self._capture(function)
        # Streams come from a pool, so another thread may start to capture on this one.
        event = self._stream.record_event()
        with _release_host_lock():
            event.synchronize()
        return result

    def _capture(self, function: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
        graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        # Destroying an unreachable graph would invalidate the capture.
        gc.disable()
        graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")
        try:
            return graph, function()
        finally:
            graph.capture_end()
            if was_collecting:
                gc.enable()


def run_concurrently[Result](functions: Sequence[Callable[[], Result]]) -> list[Result]:
    """Call each function in its own thread, and return the results.

    The threads switch only while one waits for a graph, so `functions` need not be thread-safe.
    """
    # The current device is per thread, and a new thread starts with device 0.
    device_index = torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def call_with_lock(function: Callable[[], Result]) -> Result:
        with _host_lock:
            if device_index is not None:
                torch.cuda.set_device(device_index)
            _thread_state.has_lock = True
            try:
                return function()
            finally:
                _thread_state.has_lock = False

    if len(functions) < 2:
        return [function() for function in functions]
    with _release_host_lock(), ThreadPoolExecutor(len(functions)) as executor:
        return list(executor.map(call_with_lock, functions))


@contextmanager
def _release_host_lock() -> Iterator[None]:
    has_lock = getattr(_thread_state, "has_lock", False)
    if has_lock:
        _host_lock.release()
    try:
        yield
    finally:
        if has_lock:
            _host_lock.acquire()


@contextmanager
def use_tf32(is_enabled: bool) -> Iterator[None]:
    """Select whether CUDA's float32 matrix products and convolutions use 10 mantissa bits.

    By default, torch does so for convolutions only.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:
        for operator in (backends.cuda.matmul, backends.cudnn.conv):
            stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
            operator.fp32_precision = "tf32" if is_enabled else "ieee"
        yield
