"""Hints that start loading data into the CPU's L2 cache, from memory or another core's cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from combatrl.jit.decorators import helper

CACHE_LINE_SIZE = 64


@helper
def prefetch(array: np.ndarray) -> None:
    """`array` is contiguous and has one dimension."""
    for index in range(0, len(array), CACHE_LINE_SIZE // array.itemsize):
        prefetch_row((array,), index)
    prefetch_row((array,), len(array) - 1)


@intrinsic
def prefetch_row(_: Any, values: Any, row: Any) -> Any:
    """Prefetch the start of `array[row]` for each array in the tuple `values`. Any row is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # For reading, into L2, as data.
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for kind, value in zip(values, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
            if isinstance(kind, types.Array) and kind.ndim:
                array = context.make_array(kind)(context, builder, value)
                offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
                start = builder.bitcast(array.data, cgutils.voidptr_t)
                builder.call(function, [builder.gep(start, [offset]), *flags])

    return types.void(values, types.intp), generate_code
