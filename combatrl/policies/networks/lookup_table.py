"""A policy that looks up its logits by a hash of the observation."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from combatrl.jit.decorators import helper
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture, TableShape

#: The logit of an action that has probability 0, relative to the next better action.
LOGIT_GAP = -1000.0
#: A key joins two sums of `round(feature * RESOLUTION) * coefficient`, each modulo this prime.
MODULUS, RESOLUTION = (1 << 31) - 1, float(1 << 20)


def create_hash_coefficients(key_size: int) -> np.ndarray:
    """Return `[key_size, 2]` pseudorandom numbers, which stored keys depend on."""
    content = hashlib.shake_128(b"combatrl").digest(8 * key_size)
    return np.frombuffer(content, "<u4").astype(np.int64).reshape(-1, 2) % MODULUS


@helper
def hash_features(coefficients: np.ndarray, observation: np.ndarray, start: int, stop: int) -> int:
    """Return the key of an observation whose only nonzero features are from `start` to `stop`.

    Two observations have equal keys with probability 2 ** -62, unless they round to the same one.
    """
    high = low = 0
    for feature in range(np.uint64(start), np.uint64(stop)):
        if observation[feature]:
            value = np.int64(np.rint(observation[feature] * RESOLUTION)) % MODULUS
            high = (high + value * coefficients[feature, 0]) % MODULUS
            low = (low + value * coefficients[feature, 1]) % MODULUS
    return high << 31 | low


@helper
def add_keys(first: int, second: int) -> int:
    """Return the key of the sum of two observations, given theirs."""
    high, low = (first >> 31) + (second >> 31), (first & MODULUS) + (second & MODULUS)
    return (high - MODULUS * (high >= MODULUS)) << 31 | (low - MODULUS * (low >= MODULUS))


class LookupTable(ActorNetwork):
    """Row i of `logits` applies to `keys[i]`, which are sorted. Other observations get zeros."""

    keys: Tensor
    logits: Tensor
    coefficients: Tensor

    def __init__(self, action_count: int, shape: TableShape) -> None:
        super().__init__(shape.key_size, action_count, Architecture(fcnet_hiddens=[]))
        del self.scaler, self.mlp
        self.shape = shape
        # A last row for unknown observations has the greatest key, so every search ends in range.
        self.register_buffer("keys", torch.full((shape.row_count + 1,), 1 << 62))
        self.register_buffer("logits", torch.zeros(shape.row_count + 1, action_count))
        coefficients = torch.from_numpy(create_hash_coefficients(shape.key_size))
        self.register_buffer("coefficients", coefficients, persistent=False)

    @classmethod
    def from_rows(cls, keys: np.ndarray, logits: np.ndarray, key_size: int) -> "LookupTable":
        table = cls(logits.shape[1], TableShape(row_count=len(keys), key_size=key_size))
        order = keys.argsort()
        table.keys.numpy()[:-1], table.logits.numpy()[:-1] = keys[order], logits[order]
        return table

    def forward(
        self, observations: Tensor, hidden_state: Tensor | None = None
    ) -> tuple[Tensor, None]:
        """This is `hash_features` and a binary search, in operators that ONNX has."""
        values = (observations[:, : self.shape.key_size] * RESOLUTION).round().long() % MODULUS
        sums = (values[:, :, None] * self.coefficients % MODULUS).sum(1) % MODULUS
        keys, row_count = sums[:, 0] * (1 << 31) + sums[:, 1], self.shape.row_count
        rows, remaining = torch.zeros_like(keys), row_count + 1
        while half := remaining // 2:
            rows = rows + (self.keys[rows + (half - 1)] < keys) * half
            remaining -= half
        return self.logits[torch.where(self.keys[rows] == keys, rows, row_count)], None
