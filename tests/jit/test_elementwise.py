import numpy as np
import pytest
from scipy.special import expit

from combatrl.jit.decorators import kernel
from combatrl.jit.elementwise import exp, sigmoid, tanh


@kernel
def apply_functions(inputs, outputs):
    for index, value in enumerate(inputs):
        outputs[0, index], outputs[1, index] = exp(value), sigmoid(value)
        outputs[2, index] = tanh(value)


def compute_outputs(inputs):
    outputs = np.empty((3, len(inputs)), np.float32)
    apply_functions(np.float32(inputs), outputs)
    return outputs


def test_the_functions_match_numpy():
    inputs = np.float64(np.linspace(-80, 80, 100_001, dtype=np.float32))
    exponentials, sigmoids, tangents = compute_outputs(inputs)
    assert np.abs(exponentials / np.exp(inputs) - 1).max() < 3e-7
    assert np.abs(sigmoids - expit(inputs)).max() < 2e-7
    assert np.abs(tangents - np.tanh(inputs)).max() < 3e-7


def test_extreme_inputs_saturate_and_nan_propagates():
    outputs = compute_outputs([-np.inf, -1000, 0, 1e30, np.nan])
    assert outputs[0, :3].tolist() == [0, 0, 1]
    assert outputs[1:, :4] == pytest.approx(np.array([[0, 0, 0.5, 1], [-1, -1, 0, 1]]))
    assert np.isnan(outputs[:, 4]).all()
