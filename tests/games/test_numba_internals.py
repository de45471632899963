"""Each private Numba name that `combatrl.jit` uses, checked by its observable effect."""

import pickle
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching, event, serialize
from numba.core.errors import NumbaError

from combatrl.jit.decorators import copy_bytes, fill_zeros, helper, kernel, make_record_dtype


def increment(value):
    return value + 1


def test_function_cache_exposes_file_prefix_and_source_stamp():
    cache = caching.FunctionCache(increment)
    assert Path(cache.cache_path).is_dir()
    assert cache._impl.filename_base.startswith("test_numba_internals.increment")
    stamp = cache._impl.locator.get_source_stamp()
    assert stamp
    assert pickle.loads(pickle.dumps(stamp)) == stamp


def test_dispatcher_loads_and_saves_through_cache_file():
    stored = {}

    class InMemoryCacheFile:
        def load(self, key):
            return pickle.loads(stored[key]) if key in stored else None

        def save(self, key, code):
            stored[key] = serialize.dumps(code)

    for expected_hits in (0, 1):
        dispatcher = numba.njit(increment)
        assert hasattr(dispatcher, "_cache")
        dispatcher._cache = caching.FunctionCache(increment)
        assert hasattr(dispatcher._cache, "_cache_file")
        dispatcher._cache._cache_file = InMemoryCacheFile()
        assert dispatcher(1) == 2
        assert (len(stored), sum(dispatcher.stats.cache_hits.values())) == (1, expected_hits)


def test_nrt_option_disables_allocation_in_kernels():
    def count_allocated(size):
        return len(np.empty(size))

    assert numba.njit(count_allocated)(3) == 3
    with pytest.raises(NumbaError, match="empty"):
        kernel(count_allocated)(3)


def test_no_cfunc_wrapper_option_omits_the_c_wrapper():
    for omit_wrapper in (False, True):
        dispatcher = numba.njit(increment, no_cfunc_wrapper=omit_wrapper)
        assert dispatcher(1) == 2
        assert ("@cfunc." in dispatcher.inspect_llvm(dispatcher.signatures[0])) != omit_wrapper


@pytest.mark.parametrize("boundscheck", [False, True])
def test_copy_bytes_copies_between_byte_offsets(boundscheck):
    copy_range = numba.njit(boundscheck=boundscheck)(
        lambda target, source, count: copy_bytes(target, 2, source, 4, count)
    )
    target, source = np.zeros(4, np.int16), np.array([1, 2, 3, 4], np.int16)
    copy_range(target, source, 4)
    assert target.tolist() == [0, 3, 4, 0]
    if boundscheck:
        with pytest.raises(IndexError):
            copy_range(target, source, 5)


def test_fill_zeros_clears_only_the_given_records():
    records = np.ones(3, make_record_dtype(float64="x", int8="flag"))
    numba.njit(lambda array: fill_zeros(array[:2]))(records)
    assert records.tolist() == [(0, 0), (0, 0), (1, 1)]


def test_a_helper_is_linked_into_its_kernel_without_machine_code_of_its_own():
    @helper
    def double(value):
        return 2 * value

    with event.install_recorder("numba:compile") as recorder:
        assert numba.njit(lambda value: double(value))(4) == 8
    dispatchers = {item.data["dispatcher"] for _, item in recorder.buffer}
    (dispatcher,) = (item for item in dispatchers if item.py_func is double)
    (result,) = dispatcher.overloads.values()
    assert result.library.get_pointer_to_function(result.fndesc.mangled_name) == 0
