"""Sets of indices, which let a step visit a few cells or obstacles without scanning them all."""

import numpy as np

from combatrl.jit.decorators import helper

#: The result of `find_next_member` when there is none.
NO_MEMBER = 1 << 40

_WORD_SHIFT, _BIT_MASK = 5, 31
#: The 64 powers of two in a uint64 have distinct remainders by this modulus.
_MODULUS, _ONE = np.uint64(67), np.uint64(1)
_EXPONENTS = np.zeros(_MODULUS, np.uint64)
_EXPONENTS[2 ** np.arange(64, dtype=np.uint64) % _MODULUS] = np.arange(64)


def make_bitsets(num_envs: int, capacity: int) -> np.ndarray:
    """Return one empty set per env, for indices from 0 to `capacity`."""
    return np.zeros((num_envs, (capacity >> _WORD_SHIFT) + 1), np.uint32)


@helper
def set_membership(bitset: np.ndarray, index: int, is_member: bool) -> None:
    word, bit = np.int64(bitset[index >> _WORD_SHIFT]), np.int64(1) << (index & _BIT_MASK)
    bitset[index >> _WORD_SHIFT] = word | bit if is_member else word & ~bit


@helper
def has_member(bitset: np.ndarray, index: int) -> bool:
    return np.int64(bitset[index >> _WORD_SHIFT]) >> (index & _BIT_MASK) & 1 != 0


@helper
def find_next_member(bitset: np.ndarray, previous_index: int) -> int:
    """Return the lowest member above `previous_index`, or NO_MEMBER."""
    start = previous_index + 1
    word_index = start >> _WORD_SHIFT
    word = np.int64(bitset[word_index]) & np.int64(-1) << (start & _BIT_MASK)
    while not word:
        word_index += 1
        if word_index == len(bitset):
            return NO_MEMBER
        word = np.int64(bitset[word_index])
    bit_index, _ = pop_lowest_bit(np.uint64(word))
    return (word_index << _WORD_SHIFT) + int(np.int64(bit_index))


@helper
def pop_lowest_bit(word: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the index of the lowest set bit of the nonzero `word`, and `word` without that bit."""
    remainder = word & (word - _ONE)
    return _EXPONENTS[(word ^ remainder) % _MODULUS], remainder
