"""Scalars in device memory, whose values can change between the replays of a CUDA graph."""

from typing import Any

from numba.core import cgutils
from numba.core.types.containers import BaseTuple
from numba.extending import intrinsic


@intrinsic
def load_scalars(_: Any, values: Any) -> Any:
    """Return the tuple `values`, with each array without dimensions replaced by its value."""
    item_types = [item.dtype if getattr(item, "ndim", None) == 0 else item for item in values]
    result_type = BaseTuple.from_types(item_types, getattr(values, "instance_class", None))

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        items = cgutils.unpack_tuple(builder, arguments[0])
        for index, source_type in enumerate(values):
            if source_type != item_types[index]:
                array = context.make_array(source_type)(context, builder, items[index])
                items[index] = context.unpack_value(builder, source_type.dtype, array.data)
        return context.make_tuple(builder, result_type, items)

    return result_type(values), generate_code
