"""The passes of an LSTM and a GRU over a tile, whose panels are consecutive timesteps."""

from typing import NamedTuple

import numpy as np

from combatrl.jit.decorators import Record, helper, subroutine
from combatrl.jit.elementwise import sigmoid, tanh
from combatrl.jit.panel_products import ACCUMULATE, OVERWRITE, add_outer_products, multiply
from combatrl.jit.panels import PANEL_WIDTH, get_features

_ONE = np.float32(1)


class Sequences(NamedTuple):
    """Each lane of `length` consecutive panels is one sequence."""

    length: int
    #: `[sequences, state_size]`, before the first step. With length 1 and no `resets`, each
    #: is replaced by the next state.
    hidden_states: np.ndarray
    resets: np.ndarray  # [panels * PANEL_WIDTH], whether that step starts from a zero state


class _LSTMStep(NamedTuple):
    """Views of one panel's activations or gradients. All but the last are adjacent in it."""

    input_gate: np.ndarray
    forget_gate: np.ndarray
    candidate: np.ndarray
    output_gate: np.ndarray
    previous_output: np.ndarray
    previous_cell: np.ndarray
    cell: np.ndarray
    cell_tanh: np.ndarray
    output: np.ndarray


class _GRUStep(NamedTuple):
    """As `_LSTMStep`. The `recurrent_*` fields are the products with `previous_output`."""

    reset_gate: np.ndarray
    update_gate: np.ndarray
    candidate: np.ndarray
    recurrent_reset: np.ndarray
    recurrent_update: np.ndarray
    recurrent_candidate: np.ndarray
    previous_output: np.ndarray
    output: np.ndarray


@helper
def run_rnn(
    operation: Record, parameters: np.ndarray, panels: np.ndarray, sequences: Sequences
) -> None:
    """The gates already hold the contribution of the inputs."""
    if _is_gru(operation):
        _run_gru(operation, parameters, panels, sequences)
    else:
        _run_lstm(operation, parameters, panels, sequences)


@helper
def backpropagate_rnn(
    operation: Record,
    parameters: np.ndarray,
    panels: np.ndarray,
    gradients: np.ndarray,
    sequences: Sequences,
    sums: np.ndarray,
) -> None:
    """Fill the gradient of the gates' pre-activations, and add the recurrent weight's to `sums`."""
    if _is_gru(operation):
        _backpropagate_gru(operation, parameters, panels, gradients, sequences, sums)
    else:
        _backpropagate_lstm(operation, parameters, panels, gradients, sequences, sums)


@subroutine
def _run_lstm(
    operation: Record, parameters: np.ndarray, panels: np.ndarray, sequences: Sequences
) -> None:
    size = operation.weight_stride
    for index in range(len(panels)):
        step = _get_lstm_step(operation, panels[index])
        gates = get_features(panels[index], operation.input, 4 * size)
        state = get_features(panels[index], operation.input + 4 * size, 2 * size)
        first = index // sequences.length * PANEL_WIDTH
        hidden_states = sequences.hidden_states[first : first + PANEL_WIDTH]
        if index % sequences.length:
            previous = _get_lstm_step(operation, panels[index - 1])
            _copy_vector(previous.output, step.previous_output)
            _copy_vector(previous.cell, step.previous_cell)
            _reset_lanes(state, sequences.resets, index)
        else:
            _load_states(hidden_states, state)

        weight = operation.weight
        multiply(parameters, weight, size, ACCUMULATE, step.previous_output, gates, -np.inf)
        for gate in (step.input_gate, step.forget_gate, step.output_gate):
            for i in range(len(gate)):
                gate[i] = sigmoid(gate[i])
        for i in range(len(step.cell)):
            step.candidate[i] = tanh(step.candidate[i])
        for i in range(len(step.cell)):
            retained = step.forget_gate[i] * step.previous_cell[i]
            step.cell[i] = retained + step.input_gate[i] * step.candidate[i]
        for i in range(len(step.cell)):
            step.cell_tanh[i] = tanh(step.cell[i])
            step.output[i] = step.output_gate[i] * step.cell_tanh[i]

        if not len(sequences.resets):
            _store_states(step.output, hidden_states, 0)
            _store_states(step.cell, hidden_states, size)


@subroutine
def _backpropagate_lstm(
    operation: Record,
    parameters: np.ndarray,
    panels: np.ndarray,
    gradients: np.ndarray,
    sequences: Sequences,
    sums: np.ndarray,
) -> None:
    size, first_gate = operation.weight_stride, operation.input
    for index in range(len(panels) - 1, -1, -1):
        step, grads = (
            _get_lstm_step(operation, panels[index]),
            _get_lstm_step(operation, gradients[index]),
        )
        # The gradient of this step's cell state, and finally that of the previous step's.
        cell_grad = grads.previous_cell
        if (index + 1) % sequences.length:
            next_state = get_features(gradients[index + 1], first_gate + 4 * size, 2 * size)
            _reset_lanes(next_state, sequences.resets, index + 1)
            _copy_vector(get_features(next_state, size, size), cell_grad)
            for i in range(len(grads.output)):
                grads.output[i] += next_state[i]
        else:
            cell_grad[:] = 0

        for i in range(len(cell_grad)):
            gated_grad = grads.output[i] * step.output_gate[i]
            grads.output_gate[i] = gated_grad * step.cell_tanh[i] * (_ONE - step.output_gate[i])
            cell_grad[i] += gated_grad * (_ONE - step.cell_tanh[i] * step.cell_tanh[i])
        for i in range(len(cell_grad)):
            gated_grad = cell_grad[i] * step.input_gate[i]
            grads.input_gate[i] = gated_grad * step.candidate[i] * (_ONE - step.input_gate[i])
            grads.candidate[i] = gated_grad * (_ONE - step.candidate[i] * step.candidate[i])
        for i in range(len(cell_grad)):
            cell_grad[i] *= step.forget_gate[i]
            forget_grad = cell_grad[i] * step.previous_cell[i]
            grads.forget_gate[i] = forget_grad * (_ONE - step.forget_gate[i])

        if index % sequences.length:
            gate_grads = get_features(gradients[index], first_gate, 4 * size)
            weight, target = operation.transposed, grads.previous_output
            multiply(parameters, weight, 4 * size, OVERWRITE, gate_grads, target, -np.inf)
    previous_outputs = panels, first_gate + 4 * size, size
    add_outer_products(
        (gradients, first_gate, 4 * size), previous_outputs, sums[operation.weight :], size
    )


@subroutine
def _run_gru(
    operation: Record, parameters: np.ndarray, panels: np.ndarray, sequences: Sequences
) -> None:
    size = operation.weight_stride
    for index in range(len(panels)):
        step = _get_gru_step(operation, panels[index])
        first = index // sequences.length * PANEL_WIDTH
        hidden_states = sequences.hidden_states[first : first + PANEL_WIDTH]
        if index % sequences.length:
            _copy_vector(_get_gru_step(operation, panels[index - 1]).output, step.previous_output)
            _reset_lanes(step.previous_output, sequences.resets, index)
        else:
            _load_states(hidden_states, step.previous_output)

        products = get_features(panels[index], operation.input + 3 * size, 3 * size)
        weight = operation.weight
        multiply(parameters, weight, size, OVERWRITE, step.previous_output, products, -np.inf)
        gates = get_features(panels[index], operation.input, 2 * size)
        for i in range(len(gates)):
            gates[i] = sigmoid(gates[i] + products[i])
        for i in range(len(step.output)):
            retained = step.reset_gate[i] * step.recurrent_candidate[i]
            step.candidate[i] = tanh(step.candidate[i] + retained)
        for i in range(len(step.output)):
            difference = step.previous_output[i] - step.candidate[i]
            step.output[i] = step.candidate[i] + step.update_gate[i] * difference

        if not len(sequences.resets):
            _store_states(step.output, hidden_states, 0)


@subroutine
def _backpropagate_gru(
    operation: Record,
    parameters: np.ndarray,
    panels: np.ndarray,
    gradients: np.ndarray,
    sequences: Sequences,
    sums: np.ndarray,
) -> None:
    size = operation.weight_stride
    first_product = operation.input + 3 * size
    for index in range(len(panels) - 1, -1, -1):
        step = _get_gru_step(operation, panels[index])
        grads = _get_gru_step(operation, gradients[index])
        if (index + 1) % sequences.length:
            next_grad = _get_gru_step(operation, gradients[index + 1]).previous_output
            _reset_lanes(next_grad, sequences.resets, index + 1)
            for i in range(len(next_grad)):
                grads.output[i] += next_grad[i]

        for i in range(len(step.output)):
            grads.previous_output[i] = grads.output[i] * step.update_gate[i]
        for i in range(len(step.output)):
            gated_grad = grads.output[i] * (_ONE - step.update_gate[i])
            grads.candidate[i] = gated_grad * (_ONE - step.candidate[i] * step.candidate[i])
            grads.update_gate[i] = gated_grad * (step.output[i] - step.candidate[i])
        for i in range(len(step.output)):
            grads.recurrent_candidate[i] = gated_grad = grads.candidate[i] * step.reset_gate[i]
            retained_grad = gated_grad * step.recurrent_candidate[i]
            grads.reset_gate[i] = retained_grad * (_ONE - step.reset_gate[i])
        _copy_vector(grads.reset_gate, grads.recurrent_reset)
        _copy_vector(grads.update_gate, grads.recurrent_update)

        if index % sequences.length:
            product_grads = get_features(gradients[index], first_product, 3 * size)
            weight, target = operation.transposed, grads.previous_output
            multiply(parameters, weight, 3 * size, ACCUMULATE, product_grads, target, -np.inf)
    previous_outputs = panels, first_product + 3 * size, size
    add_outer_products(
        (gradients, first_product, 3 * size), previous_outputs, sums[operation.weight :], size
    )


@helper
def _is_gru(operation: Record) -> bool:
    return operation.input_size == 3 * operation.weight_stride


@helper
def _get_gru_step(operation: Record, panel: np.ndarray) -> _GRUStep:
    size, first = operation.weight_stride, operation.input
    return _GRUStep(
        get_features(panel, first, size),
        get_features(panel, first + size, size),
        get_features(panel, first + 2 * size, size),
        get_features(panel, first + 3 * size, size),
        get_features(panel, first + 4 * size, size),
        get_features(panel, first + 5 * size, size),
        get_features(panel, first + 6 * size, size),
        get_features(panel, operation.output, size),
    )


@helper
def _load_states(hidden_states: np.ndarray, features: np.ndarray) -> None:
    """Transpose one panel's `hidden_states` into `features`. Missing lanes become 0."""
    if len(hidden_states) < PANEL_WIDTH:
        features[:] = 0
    for lane in range(len(hidden_states)):
        for feature in range(hidden_states.shape[1]):
            features[feature * PANEL_WIDTH + lane] = hidden_states[lane, feature]


@helper
def _store_states(features: np.ndarray, hidden_states: np.ndarray, first_column: int) -> None:
    for lane in range(len(hidden_states)):
        for feature in range(len(features) // PANEL_WIDTH):
            hidden_states[lane, first_column + feature] = features[feature * PANEL_WIDTH + lane]


@helper
def _get_lstm_step(operation: Record, panel: np.ndarray) -> _LSTMStep:
    size, first = operation.weight_stride, operation.input
    return _LSTMStep(
        get_features(panel, first, size),
        get_features(panel, first + size, size),
        get_features(panel, first + 2 * size, size),
        get_features(panel, first + 3 * size, size),
        get_features(panel, first + 4 * size, size),
        get_features(panel, first + 5 * size, size),
        get_features(panel, first + 6 * size, size),
        get_features(panel, first + 7 * size, size),
        get_features(panel, operation.output, size),
    )


@helper
def _copy_vector(source: np.ndarray, target: np.ndarray) -> None:
    for element in range(len(target)):
        target[element] = source[element]


@helper
def _reset_lanes(features: np.ndarray, resets: np.ndarray, panel_index: int) -> None:
    for lane in range(PANEL_WIDTH):
        if resets[panel_index * PANEL_WIDTH + lane]:
            for element in range(lane, len(features), PANEL_WIDTH):
                features[element] = 0
