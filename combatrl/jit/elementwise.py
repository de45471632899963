"""float32 functions without library calls, so that LLVM vectorises the loops around them."""

import math

import numpy as np

from combatrl.jit.decorators import helper

_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)
_MIN_EXPONENT, _MAX_EXPONENT = np.float32(-80), np.float32(80)
_LOG2_E = np.float32(math.log2(math.e))
#: ln 2 in two parts. A small integer times the first is exact.
_LN2_HIGH = np.float32(355 / 512)
_LN2_LOW = np.float32(math.log(2) - 355 / 512)
#: Adding this rounds to an integer, which is then in the low bits.
_ROUNDING_OFFSET = np.float32(3 << 22)
_C2, _C3, _C4, _C5, _C6 = (np.float32(1 / math.factorial(n)) for n in range(2, 7))


@helper
def exp(x: np.float32) -> np.float32:
    """The relative error is under 3e-7. Returns 0 below -80, and exp(80) above 80."""
    bounded = _MAX_EXPONENT if x > _MAX_EXPONENT else x
    shifted = bounded * _LOG2_E + _ROUNDING_OFFSET
    exponent = shifted - _ROUNDING_OFFSET
    r = bounded - exponent * _LN2_HIGH - exponent * _LN2_LOW
    # Estrin's scheme has a shorter chain of dependent operations than Horner's.
    square = r * r
    tail = (_C2 + r * _C3) + square * ((_C4 + r * _C5) + square * _C6)
    series = _ONE + (r + square * tail)
    power = np.int32((np.float32(shifted).view(np.int32) + 127) << 23).view(np.float32)
    return _ZERO if x < _MIN_EXPONENT else series * power


@helper
def sigmoid(x: np.float32) -> np.float32:
    return _ONE / (_ONE + exp(-x))


@helper
def tanh(x: np.float32) -> np.float32:
    return _TWO * sigmoid(_TWO * x) - _ONE
