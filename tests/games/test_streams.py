import numpy as np
import pytest
from numba import njit

from combatrl.games.streams import STREAM_WORDS, draw_uniform, seed_stream


@njit
def draw_samples(seed):
    stream = np.zeros(STREAM_WORDS, np.uint64)
    seed_stream(stream, seed)
    return [draw_uniform(stream) for _ in range(200)]


@pytest.mark.parametrize("seed", [0, 1, 42, 2**32 - 1, 2**32, 2**53 + 12345, 2**63 - 1])
def test_stream_equals_numpy_default_rng(seed):
    assert draw_samples(seed) == np.random.default_rng(seed).random(200).tolist()
