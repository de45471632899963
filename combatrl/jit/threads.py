"""A thread pool that kernels submit tasks to, without returning to Python.

Numba's `prange` waits for every thread of its pool, so one descheduled thread stalls each loop.
Here threads claim tasks one at a time, and the caller runs all that no worker has claimed.
"""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from combatrl.jit.decorators import helper, kernel

#: More threads than this do not speed up a batch of the usual size.
MAX_DEFAULT_THREADS = 16

# Indices into a pool's state. Words that different threads write are a cache line apart.
THREAD_COUNT, _READ_FD, _WRITE_FD, _FUNCTION, _ARGUMENTS, _FAILED = range(6)
_UNCLAIMED, _FINISHED_COUNT, _SLEEPING_COUNT, _PIPE_BUFFER, _STATE_SIZE = 8, 16, 24, 32, 40
#: `_UNCLAIMED` holds a range of task indices, as `stop * _STOP_UNIT + start`.
_STOP_UNIT = 1 << 32
#: A waiting thread polls for about 0.1 ms before it yields its core.
_POLLS_BEFORE_YIELD = 200_000
#: An idle worker yields for about 3 ms, which spans the Python between kernels, before it sleeps.
_YIELDS_BEFORE_SLEEP = 10_000
_TASK_TYPES = (types.intp, types.intp, types.intp)

_yield_core = types.ExternalFunction("sched_yield", types.intc())
_read: Any = types.ExternalFunction("read", types.intp(types.intc, types.uintp, types.intp))
_write: Any = types.ExternalFunction("write", types.intp(types.intc, types.uintp, types.intp))

_SINGLE_THREAD = np.zeros(_STATE_SIZE, np.int64)
_SINGLE_THREAD[THREAD_COUNT] = 1
_NO_POOL = _SINGLE_THREAD.copy()
_active_pool: ContextVar[np.ndarray] = ContextVar("active_pool", default=_NO_POOL)
_pool_lock = threading.Lock()
_thread_limit: int | None = None

#: Returns the `pool` argument for `run_tasks`. It has one thread outside `use_threads`.
get_pool = _active_pool.get


def set_thread_limit(count: int | None) -> None:
    """Set this process's default number of threads. None restores the detected one."""
    global _thread_limit
    _thread_limit = count


def get_default_thread_count() -> int:
    return _thread_limit or _count_usable_cores()


def get_thread_count() -> int:
    """Return the count of the enclosing `use_threads`, or else the default."""
    return get_default_thread_count() if get_pool() is _NO_POOL else int(get_pool()[THREAD_COUNT])


@contextmanager
def use_threads(count: int | None = None) -> Iterator[None]:
    """Share the tasks of the calling thread's kernels among `count` threads, itself included.

    A nested call changes nothing. While another Python thread uses a pool, this one gets none.
    """
    if get_pool() is not _NO_POOL:
        yield
        return
    count = count or get_default_thread_count()
    with ExitStack() as stack:
        pool = _SINGLE_THREAD
        if count > 1 and _pool_lock.acquire(blocking=False):
            stack.callback(_pool_lock.release)
            pool = _start_pool(count)
        stack.callback(_active_pool.reset, _active_pool.set(pool))
        yield


@helper
def run_tasks(pool: np.ndarray, function: Any, task_count: int, arguments: Any) -> None:
    """Call `function(task_index, thread_index, arguments)` for each task, in any order.

    `function` is a helper that does not itself call `run_tasks`.
    """
    function_address, arguments_address = _create_task(function, arguments)
    if task_count == 1 or pool[THREAD_COUNT] == 1:
        for task_index in range(task_count):
            _call_task(function_address, task_index, 0, arguments_address)
        return
    pool[_FUNCTION], pool[_ARGUMENTS] = function_address, arguments_address
    pool[_FINISHED_COUNT] = pool[_FAILED] = 0
    _exchange_atomically(pool, _UNCLAIMED, task_count * _STOP_UNIT)
    for _ in range(_exchange_atomically(pool, _SLEEPING_COUNT, 0)):
        _write(np.intc(pool[_WRITE_FD]), pool[_PIPE_BUFFER:].ctypes.data, 1)
    _run_unclaimed_tasks(pool, 0)
    poll_count = 0
    while _load_atomically(pool, _FINISHED_COUNT) < task_count:
        poll_count += 1
        if poll_count > _POLLS_BEFORE_YIELD:
            _yield_core()
    if pool[_FAILED]:
        raise RuntimeError("a kernel raised an exception. Run it on one thread to see which.")


@cache
def _count_usable_cores() -> int:
    """Apply the CPU affinity, a container's CPU quota and `OMP_NUM_THREADS`."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [MAX_DEFAULT_THREADS, len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()]
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        limits.append(math.ceil(quota / period))
    with suppress(KeyError, ValueError):
        limits.append(max(1, int(os.environ["OMP_NUM_THREADS"])))
    return min(filter(None, limits))


@cache
def _start_pool(thread_count: int) -> np.ndarray:
    """The workers never return to Python, and so never compete for the GIL."""
    pool = _SINGLE_THREAD.copy()
    pool[[THREAD_COUNT, _READ_FD, _WRITE_FD]] = thread_count, *os.pipe()
    _serve_tasks.compile((numba.typeof(pool), types.intp))  # type: ignore[attr-defined]
    for thread_index in range(1, thread_count):
        threading.Thread(target=_serve_tasks, args=(pool, thread_index), daemon=True).start()
    return pool


os.register_at_fork(after_in_child=_start_pool.cache_clear)


@partial(kernel, nogil=True)
def _serve_tasks(pool: np.ndarray, thread_index: int) -> None:
    while True:
        yield_count = 0
        while yield_count < _YIELDS_BEFORE_SLEEP:
            yield_count = 0 if _run_unclaimed_tasks(pool, thread_index) else yield_count + 1
            _yield_core()
        # Tasks submitted just before this increment wake nobody. Their caller runs them.
        add_atomically(pool, _SLEEPING_COUNT, 1)
        _read(np.intc(pool[_READ_FD]), pool[_PIPE_BUFFER:].ctypes.data, 1)


@helper
def _run_unclaimed_tasks(pool: np.ndarray, thread_index: int) -> bool:
    """Return whether there were any.

    The caller claims from the start of the range and workers from its end, so that consecutive
    kernels mostly find their rows in the same core's cache.
    """
    has_run = False
    while True:
        unclaimed = _load_atomically(pool, _UNCLAIMED)
        stop, start = divmod(unclaimed, _STOP_UNIT)
        if start >= stop:
            return has_run
        task_index, change = (stop - 1, -_STOP_UNIT) if thread_index else (start, 1)
        if _compare_and_swap(pool, _UNCLAIMED, unclaimed, unclaimed + change):
            if not _try_task(pool[_FUNCTION], task_index, thread_index, pool[_ARGUMENTS]):
                pool[_FAILED] = 1
            add_atomically(pool, _FINISHED_COUNT, 1)
            has_run = True


@intrinsic
def _create_task(typing_context: Any, function: Any, arguments: Any) -> Any:
    """Return the addresses of an entry point for `function`, and of `arguments` on the stack."""
    call = function.get_call_type(typing_context, (types.intp, types.intp, arguments), {})

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entry_type = context.call_conv.get_function_type(types.none, _TASK_TYPES)
        entry = ir.Function(builder.module, entry_type, builder.module.get_unique_name("task"))
        entry.linkage = "internal"
        entry.attributes.add("noinline")
        entry_builder = ir.IRBuilder(entry.append_basic_block())
        *indices, address = context.call_conv.get_arguments(entry)
        pointer = cgutils.alloca_once_value(builder, values[1])
        loaded = entry_builder.load(entry_builder.inttoptr(address, pointer.type))
        context.get_function(function, call)(entry_builder, (*indices, loaded))
        context.call_conv.return_native_none(entry_builder)
        addresses = [builder.ptrtoint(value, cgutils.intp_t) for value in (entry, pointer)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return numba.typeof((0, 0))(function, arguments), generate_code


def _generate_call(context: Any, builder: Any, values: Any) -> Any:
    entry_type = context.call_conv.get_function_type(types.none, _TASK_TYPES)
    entry = builder.inttoptr(values[0], entry_type.as_pointer())
    return context.call_conv.call_function(builder, entry, types.none, _TASK_TYPES, values[1:])[0]


@intrinsic
def _call_task(_: Any, function: Any, task_index: Any, thread_index: Any, arguments: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        status = _generate_call(context, builder, values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.void(types.intp, *_TASK_TYPES), generate_code


@intrinsic
def _try_task(_: Any, function: Any, task_index: Any, thread_index: Any, arguments: Any) -> Any:
    """Return whether the task raised no exception."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _generate_call(context, builder, values).is_ok

    return types.boolean(types.intp, *_TASK_TYPES), generate_code


def _get_word(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


@intrinsic
def _load_atomically(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_get_word(context, builder, signature, values), "seq_cst", 8)

    return types.int64(array, types.intp), generate_code


@intrinsic
def _compare_and_swap(_: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = _get_word(context, builder, signature, values)
        return builder.extract_value(builder.cmpxchg(word, *values[2:], "seq_cst"), 1)

    return types.boolean(array, types.intp, types.int64, types.int64), generate_code


def _define_atomic_update(operation: str) -> Any:
    """The intrinsic returns the previous value of `array[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = _get_word(context, builder, signature, values)
        return builder.atomic_rmw(operation, word, values[2], "seq_cst")

    def update(_: Any, array: Any, index: Any, value: Any) -> Any:
        return types.int64(array, types.intp, types.int64), generate_code

    return intrinsic(update)


add_atomically, _exchange_atomically = _define_atomic_update("add"), _define_atomic_update("xchg")
