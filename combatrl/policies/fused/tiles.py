"""The forward and backward pass of a `Layout` over one tile, which is a few panels of rows."""

from typing import NamedTuple

import numpy as np

from combatrl.jit.decorators import helper, subroutine
from combatrl.jit.elementwise import tanh
from combatrl.jit.panel_lanes import backpropagate_normalization, normalize_features
from combatrl.jit.panel_products import add_outer_products, multiply
from combatrl.jit.panels import BLOCK_SIZE, PANEL_WIDTH, get_features, transpose_block
from combatrl.jit.prefetching import prefetch
from combatrl.policies.fused.entities import backpropagate_entity_operation, run_entity_operation
from combatrl.policies.fused.layout import LAYER, NO_GRADIENT, ONES_FEATURE, RELU, TANH
from combatrl.policies.fused.recurrence import Sequences, backpropagate_rnn, run_rnn
from combatrl.policies.networks.mlp import LAYER_NORM_EPSILON
from combatrl.policies.networks.normalizer import CLIP_LIMIT

_ZERO, _ONE = np.float32(0), np.float32(1)


class Program(NamedTuple):
    """What kernels read of a `Layout`, with the current parameters and the threads' workspaces."""

    operations: np.ndarray
    parameters: np.ndarray  # packed
    parameter_indices: np.ndarray
    column_features: np.ndarray
    block_columns: np.ndarray
    gains: np.ndarray  # [columns], of the normaliser
    offsets: np.ndarray  # [columns]
    views: np.ndarray  # [agents, views], whose observations each agent's critic reads
    shared_features: tuple[int, int]
    activations: np.ndarray  # [threads, panels, features * PANEL_WIDTH]
    gradients: np.ndarray  # the same shape
    source_rows: np.ndarray  # [threads, at least PANEL_WIDTH], scratch


@subroutine
def gather_tile(
    program: Program,
    thread_index: int,
    observations: np.ndarray,
    rows: np.ndarray,
    panels: np.ndarray,
) -> None:
    """Write the normalised `observations` of `rows`. Row 0 replaces negative and missing rows."""
    source_rows, views = program.source_rows[thread_index], program.views
    for panel_index in range(len(panels)):
        panel, start = panels[panel_index], panel_index * PANEL_WIDTH
        for row in rows[start + PANEL_WIDTH if start else 0 : start + 2 * PANEL_WIDTH]:
            prefetch(observations[max(0, row)][: len(program.gains)])
        for view in range(views.shape[1]):
            for lane in range(PANEL_WIDTH):
                row = max(0, rows[start + lane]) if start + lane < len(rows) else 0
                if view:
                    agent = row % len(views)
                    row += views[agent, view] - agent
                source_rows[lane] = row
            for column in program.block_columns:
                for lane in range(0, PANEL_WIDTH, BLOCK_SIZE):
                    transpose_block(
                        observations,
                        source_rows[lane:],
                        column,
                        program.gains,
                        program.offsets,
                        CLIP_LIMIT,
                        panel[lane:],
                        program.column_features[view],
                    )


@subroutine
def run_forward(
    program: Program, panels: np.ndarray, actor_panel_count: int, sequences: Sequences
) -> None:
    """The actor's MLP runs on the first `actor_panel_count` of `panels` only."""
    parameters = program.parameters
    for index in range(len(program.operations)):
        operation = program.operations[index]
        if operation.is_recurrent:
            run_rnn(operation, parameters, panels, sequences)
            continue
        if operation.kind != LAYER:
            for panel_index in range(actor_panel_count if operation.is_actor else len(panels)):
                run_entity_operation(operation, panels[panel_index])
            continue
        minimum = 0.0 if operation.activation == RELU else -np.inf
        for panel_index in range(actor_panel_count if operation.is_actor else len(panels)):
            inputs = get_features(panels[panel_index], operation.input, operation.input_size)
            outputs = get_features(panels[panel_index], operation.output, operation.output_size)
            if operation.is_layer_norm:
                scales = get_features(panels[panel_index], operation.output - 1, 1)
                normalize_features(inputs, scales, outputs, LAYER_NORM_EPSILON, minimum)
            else:
                weight, stride, bias = operation.weight, operation.weight_stride, operation.bias
                multiply(parameters, weight, stride, bias, inputs, outputs, minimum)
            if operation.activation == TANH:
                for element in range(len(outputs)):
                    outputs[element] = tanh(outputs[element])


@subroutine
def run_backward(
    program: Program,
    panels: np.ndarray,
    gradients: np.ndarray,
    actor_panel_count: int,
    sequences: Sequences,
    sums: np.ndarray,
) -> None:
    """Add the packed parameters' gradient to `sums`, given that of the outputs in `gradients`."""
    parameters, (shared_start, shared_stop) = program.parameters, program.shared_features
    for panel_index in range(len(panels)):
        get_features(gradients[panel_index], shared_start, shared_stop - shared_start)[:] = 0
    for index in range(len(program.operations) - 1, -1, -1):
        operation = program.operations[index]
        if operation.is_recurrent:
            backpropagate_rnn(operation, parameters, panels, gradients, sequences, sums)
            continue
        count = actor_panel_count if operation.is_actor else len(panels)
        if operation.kind != LAYER:
            for panel_index in range(count):
                backpropagate_entity_operation(
                    operation, panels[panel_index], gradients[panel_index]
                )
            continue
        output, output_size = operation.output, operation.output_size
        for panel_index in range(count):
            output_grads = get_features(gradients[panel_index], output, output_size)
            outputs = get_features(panels[panel_index], output, output_size)
            _backpropagate_activation(operation.activation, outputs, output_grads)
            grads = get_features(gradients[panel_index], operation.input, operation.input_size)
            if operation.is_layer_norm:
                normalized = get_features(panels[panel_index], operation.input, output_size)
                scales = get_features(panels[panel_index], output - 1, 1)
                backpropagate_normalization(normalized, scales, output_grads, grads)
            elif operation.input_gradient != NO_GRADIENT:
                weight, mode = operation.transposed, operation.input_gradient
                multiply(parameters, weight, output_size, mode, output_grads, grads, -np.inf)
        if operation.is_layer_norm:
            continue
        left, right = (gradients[:count], output, output_size), panels[:count]
        inputs = right, operation.input, operation.input_size
        add_outer_products(left, inputs, sums[operation.weight :], operation.weight_stride)
        if operation.bias >= 0:
            add_outer_products((right, ONES_FEATURE, 1), left, sums[operation.bias :], output_size)


@helper
def _backpropagate_activation(activation: int, outputs: np.ndarray, grads: np.ndarray) -> None:
    if activation == RELU:
        for element in range(len(grads)):
            grads[element] *= np.float32(outputs[element] > _ZERO)
    elif activation == TANH:
        for element in range(len(grads)):
            grads[element] *= _ONE - outputs[element] * outputs[element]
