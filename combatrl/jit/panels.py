"""Panels of samples, which kernels process in vector instructions that LLVM selects for this CPU.

A panel holds `PANEL_WIDTH` samples as flattened `[features, PANEL_WIDTH]` float32 values. One
vector is thus one feature of several samples, and no layer's width needs padding.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from combatrl.jit.prefetching import CACHE_LINE_SIZE

LANE_COUNT = 16 if binding.get_host_cpu_features().get("avx512f") else 8
PANEL_WIDTH = 2 * LANE_COUNT
#: `transpose_block` moves a square of this size.
BLOCK_SIZE = 8
INTERLEAVED_HALVES = ((0, 4, 1, 5), (2, 6, 3, 7))
FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line."""
    size = int(np.prod(shape))
    array = np.zeros(size + 16, np.float32)
    start = -array.ctypes.data % CACHE_LINE_SIZE // array.itemsize
    return array[start : start + size].reshape(shape)


@intrinsic
def get_features(_: Any, panel: Any, first: Any, count: Any) -> Any:
    """Return a view of `count` features. A helper cannot return a new view of an array."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = VectorEmitter(context, builder, signature, values, PANEL_WIDTH)
        view, first_feature, feature_count = emit.arguments
        view.data = emit.advance(view.data, first_feature, PANEL_WIDTH)
        view.nitems = builder.mul(feature_count, feature_count.type(PANEL_WIDTH))
        view.shape = cgutils.pack_array(builder, [view.nitems])
        return view._getvalue()

    return panel(panel, types.intp, types.intp), generate_code


class VectorEmitter:
    """Emits the vector instructions of one intrinsic. `arguments` has structs for the arrays.

    It is in the file of `get_features` so that editing it invalidates the cached kernels.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any, width: int) -> None:
        self.builder, self.vector_type = builder, ir.VectorType(FLOAT, width)
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def advance(self, pointer: Any, index: Any, stride: int = 1) -> Any:
        index = cgutils.intp_t(index) if isinstance(index, int) else index
        return self.builder.gep(pointer, [self.builder.mul(index, index.type(stride))])

    def load(self, pointer: Any, vector_type: Any = None) -> Any:
        vector_type = vector_type or self.vector_type
        return self.builder.load(self.builder.bitcast(pointer, vector_type.as_pointer()), align=1)

    def store(self, vector: Any, pointer: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)

    def shuffle(self, first: Any, second: Any, indices: Sequence[int]) -> Any:
        mask = ir.Constant(ir.VectorType(_INT32, len(indices)), list(indices))
        return self.builder.shuffle_vector(first, second, mask)

    def shuffle_quads(self, first: Any, second: Any, pattern: Sequence[int]) -> Any:
        """Shuffle within each group of 4 lanes. In `pattern`, 4 to 7 select from `second`."""
        width = first.type.count
        indices = [q + i % 4 + i // 4 * width for q in range(0, width, 4) for i in pattern]
        return self.shuffle(first, second, indices)

    def broadcast(self, scalar: Any) -> Any:
        vector = self.builder.insert_element(self.vector_type(ir.Undefined), scalar, _INT32(0))
        return self.shuffle(vector, vector, [0] * self.vector_type.count)

    def call(self, name: str, *vectors: Any) -> Any:
        """Call the LLVM intrinsic `name`."""
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(self.vector_type, [self.vector_type] * len(vectors)),
            f"llvm.{name}.v{self.vector_type.count}f32",
        )
        return self.builder.call(function, vectors)

    def multiply_add(self, first: Any, second: Any, addend: Any) -> Any:
        return self.call("fmuladd", first, second, addend)

    def clip(self, vector: Any, comparison: str, bound: Any) -> Any:
        """Replace lanes for which `lane comparison bound` holds. NaN stays NaN."""
        is_beyond = self.builder.fcmp_ordered(comparison, vector, bound)
        return self.builder.select(is_beyond, bound, vector)

    def compute_mean(self, features: Any, get_term: Callable[[Any], Any]) -> Any:
        """Return each lane's mean of `get_term(feature index)`, over the array `features`."""
        builder, (total,) = self.builder, self.allocate_registers(1)
        with self.loop_over(features) as loop:
            builder.store(builder.fadd(builder.load(total), get_term(loop.index)), total)
        factor = builder.fdiv(FLOAT(PANEL_WIDTH), builder.sitofp(features.nitems, FLOAT))
        return builder.fmul(builder.load(total), self.broadcast(factor))

    def loop_over(self, features: Any) -> Any:
        count = self.builder.udiv(features.nitems, cgutils.intp_t(PANEL_WIDTH))
        return cgutils.for_range(self.builder, count)

    def load_feature(self, features: Any, index: Any) -> Any:
        return self.load(self.advance(features.data, index, PANEL_WIDTH))

    def allocate_registers(self, count: int) -> list[Any]:
        zeros = self.vector_type([0.0] * self.vector_type.count)
        return [cgutils.alloca_once_value(self.builder, zeros) for _ in range(count)]


@intrinsic
def transpose_block(
    _: Any,
    source: Any,
    rows: Any,
    column: Any,
    gains: Any,
    offsets: Any,
    limit: Any,
    target: Any,
    features: Any,
) -> Any:
    """Scale `BLOCK_SIZE` columns of as many `rows`, and write them to a flat panel `target`.

    `source[rows[i], j] * gains[j] + offsets[j]`, clipped to `limit` in absolute value, goes to
    `target[features[j] * PANEL_WIDTH + i]`, for j from `column`. uint8 values are divided by 255.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit = VectorEmitter(context, builder, signature, values, BLOCK_SIZE)
        table, row_array, first, gain_array, offset_array, bound, panel, indices = emit.arguments
        gain, offset = (emit.load(emit.advance(a.data, first)) for a in (gain_array, offset_array))
        is_byte = source.dtype == types.uint8
        if is_byte:
            gain = builder.fmul(gain, emit.broadcast(FLOAT(1 / 255)))
        source_type = ir.VectorType(context.get_data_type(source.dtype), BLOCK_SIZE)
        column_count = builder.extract_value(table.shape, 1)
        is_narrow = builder.icmp_signed("<", column_count, column_count.type(BLOCK_SIZE))
        padded, vectors = cgutils.alloca_once(builder, source_type), []
        for index in range(BLOCK_SIZE):
            row = builder.load(emit.advance(row_array.data, index))
            pointer = emit.advance(table.data, builder.add(builder.mul(row, column_count), first))
            # A whole block would extend past the end of a narrower array.
            with cgutils.if_unlikely(builder, is_narrow):
                cgutils.memcpy(
                    builder, builder.bitcast(padded, pointer.type), pointer, column_count
                )
            pointer = builder.select(is_narrow, builder.bitcast(padded, pointer.type), pointer)
            vector = emit.load(pointer, source_type)
            vector = builder.uitofp(vector, emit.vector_type) if is_byte else vector
            vector = emit.clip(emit.multiply_add(vector, gain, offset), ">", emit.broadcast(bound))
            vectors.append(emit.clip(vector, "<", emit.broadcast(builder.fneg(bound))))

        def transpose_quads(a: Any, b: Any, c: Any, d: Any) -> list[Any]:
            return [
                emit.shuffle_quads(
                    emit.shuffle_quads(a, b, half), emit.shuffle_quads(c, d, half), pairs
                )
                for half in INTERLEAVED_HALVES
                for pairs in ((0, 1, 4, 5), (2, 3, 6, 7))
            ]

        upper, lower = transpose_quads(*vectors[:4]), transpose_quads(*vectors[4:])
        for index in range(BLOCK_SIZE):
            lanes = [index // 4 * 4 + lane for lane in (0, 1, 2, 3, 8, 9, 10, 11)]
            feature = builder.load(emit.advance(emit.advance(indices.data, first), index))
            vector = emit.shuffle(upper[index % 4], lower[index % 4], lanes)
            emit.store(vector, emit.advance(panel.data, feature, PANEL_WIDTH))

    arguments = (source, rows, types.intp, gains, offsets, types.float32, target, features)
    return types.void(*arguments), generate_code
