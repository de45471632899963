"""Compiles the per-index function of a batch kernel for CUDA. This needs no GPU."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numba
import numpy as np
from numba import cuda, types
from numba.cuda import compiler, descriptor, dispatcher

from combatrl.jit.cuda_arguments import ArrayType, TupleType

# numba-cuda 0.30 registers an overload of `np.row_stack`, which NumPy 2.5 removed.
with mock.patch.object(np, "row_stack", lambda arrays: np.vstack(arrays), create=True):
    descriptor.cuda_target.typing_context.refresh()
    descriptor.cuda_target.target_context.refresh()


def make_thread_function(function: Callable[..., None]) -> Callable[[int, Any], None]:
    def run_thread(count: int, arguments: Any) -> None:
        index = cuda.grid(1)
        if 0 <= index < count:  # The lower bound lets LLVM drop negative-index handling.
            function(index, *arguments)

    return run_thread


def compile_kernel(
    function: Callable[..., None], signature: TupleType, capability: tuple[int, int]
) -> tuple[str, str, bytes]:
    """Return the entry name, the PTX and the cubin for a GPU of this compute `capability`.

    `signature` is the type of `(count, arguments)`.
    `cuda.jit` cannot disable fused multiply-add, which rounds differently from the CPU.
    """
    # Numba asks the driver for the capability whenever it compiles a helper.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch.object(dispatcher, "get_current_device", return_value=device):
        result = compiler.compile_cuda(
            make_thread_function(function),
            types.void,
            tuple(map(_to_numba_type, signature.item_types)),
            nvvm_options={"opt": 3, "fma": False},
            cc=capability,
        )
    library = result.library
    entry = library.get_function(result.fndesc.llvm_func_name)
    compiler.kernel_fixup(entry, debug=False)
    ptx, cubin = library.get_asm_str(cc=capability), library.get_cubin(cc=capability)
    return entry.name, ptx, bytes(cubin.code)


def _to_numba_type(argument_type: ArrayType | TupleType | str) -> Any:
    match argument_type:
        case ArrayType(dtype, ndim, layout):
            return types.Array(numba.from_dtype(dtype), ndim, layout)
        case TupleType(tuple_class, item_types):
            return types.BaseTuple.from_types(list(map(_to_numba_type, item_types)), tuple_class)
    return getattr(types, argument_type)
