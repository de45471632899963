import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import helper, kernel
from combatrl.jit.threads import THREAD_COUNT, get_pool, run_tasks, use_threads


@batch_kernel(chunk_size=3)
def add_index(index, totals, offset):
    if offset < 0:
        raise ValueError("negative offset")
    totals[index] += index + offset


@helper
def record_thread(task_index, thread_index, thread_indices):
    value = 0.5
    for _ in range(20_000):
        value = np.cos(value)
    thread_indices[task_index] = thread_index + int(value)


@kernel
def record_threads(pool, thread_indices):
    run_tasks(pool, record_thread, len(thread_indices), thread_indices)


def sum_repeatedly(thread_count, count):
    totals = np.zeros(count + 1, np.int64)
    with use_threads(thread_count):
        for _ in range(500):
            add_index(count, totals, 1)
    return totals.tolist()


@pytest.mark.parametrize("thread_count", [1, 2, 5])
@pytest.mark.parametrize("count", [0, 1, 4, 1000])
def test_each_index_runs_once(thread_count, count):
    assert sum_repeatedly(thread_count, count) == [*range(500, 500 * count + 1, 500), 0]


def test_python_threads_can_call_kernels_concurrently():
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(sum_repeatedly, [2] * 6, [300] * 6))
    assert results == [[*range(500, 150_001, 500), 0]] * 6


@pytest.mark.parametrize("outer_count", [1, 2])
def test_the_outermost_thread_count_applies(outer_count):
    with use_threads(outer_count), use_threads(3):
        assert get_pool()[THREAD_COUNT] == outer_count


def test_sleeping_workers_wake_and_take_tasks():
    thread_indices, seen = np.zeros(64, np.int64), set()
    with use_threads(3):
        time.sleep(0.05)
        for _ in range(500):
            record_threads(get_pool(), thread_indices)
            if (seen := seen | set(thread_indices.tolist())) == {0, 1, 2}:
                break
    assert seen == {0, 1, 2}
    assert get_pool()[THREAD_COUNT] == 1


def test_an_exception_reaches_the_caller_and_the_pool_still_works():
    with pytest.raises(ValueError, match="negative offset"):
        add_index(9, np.zeros(9, np.int64), -1)
    with use_threads(2), pytest.raises(RuntimeError, match="one thread"):
        add_index(9, np.zeros(9, np.int64), -1)
    assert sum_repeatedly(2, 4) == [500, 1000, 1500, 2000, 0]


def test_the_default_count_follows_the_environment_and_workers_let_the_process_exit():
    code = (
        "from combatrl.jit.threads import *\nwith use_threads(2): print(get_default_thread_count())"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"1\n"
