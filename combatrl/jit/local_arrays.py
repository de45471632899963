"""Scratch arrays on the stack, which are private to a thread on the CPU and on CUDA."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic


@intrinsic(prefer_literal=True)
def make_local_array(_: Any, size: Any, dtype: Any) -> Any:
    """Return an uninitialized array of constant `size`, valid until its caller returns."""
    array_type = types.Array(dtype.instance_type, 1, "C")

    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        item_type = context.get_data_type(array_type.dtype)
        itemsize = cgutils.intp_t(context.get_abi_sizeof(item_type))
        data = cgutils.alloca_once(builder, item_type, size.literal_value)
        array = context.make_array(array_type)(context, builder)
        shape = [cgutils.intp_t(size.literal_value)]
        context.populate_array(
            array, data=data, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return array_type(size, dtype), generate_code
