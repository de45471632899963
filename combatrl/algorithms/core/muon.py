"""The Muon optimiser (Jordan et al. 2024), which orthogonalises each weight matrix's momentum.

`torch.optim.Muon` computes in bfloat16, which most CPUs emulate slowly.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from combatrl.algorithms.core.adam import FlatAdam

#: A matrix with fewer rows or columns, such as that of a small output layer, takes Adam's step.
_MIN_MATRIX_SIZE = 17
#: Each row is one Newton-Schulz iteration, which maps a singular value s to a s + b s^3 + c s^5.
_COEFFICIENTS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)


class FlatMuon(FlatAdam):
    """Replaces Adam's step for each weight matrix. At full rank, its root mean square is `lr`.

    The momentum is Adam's first moment, so a checkpoint holds the same state with either optimiser.
    """

    def __init__(self, optimizer: torch.optim.Adam) -> None:
        super().__init__(optimizer)
        self._matrices = [
            (parameter.detach(), optimizer.state[parameter]["exp_avg"])
            for parameter in self.parameters
            if parameter.ndim == 2 and min(parameter.shape) >= _MIN_MATRIX_SIZE
        ]

    def apply_gradient(self, max_norm: float | None) -> float:
        with self._replace_steps(self.group["lr"]):
            return super().apply_gradient(max_norm)

    def apply_gradient_on_device(self, max_norm: float | None, learning_rate: Any) -> Tensor:
        with self._replace_steps(learning_rate):
            return super().apply_gradient_on_device(max_norm, learning_rate)

    @contextmanager
    def _replace_steps(self, learning_rate: Any) -> Iterator[None]:
        beta, _ = self.group["betas"]
        previous = [(weight.clone(), momentum.clone()) for weight, momentum in self._matrices]
        yield
        for (weight, momentum), (old_weight, old_momentum) in zip(
            self._matrices, previous, strict=True
        ):
            # This is Nesterov's (1 - beta) * gradient + beta * momentum. Adam zeroes the gradient.
            direction = orthogonalize_matrix(old_momentum.lerp(momentum, 1 + beta))
            step_size = learning_rate * math.sqrt(max(weight.shape))
            weight.copy_(old_weight - step_size * direction)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with every singular value that is not negligible moved close to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    for a, b, c in _COEFFICIENTS:
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
