"""Matrix products on panels.

OpenBLAS's AVX2 kernels copy both operands before each product. For 128 samples and 64 inputs they
reach 74 GFLOP/s with 64 outputs and 39 with 10, on a core where `multiply` reaches 96 and 93.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from combatrl.jit.decorators import subroutine
from combatrl.jit.panels import (
    INTERLEAVED_HALVES,
    LANE_COUNT,
    PANEL_WIDTH,
    VectorEmitter,
    get_features,
)

#: Values of `multiply`'s `bias` that select no bias: overwrite the outputs, or add to them.
OVERWRITE, ACCUMULATE = -1, -2
#: Inputs in one pass of `add_outer_products`. With 128 samples they stay in the L1 cache.
_CACHED_INPUT_COUNT = 32

#: `[panels, features * PANEL_WIDTH]`, the first feature and the number of features.
FeatureRange = tuple[np.ndarray, int, int]


@subroutine
def multiply(
    parameters: np.ndarray,
    weight: int,
    weight_stride: int,
    bias: int,
    inputs: np.ndarray,
    outputs: np.ndarray,
    minimum: float,
) -> None:
    """Set `outputs = max(W @ inputs + b, minimum)`. Both are contiguous parts of a panel.

    `weight` and `bias` index `parameters`, where the rows of W are `weight_stride` apart.
    """
    start, output_count = 0, len(outputs) // PANEL_WIDTH
    while start < output_count:
        remaining = output_count - start
        arguments = (
            parameters,
            weight + start * weight_stride,
            weight_stride,
            bias if bias < 0 else bias + start,
            inputs,
            get_features(outputs, start, remaining),
            np.float32(minimum),
        )
        if remaining >= 6 and remaining != 8:
            start += _multiply_6(*arguments)
        elif remaining >= 4:
            start += _multiply_4(*arguments)
        elif remaining >= 2:
            start += _multiply_2(*arguments)
        else:
            start += _multiply_1(*arguments)


@subroutine
def add_outer_products(
    left_features: FeatureRange, right_features: FeatureRange, sums: np.ndarray, sum_stride: int
) -> None:
    """Add left feature i times right feature j, over all samples, to `sums[i * sum_stride + j]`.

    Both arrays of panels have the same shape.
    """
    left_panels, left, left_count = left_features
    right_panels, right, right_count = right_features
    for first in range(0, right_count, _CACHED_INPUT_COUNT):
        stop, row = min(first + _CACHED_INPUT_COUNT, right_count), 0
        while row < left_count:
            remaining, column = left_count - row, first
            height = 3 if remaining >= 3 and remaining != 4 else min(remaining, 2)
            while column < stop:
                arguments = (
                    left_panels,
                    left + row,
                    right_panels,
                    right + column,
                    sums,
                    row * sum_stride + column,
                    sum_stride,
                )
                if stop - column >= 4:
                    if height == 3:
                        column += _add_3x4(*arguments)
                    else:
                        column += _add_2x4(*arguments) if height == 2 else _add_1x4(*arguments)
                elif height == 3:
                    column += _add_3x1(*arguments)
                else:
                    column += _add_2x1(*arguments) if height == 2 else _add_1x1(*arguments)
            row += height


def _define_multiply(height: int) -> Callable[..., int]:
    """Define `multiply` for the first `height` outputs, which stay in registers."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = VectorEmitter(context, builder, signature, values, PANEL_WIDTH)
        parameters, weight, weight_stride, bias, inputs, outputs, minimum = emit.arguments
        registers = emit.allocate_registers(height)
        targets = [emit.advance(outputs.data, row * PANEL_WIDTH) for row in range(height)]
        with builder.if_then(builder.icmp_signed(">=", bias, bias.type(0))):
            for row, register in enumerate(registers):
                pointer = emit.advance(emit.advance(parameters.data, bias), row)
                builder.store(emit.broadcast(builder.load(pointer)), register)
        with builder.if_then(builder.icmp_signed("==", bias, bias.type(ACCUMULATE))):
            for target, register in zip(targets, registers, strict=True):
                builder.store(emit.load(target), register)
        weights = emit.advance(parameters.data, weight)
        with emit.loop_over(inputs) as loop:
            feature = emit.load_feature(inputs, loop.index)
            for row, register in enumerate(registers):
                pointer = emit.advance(emit.advance(weights, weight_stride, row), loop.index)
                factor = emit.broadcast(builder.load(pointer))
                builder.store(emit.multiply_add(factor, feature, builder.load(register)), register)
        for target, register in zip(targets, registers, strict=True):
            emit.store(emit.clip(builder.load(register), "<", emit.broadcast(minimum)), target)
        return cgutils.intp_t(height)

    def multiply_block(_, parameters, weight, stride, bias, inputs, outputs, minimum):  # type: ignore[no-untyped-def]
        return types.intp(parameters, weight, stride, bias, inputs, outputs, minimum), generate_code

    return intrinsic(multiply_block)


def _define_add_products(height: int, width: int) -> Callable[..., int]:
    """Define `add_outer_products` for `height` x `width` sums. `width` is 1 or 4."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = VectorEmitter(context, builder, signature, values, LANE_COUNT)
        left_panels, left, right_panels, right, sums, first_sum, sum_stride = emit.arguments
        registers = [emit.allocate_registers(width) for _ in range(height)]
        panel_count, panel_size = cgutils.unpack_tuple(builder, left_panels.shape)
        # An iteration reads half a panel, which is one register for each feature.
        with cgutils.for_range(builder, builder.add(panel_count, panel_count)) as loop:
            one = loop.index.type(1)
            panel_start = builder.mul(builder.lshr(loop.index, one), panel_size)
            lefts, rights = (
                emit.advance(
                    emit.advance(emit.advance(panels.data, panel_start), first, PANEL_WIDTH),
                    builder.and_(loop.index, one),
                    LANE_COUNT,
                )
                for panels, first in ((left_panels, left), (right_panels, right))
            )
            factors = [emit.load(emit.advance(lefts, row * PANEL_WIDTH)) for row in range(height)]
            for column in range(width):
                feature = emit.load(emit.advance(rights, column * PANEL_WIDTH))
                for factor, row_registers in zip(factors, registers, strict=True):
                    register = row_registers[column]
                    total = emit.multiply_add(factor, feature, builder.load(register))
                    builder.store(total, register)

        def add_halves(first: Any, second: Any, patterns: Any) -> Any:
            return builder.fadd(*(emit.shuffle_quads(first, second, lanes) for lanes in patterns))

        for row, row_registers in enumerate(registers):
            a, b, c, d = (builder.load(row_registers[column % width]) for column in range(4))
            # Adding adjacent lanes would become `vhaddps`, which is slower than these shuffles.
            pairs = add_halves(a, b, INTERLEAVED_HALVES), add_halves(c, d, INTERLEAVED_HALVES)
            quads = add_halves(*pairs, ((0, 1, 6, 7), (2, 3, 4, 5)))
            parts = [
                emit.shuffle(quads, quads, range(q, q + width)) for q in range(0, LANE_COUNT, 4)
            ]
            target = emit.advance(emit.advance(sums.data, first_sum), sum_stride, row)
            emit.store(reduce(builder.fadd, [*parts, emit.load(target, parts[0].type)]), target)
        return cgutils.intp_t(width)

    def add_block(_, left_panels, left, right_panels, right, sums, first, stride):  # type: ignore[no-untyped-def]
        return types.intp(
            left_panels, left, right_panels, right, sums, first, stride
        ), generate_code

    return intrinsic(add_block)


_multiply_6, _multiply_4, _multiply_2, _multiply_1 = map(_define_multiply, (6, 4, 2, 1))
_add_3x4, _add_2x4, _add_1x4 = map(_define_add_products, (3, 2, 1), (4, 4, 4))
_add_3x1, _add_2x1, _add_1x1 = map(_define_add_products, (3, 2, 1), (1, 1, 1))
