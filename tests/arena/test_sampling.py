import numpy as np
import pytest

from combatrl.arena.sampling import sample_legal_action, sample_legal_actions

UNIFORMS = np.array([0, 0.24, 0.25, 0.49, 0.5, 0.99])


@pytest.mark.parametrize(
    ("weights", "mask", "expected"),
    [
        ([1, 5, 3, 0], [1, 0, 1, 1], [0, 0, 2, 2, 2, 2]),
        ([0, 1, 1, 9], [1, 1, 1, 0], [1, 1, 1, 1, 2, 2]),
        pytest.param([1, 0, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1, 3, 3], id="no legal weight"),
    ],
)
def test_actions_invert_the_masked_cdf(weights, mask, expected):
    masks = np.tile(np.int8(mask), (len(UNIFORMS), 1))
    assert sample_legal_actions(np.float64([weights]), masks, UNIFORMS).tolist() == expected


def test_probability_is_normalised_over_legal_actions():
    weights = np.float64([1, 0, 3])
    assert sample_legal_action(weights, None, 0.5) == (2, 0.75)
    assert sample_legal_action(weights, np.int8([1, 1, 0]), 0.5) == (0, 1)
    assert sample_legal_action(np.zeros(3), np.int8([1, 1, 0]), 0.5) == (1, 0.5)
