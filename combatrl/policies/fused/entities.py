"""The operations of `DeepSets` and `PointerMLP` that have no parameters, on one panel."""

import numpy as np

from combatrl.jit.decorators import Record, helper, subroutine
from combatrl.jit.panel_lanes import add_scaled_features, dot_features
from combatrl.jit.panels import PANEL_WIDTH, get_features
from combatrl.policies.fused.layout import COPY, INVERSE_COUNT, ONES_FEATURE, POOL

_ONE = np.float32(1)


@subroutine
def run_entity_operation(operation: Record, panel: np.ndarray) -> None:
    inputs = get_features(panel, operation.input, operation.input_size)
    outputs = get_features(panel, operation.output, operation.output_size)
    ones = get_features(panel, ONES_FEATURE, 1)
    if operation.kind == COPY:
        add_scaled_features(inputs, ones, outputs, False)
    elif operation.kind == INVERSE_COUNT:
        dot_features(inputs, inputs, outputs)
        for lane in range(PANEL_WIDTH):
            outputs[lane] = _ONE / (_ONE + outputs[lane])
    elif operation.kind == POOL:
        size, weights = operation.output_size // 2, get_features(panel, operation.scale, 1)
        maxima, sums = get_features(outputs, 0, size), get_features(outputs, size, size)
        outputs[:] = 0
        for slot in range(operation.input_size // size):
            embedding = get_features(inputs, slot * size, size)
            presence = get_features(panel, operation.operand + slot, 1)
            add_scaled_features(embedding, presence, embedding, False)
            add_scaled_features(embedding, weights, sums, True)
            for element in range(len(maxima)):
                maxima[element] = max(maxima[element], embedding[element])
    else:
        size = operation.input_size // operation.output_size
        query = get_features(panel, operation.operand, size)
        for slot in range(operation.output_size):
            key, logit = get_features(inputs, slot * size, size), get_features(outputs, slot, 1)
            dot_features(key, query, logit)
        _divide_by_root(outputs, size)


@subroutine
def backpropagate_entity_operation(operation: Record, panel: np.ndarray, grads: np.ndarray) -> None:
    """Add to the inputs' gradients. An absent entity's embedding is 0, so its ReLU passes none."""
    inputs = get_features(panel, operation.input, operation.input_size)
    input_grads = get_features(grads, operation.input, operation.input_size)
    output_grads = get_features(grads, operation.output, operation.output_size)
    if operation.kind == COPY:
        add_scaled_features(output_grads, get_features(panel, ONES_FEATURE, 1), input_grads, True)
    elif operation.kind == POOL:
        size, weights = operation.output_size // 2, get_features(panel, operation.scale, 1)
        maxima = get_features(panel, operation.output, size)
        sum_grads = get_features(output_grads, size, size)
        for slot in range(operation.input_size // size):
            embedding = get_features(inputs, slot * size, size)
            slot_grads = get_features(input_grads, slot * size, size)
            add_scaled_features(sum_grads, weights, slot_grads, True)
            for element in range(len(maxima)):
                # Among equal maxima, only the first gets the gradient.
                grad = output_grads[element] * np.float32(embedding[element] == maxima[element])
                slot_grads[element] += grad
                output_grads[element] -= grad
    elif operation.kind != INVERSE_COUNT:
        size = operation.input_size // operation.output_size
        query = get_features(panel, operation.operand, size)
        query_grads = get_features(grads, operation.operand, size)
        _divide_by_root(output_grads, size)
        for slot in range(operation.output_size):
            logit_grads = get_features(output_grads, slot, 1)
            key = get_features(inputs, slot * size, size)
            add_scaled_features(key, logit_grads, query_grads, slot > 0)
            add_scaled_features(
                query, logit_grads, get_features(input_grads, slot * size, size), True
            )


@helper
def _divide_by_root(values: np.ndarray, size: int) -> None:
    factor = np.float32(1 / np.sqrt(size))
    for element in range(len(values)):
        values[element] *= factor
