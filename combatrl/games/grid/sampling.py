"""Sampling from an episode's random stream."""

import math

import numpy as np

from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import helper

_NO_SUCCESS = 1 << 40
_MANTISSA_BITS, _LOG_2 = 52, math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@helper
def draw_index(stream: np.ndarray, count: int) -> int:
    return int(draw_uniform(stream) * count)


@helper
def shuffle_in_place(stream: np.ndarray, items: np.ndarray) -> None:
    for index in range(len(items) - 1, 0, -1):
        swap_index = draw_index(stream, index + 1)
        items[index], items[swap_index] = items[swap_index], items[index]


def get_log_failure(probability: float) -> float:
    """Return `log(1 - probability)`, the form in which `draw_next_success` takes it."""
    return math.log1p(-probability) if probability < 1 else -math.inf


@helper
def draw_next_success(stream: np.ndarray, log_failure: float, previous_index: int) -> int:
    """Return the index of the next Bernoulli success, using one geometric sample."""
    if log_failure == 0:
        return _NO_SUCCESS
    failure_count = (
        compute_log(1 - draw_uniform(stream)) / log_failure if log_failure > -math.inf else 0.0
    )
    return previous_index + 1 + int(min(failure_count, _NO_SUCCESS))


@helper
def compute_log(value: float) -> float:
    """Return the natural logarithm of a positive `value`, to within a few units in the last place.

    The C library's logarithm and CUDA's round differently. This one is the same on every device.
    """
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa = np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)
    # log(mantissa) = 2 * atanh(ratio). Summing alternate terms apart halves the latency.
    ratio = (mantissa - 1) / (mantissa + 1)
    square = ratio * ratio
    fourth_power, even_sum, odd_sum = square * square, 1 / 17, 1 / 19
    for denominator in range(13, 0, -4):
        even_sum = even_sum * fourth_power + 1 / denominator
        odd_sum = odd_sum * fourth_power + 1 / (denominator + 2)
    return float(exponent * _LOG_2 + 2 * ratio * (even_sum + square * odd_sum))
