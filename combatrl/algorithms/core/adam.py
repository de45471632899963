"""Gradient clipping and Adam, on one flat vector of all parameters.

For the default networks a step takes 0.014 ms on a CPU, against 0.54 ms with `clip_grad_norm_` and
torch's fused Adam.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import helper, kernel
from combatrl.jit.device_scalars import load_scalars
from combatrl.jit.threads import get_pool, run_tasks
from combatrl.validation.errors import InputError

_CHUNK_SIZE = 1 << 15
#: A moment below this becomes 0. It would otherwise decay into slow denormal numbers.
_MIN_MOMENT = np.float32(1e-30)


class AdamState(NamedTuple):
    """A `FlatAdam`'s tensors and settings, for kernels."""

    values: np.ndarray
    gradient: np.ndarray
    means: np.ndarray
    squares: np.ndarray
    steps: np.ndarray  # [parameters], all equal
    learning_rate: float
    beta1: float
    beta2: float
    epsilon: float
    max_norm: float


class FlatAdam:
    """Makes the parameters, gradients and state of `optimizer` views of flat tensors.

    `optimizer` still saves the state. After it has loaded one, create a new `FlatAdam`.
    """

    def __init__(self, optimizer: torch.optim.Adam) -> None:
        _check_optimizer(optimizer)
        self._optimizer, (self.group,) = optimizer, optimizer.param_groups
        self.parameters: list[Tensor] = self.group["params"]
        self.values = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        self.gradient, *moments = (torch.zeros_like(self.values) for _ in range(3))
        self._steps = self.values.new_zeros(len(self.parameters))
        sizes = [parameter.numel() for parameter in self.parameters]
        parts = (flat.split(sizes) for flat in (self.values, self.gradient, *moments))
        for parameter, step, *views in zip(self.parameters, self._steps, *parts, strict=True):
            parameter.data, parameter.grad, *averages = (view.view_as(parameter) for view in views)
            state = dict(zip(("step", "exp_avg", "exp_avg_sq"), (step, *averages), strict=True))
            for key, saved in optimizer.state[parameter].items():
                state[key].copy_(saved)
            optimizer.state[parameter] = state
        self._tensors = self.values, self.gradient, *moments, self._steps

    def get_cpu_state(self, max_norm: float | None) -> AdamState:
        return self._build_state(map(Tensor.numpy, self._tensors), max_norm)

    def apply_gradient(self, max_norm: float | None) -> float:
        """Clip, apply and zero the gradient. Return its norm; if that is not finite, do nothing."""
        if self.values.is_cpu:
            return _apply_gradient(get_pool(), self.get_cpu_state(max_norm))
        norm = compute_norm(self.gradient)
        if math.isfinite(norm):
            self.gradient *= min(1, max_norm / norm) if max_norm and norm else 1
            self._optimizer.step()
            self.gradient.zero_()
        return norm

    def apply_gradient_on_device(self, max_norm: float | None, learning_rate: Any) -> Tensor:
        """`apply_gradient` without synchronisation. The caller must check the returned norm."""
        state = self._build_state(self._tensors, max_norm)._replace(learning_rate=learning_rate)
        norm, constants = torch.linalg.vector_norm(self.gradient), self.values.new_empty(5)
        _start_step_on_device(1, state, norm[None], constants)
        _update_on_device(len(self.values), *state[:4], constants.unbind())
        return norm

    def _build_state(self, arrays: Iterable[Any], max_norm: float | None) -> AdamState:
        group = self.group
        settings = group["lr"], *group["betas"], group["eps"], max_norm or math.inf
        return AdamState._make([*arrays, *map(float, settings)])


def _check_optimizer(optimizer: torch.optim.Optimizer) -> None:
    """A learner's subclass can register any optimiser, and its `step` is never called."""
    group, *other_groups = optimizer.param_groups
    has_options = any(map(group.get, ("weight_decay", "amsgrad", "maximize")))
    if not isinstance(optimizer, torch.optim.Adam) or other_groups or has_options:
        raise InputError(
            "the optimiser must be Adam with one parameter group, and without weight_decay, "
            f"amsgrad or maximize; got {optimizer}."
        )


def compute_norm(vector: Tensor) -> float:
    return _compute_cpu_norm(vector.numpy()) if vector.is_cpu else vector.norm().item()


@helper
def apply_adam_step(pool: np.ndarray, state: AdamState) -> float:
    """See `FlatAdam.apply_gradient`."""
    norm = _compute_norm(state.gradient)
    if math.isfinite(norm):
        constants = _start_step(state, norm)
        run_tasks(pool, _update_chunk, -(-len(state.values) // _CHUNK_SIZE), (state, constants))
    return norm


@helper
def _start_step(state: AdamState, norm: float) -> tuple[np.float32, ...]:
    """Count the step, and return the constants of `_update_value`."""
    step = np.float64(state.steps[-1]) + 1
    for index in range(len(state.steps)):
        state.steps[index] = step
    correction = math.sqrt(1 - state.beta2**step)
    return (
        np.float32(min(1, state.max_norm / norm)),
        np.float32(1 - state.beta1),
        np.float32(1 - state.beta2),
        np.float32(state.learning_rate * correction / (1 - state.beta1**step)),
        np.float32(state.epsilon * correction),
    )


@helper
def _compute_norm(vector: np.ndarray) -> float:
    """Sum in float32, so that squares which would overflow in Adam's moments give infinity."""
    # Independent sums hide the latency of an addition.
    a = b = c = d = np.float32(0)
    quarter = len(vector) // 4
    first, second, third, fourth = (
        vector,
        vector[quarter:],
        vector[2 * quarter :],
        vector[3 * quarter :],
    )
    for i in range(quarter):
        a, b = a + first[i] * first[i], b + second[i] * second[i]
        c, d = c + third[i] * third[i], d + fourth[i] * fourth[i]
    for value in vector[4 * quarter :]:
        a += value * value
    return math.sqrt(a + b + c + d)


@helper
def _update_chunk(chunk_index: int, _: int, arguments: Any) -> None:
    state, constants = arguments
    chunk = slice(chunk_index * _CHUNK_SIZE, (chunk_index + 1) * _CHUNK_SIZE)
    values, gradient = state.values[chunk], state.gradient[chunk]
    means, squares = state.means[chunk], state.squares[chunk]
    for index in range(len(values)):
        _update_value(index, values, gradient, means, squares, constants)


def _update_value(
    index: int,
    values: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    constants: tuple[np.float32, ...],
) -> None:
    scale, mean_rate, square_rate, step_size, epsilon = load_scalars(constants)
    grad = gradient[index] * scale
    mean = means[index] + mean_rate * (grad - means[index])
    square = squares[index] + square_rate * (grad * grad - squares[index])
    # `math.sqrt` is a library call, which stops LLVM from vectorising the loop.
    values[index] -= step_size * mean / (square ** np.float32(0.5) + epsilon)
    means[index] = mean if abs(mean) > _MIN_MOMENT else np.float32(0)
    squares[index] = square if square > _MIN_MOMENT else np.float32(0)
    gradient[index] = 0


@batch_kernel(chunk_size=1)
def _start_step_on_device(_: int, state: AdamState, norm: np.ndarray, target: np.ndarray) -> None:
    constants = _start_step(load_scalars(state), norm[0])
    for index in range(len(constants)):
        target[index] = constants[index]


_apply_gradient, _compute_cpu_norm = kernel(apply_adam_step), kernel(_compute_norm)
# This also makes `_update_value` a helper.
_update_on_device = batch_kernel(_CHUNK_SIZE)(_update_value)
