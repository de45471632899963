"""A `LookupTable` in 32-bit arithmetic, for Unity, whose runtime has no 64-bit types."""

import torch
from torch import Tensor, nn

from combatrl.policies.networks.lookup_table import MODULUS, RESOLUTION, LookupTable
from combatrl.validation.errors import InputError

_BASE = 256
#: Features times `RESOLUTION` have this many digits in `_BASE`, and coefficients one fewer.
_DIGIT_COUNT = 5
_POWERS = [_BASE**exponent for exponent in range(_DIGIT_COUNT)]
#: With more, a sum of products of two digits could overflow.
MAX_KEY_SIZE = MODULUS // (_DIGIT_COUNT * (_BASE - 1) ** 2)


class Int32Table(nn.Module):
    """Returns the logits of `LookupTable.forward`, for features of magnitude below 2 ** 20."""

    high_keys: Tensor
    low_keys: Tensor
    #: `[digits of a factor, features * _DIGIT_COUNT, 2]`, most significant first.
    factor_digits: Tensor

    def __init__(self, table: LookupTable) -> None:
        super().__init__()
        self._shape, self._logits = table.shape, table.logits
        if table.shape.key_size > MAX_KEY_SIZE:
            raise InputError(
                f"its table's key has {table.shape.key_size:,} features, and 32-bit integers can "
                f"hash at most {MAX_KEY_SIZE:,}."
            )
        self.register_buffer("high_keys", (table.keys >> 31).clamp(max=MODULUS).int())
        self.register_buffer("low_keys", (table.keys & MODULUS).int())
        powers = torch.tensor(_POWERS)
        factors = table.coefficients[:, None] * (powers[:, None] % MODULUS) % MODULUS
        digits = factors.flatten(0, 1) // powers[:-1].flip(0)[:, None, None] % _BASE
        self.register_buffer("factor_digits", digits.int())

    def forward(self, observations: Tensor) -> Tensor:
        hashes = self._hash_features(observations[:, : self._shape.key_size])
        high, low = hashes[:, 0], hashes[:, 1]
        rows, remaining = torch.zeros_like(high).long(), self._shape.row_count + 1
        while half := remaining // 2:
            probe_high, probe_low = (
                keys[rows + (half - 1)] for keys in (self.high_keys, self.low_keys)
            )
            is_less = (probe_high < high) | ((probe_high == high) & (probe_low < low))
            rows, remaining = rows + is_less.long() * half, remaining - half
        is_found = (self.high_keys[rows] == high) & (self.low_keys[rows] == low)
        return self._logits[torch.where(is_found, rows, self._shape.row_count)]

    def _hash_features(self, features: Tensor) -> Tensor:
        """Return the halves `[batch, 2]` of each key, by long multiplication modulo `MODULUS`."""
        values = (features * RESOLUTION).round()[:, :, None]
        quotients = (values.abs() / torch.tensor(_POWERS, dtype=torch.float32)).floor()
        digits = (quotients - _BASE * (quotients / _BASE).floor()) * values.sign()
        digits = digits.flatten(1).int()[:, :, None]
        total, *terms = (
            _wrap((digits * self.factor_digits[index]).sum(1, dtype=torch.int32))
            for index in range(_DIGIT_COUNT - 1)
        )
        for term in terms:
            total = _wrap(_multiply_by_base(total) - (MODULUS - term))
        return total


def _multiply_by_base(values: Tensor) -> Tensor:
    """Modulo 2 ** 31 - 1, multiplying by a power of 2 rotates the 31 bits."""
    divisor = (MODULUS + 1) // _BASE
    top_digits = values.div(divisor, rounding_mode="trunc")
    return (values - top_digits * divisor) * _BASE + top_digits


def _wrap(values: Tensor) -> Tensor:
    """Return `values % MODULUS`, for `-MODULUS <= values < MODULUS`."""
    return values + (values < 0).int() * MODULUS
