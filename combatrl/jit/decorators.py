"""The decorators and intrinsics of the project's Numba functions.

Kernels use preallocated arrays, so reference counting is disabled. So is fast-math, because
episodes must be bit-identical on every machine.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from combatrl.jit.cache import enable_disk_cache
from combatrl.jit.helper_compiler import HelperCompiler

# One element of a structured array. Inside a kernel its fields are attributes.
Record = Any

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_HELPER_OPTIONS = _OPTIONS | {"no_cfunc_wrapper": True, "pipeline_class": HelperCompiler}


def make_record_dtype(**names_by_type: str) -> np.dtype:
    fields = [
        (name, numba_type) for numba_type, names in names_by_type.items() for name in names.split()
    ]
    return np.dtype(fields, align=True)


def kernel[Function: Callable[..., Any]](function: Function, nogil: bool = False) -> Function:
    """Compile `function` as an entry point callable from Python, cached on disk."""
    compiled = numba.njit(no_cfunc_wrapper=True, nogil=nogil, **_OPTIONS)(function)
    enable_disk_cache(compiled)
    return compiled


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Register `function` to be inlined into the kernels that call it."""
    return register_jitable(forceinline=True, **_HELPER_OPTIONS)(function)


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a large `function` that CPU kernels call without inlining it."""
    return register_jitable(**_HELPER_OPTIONS)(function)


@intrinsic
def copy_bytes(
    _: Any, target: Any, target_offset: Any, source: Any, source_offset: Any, count: Any
) -> Any:
    """Copy `count` bytes between disjoint contiguous arrays. Numba's slice assignment allocates."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if context.enable_boundscheck:
            for numba_type, array, offset in ((target, *values[:2]), (source, *values[2:4])):
                array_struct = context.make_array(numba_type)(context, builder, array)
                size = builder.mul(array_struct.nitems, array_struct.itemsize)
                cgutils.do_boundscheck(context, builder, offset, size)
                last_offset = builder.add(offset, builder.sub(values[4], values[4].type(1)))
                cgutils.do_boundscheck(context, builder, last_offset, size)
        pointers = [
            cgutils.pointer_add(
                builder,
                _get_data_pointer(context, builder, numba_type, array),
                offset,
                cgutils.voidptr_t,
            )
            for numba_type, array, offset in ((target, *values[:2]), (source, *values[2:4]))
        ]
        cgutils.raw_memcpy(builder, *pointers, values[4], 1)

    return numba.void(target, numba.intp, source, numba.intp, numba.intp), generate_code


@intrinsic
def fill_zeros(_: Any, array: Any) -> Any:
    """Fill a contiguous `array`, including a structured one, with zeros."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array_struct = context.make_array(array)(context, builder, values[0])
        cgutils.memset(
            builder, array_struct.data, builder.mul(array_struct.nitems, array_struct.itemsize), 0
        )

    return (numba.void(array), generate_code) if array.layout == "C" else None


def _get_data_pointer(context: Any, builder: Any, numba_type: Any, array: Any) -> Any:
    return context.make_array(numba_type)(context, builder, array).data
