"""Operations on the features of each lane of a panel: LayerNorm, scaling and dot products."""

from typing import Any

from numba.core import types
from numba.extending import intrinsic

from combatrl.jit.panels import FLOAT, PANEL_WIDTH, VectorEmitter


@intrinsic
def normalize_features(
    _: Any, inputs: Any, scales: Any, outputs: Any, epsilon: Any, minimum: Any
) -> Any:
    """Standardise each lane of `inputs` in place, and set `outputs = max(inputs, minimum)`.

    The one feature `scales` receives `1 / sqrt(variance + epsilon)`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit = VectorEmitter(context, builder, signature, values, PANEL_WIDTH)
        source, scale_array, target, offset, bound = emit.arguments
        mean = emit.compute_mean(source, lambda index: emit.load_feature(source, index))

        def center(index: Any) -> Any:
            return builder.fsub(emit.load_feature(source, index), mean)

        variance = emit.compute_mean(source, lambda i: builder.fmul(center(i), center(i)))
        std = emit.call("sqrt", builder.fadd(variance, emit.broadcast(offset)))
        scale = builder.fdiv(emit.broadcast(FLOAT(1)), std)
        emit.store(scale, scale_array.data)
        with emit.loop_over(source) as loop:
            normalized = builder.fmul(center(loop.index), scale)
            emit.store(normalized, emit.advance(source.data, loop.index, PANEL_WIDTH))
            clipped = emit.clip(normalized, "<", emit.broadcast(bound))
            emit.store(clipped, emit.advance(target.data, loop.index, PANEL_WIDTH))

    return types.void(inputs, scales, outputs, types.float32, types.float32), generate_code


@intrinsic
def backpropagate_normalization(
    _: Any, normalized: Any, scales: Any, output_grads: Any, input_grads: Any
) -> Any:
    """Overwrite `input_grads`. `normalize_features` has filled `normalized` and `scales`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit = VectorEmitter(context, builder, signature, values, PANEL_WIDTH)
        outputs, scale_array, grads, target = emit.arguments
        load, scale = emit.load_feature, emit.load(scale_array.data)
        mean = emit.compute_mean(grads, lambda index: load(grads, index))
        covariance = emit.compute_mean(
            grads, lambda index: builder.fmul(load(grads, index), load(outputs, index))
        )
        with emit.loop_over(grads) as loop:
            projection = emit.multiply_add(load(outputs, loop.index), covariance, mean)
            grad = builder.fmul(builder.fsub(load(grads, loop.index), projection), scale)
            emit.store(grad, emit.advance(target.data, loop.index, PANEL_WIDTH))

    return types.void(normalized, scales, output_grads, input_grads), generate_code


@intrinsic
def add_scaled_features(_: Any, inputs: Any, scales: Any, outputs: Any, accumulates: Any) -> Any:
    """Write or add `inputs` times the one feature `scales` to `outputs`, which may be `inputs`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit = VectorEmitter(context, builder, signature, values, PANEL_WIDTH)
        source, scale_array, target, is_added = emit.arguments
        scale, zeros = emit.load(scale_array.data), emit.broadcast(FLOAT(0))
        with emit.loop_over(source) as loop:
            addend = builder.select(is_added, emit.load_feature(target, loop.index), zeros)
            total = emit.multiply_add(emit.load_feature(source, loop.index), scale, addend)
            emit.store(total, emit.advance(target.data, loop.index, PANEL_WIDTH))

    return types.void(inputs, scales, outputs, types.boolean), generate_code


@intrinsic
def dot_features(_: Any, left: Any, right: Any, output: Any) -> Any:
    """Set the one feature `output` to each lane's dot product of `left` and `right`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit = VectorEmitter(context, builder, signature, values, PANEL_WIDTH)
        (*factors, target), (total,) = emit.arguments, emit.allocate_registers(1)
        with emit.loop_over(factors[0]) as loop:
            vectors = (emit.load_feature(factor, loop.index) for factor in factors)
            builder.store(emit.call("fmuladd", *vectors, builder.load(total)), total)
        emit.store(builder.load(total), target.data)

    return types.void(left, right, output), generate_code
