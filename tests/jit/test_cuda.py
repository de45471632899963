"""The CUDA side of `combatrl.jit`, as far as it runs without a GPU."""

import ctypes
import re
import subprocess
import sys
import threading
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from cuda.bindings import driver

from combatrl.jit import cuda_compiler, cuda_launcher, graphs
from combatrl.jit.batch import batch_kernel
from combatrl.jit.cuda_arguments import pack_argument
from combatrl.jit.decorators import copy_bytes, fill_zeros, helper, make_record_dtype
from combatrl.jit.devices import ArrayOwner, move_to_device, to_numpy, validate_device
from combatrl.jit.testing import emulate_cuda, find_fusable_instructions
from combatrl.validation.errors import InputError

ITEM = make_record_dtype(float64="value", int8="size")


class Buffers(NamedTuple):
    items: np.ndarray
    backups: np.ndarray
    scale: float


@helper
def multiply_add(item, scale):
    return item.value * scale + item.size * item.size


@batch_kernel(chunk_size=4)
def drain_items(index, is_enabled, buffers, totals, unused):
    items = buffers.items[index]
    copy_bytes(buffers.backups[index], 0, items, 0, items.nbytes)
    for item in items:
        totals[index] += is_enabled * multiply_add(item, buffers.scale)
    fill_zeros(items)


def make_arguments():
    items = np.array([[(1, 100), (2, 0)], [(3, 1), (4, 2)], [(5, 0), (6, 0)]], ITEM)
    return True, Buffers(items, np.zeros_like(items), 0.5), np.zeros((3, 2))[:, 1], None


@pytest.mark.parametrize("use_simulator", [False, True])
def test_launch_runs_each_index_below_count(use_simulator):
    with emulate_cuda(use_simulator):
        arguments = _, buffers, totals, _ = move_to_device(make_arguments(), "cuda")
        drain_items(2, *arguments)
    assert totals.tolist() == [10_001.5, 8.5, 0]
    assert to_numpy(buffers.items)["value"].tolist() == [[0, 0], [0, 0], [5, 6]]
    assert to_numpy(buffers.backups)["value"].tolist() == [[1, 2], [3, 4], [0, 0]]


def test_ptx_has_one_parameter_per_packed_word_and_no_fused_multiply_add():
    """This also covers the private names of numba-cuda that `compile_kernel` uses."""
    words = []
    with emulate_cuda():
        signature = pack_argument((3, move_to_device(make_arguments(), "cuda")), words)
    name, ptx, cubin = cuda_compiler.compile_kernel(drain_items.function, signature, (9, 0))
    assert cubin.startswith(b"\x7fELF")
    assert f".entry {name}(" in ptx
    parameter_types = re.findall(r"^\t\.param \.(\w+) ", ptx, re.MULTILINE)
    assert len(parameter_types) == len(words)
    assert np.int64(words[parameter_types.index("f64")]).view(np.float64) == 0.5
    assert "mul.rn.f64" in ptx
    assert not find_fusable_instructions(ptx)
    assert len(find_fusable_instructions("fma.rn.f64 a; mul.f32 b; mad.lo.s64 c")) == 2


def test_second_build_comes_from_the_disk_cache(monkeypatch):
    with emulate_cuda() as launches:
        drain_items(3, *move_to_device(make_arguments(), "cuda"))
    (launch,) = launches
    ptx = launch.compile_to_ptx()
    monkeypatch.delattr(cuda_compiler, "compile_kernel")
    assert launch.compile_to_ptx() == ptx


def test_moved_arrays_still_share_memory():
    owner = ArrayOwner()
    source = owner.table = np.arange(6).reshape(2, 3)
    owner.nested = [(owner.table[:, 1:], owner.table[::-1], "text")]
    with emulate_cuda():
        move_to_device(owner, "cuda")
    ((view, flipped, text),) = owner.nested
    assert (flipped.tolist(), text) == ([[3, 4, 5], [0, 1, 2]], "text")
    owner.table[1] = 9
    assert view.tolist() == [[1, 2], [9, 9]]
    assert source[1].tolist() == [3, 4, 5]


def test_host_array_in_a_launch_is_refused():
    with emulate_cuda(), pytest.raises(TypeError, match="got ndarray"):
        drain_items(3, *move_to_device(make_arguments()[:2], "cuda"), np.zeros(3), None)


def test_unavailable_or_unknown_device_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="device: cuda requires an NVIDIA GPU"):
        validate_device("cuda")
    with pytest.raises(InputError, match="cuda"):
        validate_device("gpu")


def test_cpu_batch_imports_neither_torch_nor_numba_cuda():
    program = """
import sys, combatrl
batch = combatrl.make_batch("combatrl/Combat-v0", 2)
batch.reset(), batch.step([0, 0])
assert not {"torch", "numba.cuda", "cuda.bindings"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_launch_binds_a_context_and_passes_a_pointer_to_each_parameter(monkeypatch):
    calls, contexts, success = [], [driver.CUcontext(0)], driver.CUresult.CUDA_SUCCESS

    def launch_kernel(*arguments):
        assert list(map(int, contexts)) == [0, 100]
        *options, address, _ = arguments
        pointers = (ctypes.POINTER(ctypes.c_int64) * 9).from_address(address)
        calls.append((options, [pointer[0] for pointer in pointers]))
        return (driver.CUresult(len(calls) - 1),)

    for name, function in {
        "cuLaunchKernel": launch_kernel,
        "cuCtxGetCurrent": lambda: (success, contexts[-1]),
        "cuDeviceGet": lambda index: (success, driver.CUdevice(index)),
        "cuDevicePrimaryCtxRetain": lambda device: (success, driver.CUcontext(100 + int(device))),
        "cuCtxSetCurrent": lambda context: (success, contexts.append(context)),
    }.items():
        monkeypatch.setattr(driver, name, function)
    monkeypatch.setattr(cuda_launcher, "_load_kernel", lambda *_: "handle")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=77))
    tensor = torch.zeros(33, 2)[:, 1]
    launch = drain_items.bind(33, tensor, -5)
    launch()
    array_words = [0, 0, 33, 4, tensor.data_ptr(), 33, 8]
    assert calls == [(["handle", 2, 1, 1, 32, 1, 1, 0, 77], [33, *array_words, -5])]
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE"):
        launch()


def test_concurrent_functions_inherit_the_current_device(monkeypatch):
    state = threading.local()
    state.device_index = 3
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(state, "device_index", 0))
    monkeypatch.setattr(torch.cuda, "set_device", partial(setattr, state, "device_index"))
    assert graphs.run_concurrently([torch.cuda.current_device] * 2) == [3, 3]
