"""A team's value as a monotonic function of its agents' values `q [agents]`.

VDN (Sunehag et al. 2018, arXiv:1706.05296) has no `weights`, and adds the values. QMIX (Rashid et
al. 2018, arXiv:1803.11485) computes `ELU(q @ |W1| + b1) @ |w2| + b2`. A hypernetwork reads the
global state once for each agent, and fills that agent's row of `weights [agents, 3 * units + 1]`:
its row of W1, then its summands of b1, w2 and b2. So a team may have any size.
"""

import math

import numpy as np

from combatrl.jit.decorators import helper
from combatrl.jit.elementwise import exp

_ZERO, _ONE = np.float32(0), np.float32(1)


@helper
def mix_values(q: np.ndarray, weights: np.ndarray) -> np.float32:
    unit_count, total = weights.shape[1] // 3, _ZERO
    for agent in range(len(q)):
        total += weights[agent, 3 * unit_count] if unit_count else q[agent]
    for unit in range(unit_count):
        hidden, _, output_weight = _compute_unit(q, weights, unit)
        total += hidden * abs(output_weight)
    return total


@helper
def backpropagate_mixer(
    q: np.ndarray,
    weights: np.ndarray,
    grad: np.float32,
    q_grads: np.ndarray,
    weight_grads: np.ndarray,
) -> None:
    """Given the `grad` of the team's value, overwrite `q_grads` and `weight_grads`."""
    unit_count = weights.shape[1] // 3
    for agent in range(len(q)):
        q_grads[agent] = _ZERO if unit_count else grad
        if unit_count:
            weight_grads[agent, 3 * unit_count] = grad
    for unit in range(unit_count):
        hidden, derivative, output_weight = _compute_unit(q, weights, unit)
        input_grad = grad * abs(output_weight) * derivative
        for agent in range(len(q)):
            weight = weights[agent, unit]
            q_grads[agent] += input_grad * abs(weight)
            weight_grads[agent, unit] = input_grad * q[agent] * _get_sign(weight)
            weight_grads[agent, unit_count + unit] = input_grad
            weight_grads[agent, 2 * unit_count + unit] = grad * hidden * _get_sign(output_weight)


@helper
def _compute_unit(q: np.ndarray, weights: np.ndarray, unit: int) -> tuple[np.float32, ...]:
    """Return a hidden unit's ELU, the ELU's derivative and the unit's entry of w2."""
    unit_count, total, output_weight = weights.shape[1] // 3, _ZERO, _ZERO
    for agent in range(len(q)):
        total += q[agent] * abs(weights[agent, unit]) + weights[agent, unit_count + unit]
        output_weight += weights[agent, 2 * unit_count + unit]
    derivative = exp(min(total, _ZERO))
    return max(total, _ZERO) + derivative - _ONE, derivative, output_weight


@helper
def _get_sign(value: np.float32) -> float:
    return math.copysign(_ONE, value)
