"""Random number generation inside kernels.

An episode's stream is four uint64 words, and reproduces `numpy.random.default_rng(seed).random()`
(PCG64, seeded through SeedSequence). Constructing NumPy's generator takes as long as running an
episode, and it cannot be stored in an array.
"""

import numpy as np
from numpy import uint64

from combatrl.jit.decorators import helper

STREAM_WORDS = 4  # state high, state low, increment high, increment low

_LOW_HALF_MASK = uint64(0xFFFFFFFF)
_HALF_BITS = uint64(32)
_ONE = uint64(1)
_MULTIPLIER_HIGH = uint64(0x2360ED051FC65DA4)
_MULTIPLIER_LOW = uint64(0x4385DF649FCCF645)


@helper
def seed_stream(stream: np.ndarray, seed: int) -> None:
    _fill_pool(stream, uint64(seed))
    start_high, salt = _generate_word(stream[0], stream[1], uint64(0x8B51F9DD))
    start_low, salt = _generate_word(stream[2], stream[3], salt)
    sequence_high, salt = _generate_word(stream[0], stream[1], salt)
    sequence_low, salt = _generate_word(stream[2], stream[3], salt)
    stream[2] = sequence_high << _ONE | sequence_low >> uint64(63)
    stream[3] = sequence_low << _ONE | _ONE
    stream[0], stream[1] = _add_uint128(stream[2], stream[3], start_high, start_low)
    _advance_stream(stream)


@helper
def draw_uniform(stream: np.ndarray) -> float:
    """Advance `stream` and return a uniform sample from [0, 1)."""
    _advance_stream(stream)
    bits, rotation = stream[0] ^ stream[1], stream[0] >> uint64(58)
    bits = bits >> rotation | bits << (uint64(64) - rotation & uint64(63))
    return np.int64(bits >> uint64(11)) * 2.0**-53


@helper
def derive_seed(seed: int, purpose: int) -> np.int64:
    """Hash `seed` and `purpose` to a statistically independent 53-bit seed."""
    mixed = _mix_bits(_mix_bits(uint64(seed)) + uint64(purpose))
    return np.int64(mixed >> uint64(11))


@helper
def derive_uniform(seed: int, purpose: int) -> float:
    """Hash `seed` and `purpose` to a uniform value in [0, 1)."""
    return derive_seed(seed, purpose) * 2.0**-53


@helper
def _mix_bits(bits: uint64) -> uint64:
    """SplitMix64's output function."""
    bits = bits + uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> uint64(27)) * uint64(0x94D049BB133111EB)
    return bits ^ bits >> uint64(31)


@helper
def _fill_pool(pool: np.ndarray, seed: uint64) -> None:
    salt, factor = uint64(0x43B0D7E5), uint64(0x931E8875)
    for word in range(STREAM_WORDS):
        pool[word], salt = _hash_word(seed & _LOW_HALF_MASK, salt, factor)
        seed = seed >> _HALF_BITS
    for source in range(STREAM_WORDS):
        for word in range(STREAM_WORDS):
            if word != source:
                hashed, salt = _hash_word(pool[source], salt, factor)
                pool[word] = _xorshift_word(
                    uint64(0xCA01F9DD) * pool[word] - uint64(0x4973F715) * hashed
                )


@helper
def _generate_word(first: uint64, second: uint64, salt: uint64) -> tuple[uint64, uint64]:
    low, salt = _hash_word(first, salt, uint64(0x58F38DED))
    high, salt = _hash_word(second, salt, uint64(0x58F38DED))
    return high << _HALF_BITS | low, salt


@helper
def _hash_word(word: uint64, salt: uint64, factor: uint64) -> tuple[uint64, uint64]:
    next_salt = salt * factor & _LOW_HALF_MASK
    return _xorshift_word((word ^ salt) * next_salt), next_salt


@helper
def _xorshift_word(bits: uint64) -> uint64:
    word = bits & _LOW_HALF_MASK
    return word ^ word >> uint64(16)


@helper
def _advance_stream(stream: np.ndarray) -> None:
    high, low = stream[0], stream[1]
    high = high * _MULTIPLIER_LOW + low * _MULTIPLIER_HIGH + _multiply_high(low, _MULTIPLIER_LOW)
    stream[0], stream[1] = _add_uint128(high, low * _MULTIPLIER_LOW, stream[2], stream[3])


@helper
def _multiply_high(a: uint64, b: uint64) -> uint64:
    """The upper 64 bits of a * b."""
    a_high = a >> _HALF_BITS
    a_low = a & _LOW_HALF_MASK
    b_high = b >> _HALF_BITS
    b_low = b & _LOW_HALF_MASK
    middle = a_high * b_low + (a_low * b_low >> _HALF_BITS)
    return (
        a_high * b_high
        + (middle >> _HALF_BITS)
        + ((middle & _LOW_HALF_MASK) + a_low * b_high >> _HALF_BITS)
    )


@helper
def _add_uint128(
    a_high: uint64, a_low: uint64, b_high: uint64, b_low: uint64
) -> tuple[uint64, uint64]:
    low = a_low + b_low
    return a_high + b_high + uint64(low < a_low), low
