"""The distribution over legal actions that a row of an actor's outputs defines.

A row holds the logits of each categorical component, the mean of each continuous component, and
then their log standard deviations. The components are independent, and continuous ones are normal.
`boundaries` is always `ActionLayout.boundaries`.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from combatrl.arena.sampling import sample_legal_action, split_uniform
from combatrl.games.action_layout import ActionLayout
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import helper
from combatrl.jit.devices import Array
from combatrl.jit.elementwise import exp
from combatrl.validation.errors import InputError

# The lower bound for a legal action, which keeps slow denormal numbers out of the gradients.
_MIN_LOG_WEIGHT = np.float32(-50)
# Its exponential is exactly 0, and unlike -inf it gives no NaN when multiplied by 0.
_ILLEGAL_LOG_WEIGHT = np.float32(-1000)
_HALF, _HALF_LOG_TAU = np.float32(0.5), np.float32(math.log(math.tau) / 2)
_BLOCK_SIZE = 64


class ActionDistribution(NamedTuple):
    """`weights [rows, outputs]` is the exponential of `log_weights`.

    For a categorical component they are unnormalised probabilities, with a maximum of 1. For a
    continuous one, `log_weights` has the mean and `weights` the standard deviation, 0 if unused.
    """

    weights: np.ndarray
    log_weights: np.ndarray
    layout: ActionLayout

    @classmethod
    def from_logits(
        cls, logits: Array, masks: Array, layout: ActionLayout | None = None
    ) -> "ActionDistribution":
        """With `masks` on a device, `logits` are contiguous float32, and the result is there."""
        layout = layout or ActionLayout((masks.shape[1],))
        if isinstance(masks, np.ndarray):
            log_weights = np.array(logits, np.float32, order="C")
            weights: Array = np.empty_like(log_weights)
        else:
            log_weights, weights = logits.clone(), torch.empty_like(logits)
        _convert_rows(len(logits), log_weights, masks, layout.boundaries)
        _exponentiate(math.prod(logits.shape), log_weights.ravel(), weights.ravel())
        return cls(weights, log_weights, layout)

    def probabilities(self) -> np.ndarray:
        """Return `[rows, choices]`. The columns of each categorical component sum to 1."""
        if self.layout.continuous_count:
            raise InputError("a policy with continuous actions has no action probabilities.")
        parts = self._split_components(self.weights)
        return np.hstack([part / part.sum(1, keepdims=True) for part in parts])

    def select_actions(self, uniforms: np.ndarray | None) -> np.ndarray:
        """Return sampled actions, or the most probable ones if `uniforms` is None."""
        if uniforms is not None:
            return self.sample(uniforms)[0]
        layout = self.layout
        choices = [part.argmax(1) for part in self._split_components(self.log_weights)]
        if layout.is_discrete:
            return choices[0]
        means = self.log_weights[:, layout.boundaries[-1] : layout.mask_size]
        is_used = self.weights[:, layout.mask_size :] > 0
        return np.column_stack([*choices, means * is_used]).astype(layout.dtype)

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return an action and its log probability for each row, given `uniforms` in [0, 1)."""
        count, layout = len(uniforms), self.layout
        actions = np.empty((count, math.prod(layout.shape)), layout.dtype)
        log_probs = np.empty(count, np.float32)
        _sample_row(count, *self[:2], layout.boundaries, uniforms, actions, log_probs)
        return actions.reshape(count, *layout.shape), log_probs

    def _split_components(self, array: np.ndarray) -> list[np.ndarray]:
        boundaries = self.layout.boundaries
        return [array[:, start:stop] for start, stop in pairwise(boundaries)]


def sample_rows(
    logits: np.ndarray, rows: np.ndarray, boundaries: tuple[int, ...], *columns: np.ndarray
) -> None:
    """`ActionDistribution.sample` in one kernel, for `rows` of the columns. It overwrites `logits`.

    `columns` are the masks and uniforms to read, and the actions and log probabilities to write.
    """
    block_count, weights = -(-len(rows) // _BLOCK_SIZE), np.empty_like(logits)
    flat_arrays = logits.ravel(), weights.ravel()
    _sample_block(block_count, logits, weights, flat_arrays, rows, boundaries, *columns)


def select_greedy_masks(q_values: Array, masks: Array) -> Array:
    """Return masks that allow only each row's first legal action with the largest value."""
    xp: Any = np if isinstance(q_values, np.ndarray) else torch
    best_actions = xp.where(masks > 0, q_values, -math.inf).argmax(-1)[..., None]
    return masks * (xp.arange(masks.shape[-1], device=masks.device) == best_actions)


@helper
def find_greedy_action(q_values: np.ndarray, mask: np.ndarray) -> int:
    """Return the first legal action with the largest value."""
    best_action, best_value = 0, np.float32(-np.inf)
    for action in range(len(mask)):
        value = q_values[action] if mask[action] else best_value
        best_action = action if value > best_value else best_action
        best_value = max(best_value, value)
    return best_action


@helper
def apply_epsilon_greedy(q_values: np.ndarray, mask: np.ndarray, epsilon: float) -> None:
    """Replace one row's `q_values` by the logits of an epsilon-greedy choice of a legal action."""
    best_action, legal_count = find_greedy_action(q_values, mask), 0
    for action in range(len(mask)):
        legal_count += mask[action]
    logit = math.log(epsilon / (epsilon + (1 - epsilon) * legal_count))
    for action in range(len(mask)):
        q_values[action] = 0 if action == best_action else logit


@helper
def convert_to_log_weights(
    logits: np.ndarray, mask: np.ndarray, boundaries: tuple[int, ...]
) -> None:
    """Replace one row's `logits` by its log weights."""
    for component in range(len(boundaries) - 1):
        max_logit = np.float32(-np.inf)
        for column in _get_columns(boundaries, component):
            max_logit = max(max_logit, logits[column] if mask[column] else max_logit)
        for column in _get_columns(boundaries, component):
            log_weight = max(logits[column] - max_logit, _MIN_LOG_WEIGHT)
            logits[column] = log_weight if mask[column] else _ILLEGAL_LOG_WEIGHT
    for column in range(boundaries[-1], len(mask)):
        if not mask[column]:
            logits[column + len(mask) - boundaries[-1]] = _ILLEGAL_LOG_WEIGHT


@helper
def sample_action(
    weights: np.ndarray,
    log_weights: np.ndarray,
    boundaries: tuple[int, ...],
    uniform: float,
    action: np.ndarray,
) -> float:
    """Fill the components of one row's `action`, and return its log probability."""
    log_prob, categorical_count = 0.0, len(boundaries) - 1
    for component in range(categorical_count):
        choices = weights[boundaries[component] : boundaries[component + 1]]
        choice, prob = sample_legal_action(choices, None, split_uniform(uniform, component))
        action[component] = choice
        log_prob += math.log(prob)
    for component in range(categorical_count, len(action)):
        mean_column, std_column = _get_normal_columns(boundaries, len(action), component)
        action[component] = 0
        if weights[std_column]:
            # The Box-Muller transform.
            radius = math.sqrt(-2 * math.log(1 - split_uniform(uniform, component)))
            noise = radius * math.cos(math.tau * split_uniform(uniform, len(action) + component))
            action[component] = log_weights[mean_column] + weights[std_column] * noise
            log_prob -= noise * noise / 2 + log_weights[std_column] + _HALF_LOG_TAU
    return log_prob


@helper
def evaluate_action(
    weights: np.ndarray, log_weights: np.ndarray, boundaries: tuple[int, ...], action: np.ndarray
) -> tuple[np.float32, np.float32, tuple[np.float32, np.float32]]:
    """Return the log probability of `action`, the entropy, and a cache for `write_gradients`."""
    log_prob = entropy = inverse_sum = mean_log_weight = np.float32(0)
    for component in range(len(boundaries) - 1):
        inverse_sum, mean_log_weight = _reduce_weights(weights, log_weights, boundaries, component)
        log_sum = -math.log(inverse_sum)
        log_prob += log_weights[np.uint64(boundaries[component] + action[component])] - log_sum
        entropy += log_sum - mean_log_weight
    for component in range(len(boundaries) - 1, len(action)):
        mean_column, std_column = _get_normal_columns(boundaries, len(action), component)
        if weights[std_column]:
            noise = np.float32(action[component] - log_weights[mean_column]) / weights[std_column]
            log_prob -= _HALF * noise * noise + log_weights[std_column] + _HALF_LOG_TAU
            entropy += _HALF + log_weights[std_column] + _HALF_LOG_TAU
    return log_prob, entropy, (inverse_sum, mean_log_weight)


@helper
def write_gradients(
    weights: np.ndarray,
    log_weights: np.ndarray,
    boundaries: tuple[int, ...],
    action: np.ndarray,
    cache: tuple[np.float32, np.float32],
    log_prob_grad: np.float32,
    entropy_grad: np.float32,
    grads: np.ndarray,
) -> None:
    """Backpropagate `evaluate_action` to the row's outputs. `grads` may be `weights` itself."""
    for component in range(len(boundaries) - 1):
        inverse_sum, mean_log_weight = cache
        if component < len(boundaries) - 2:
            inverse_sum, mean_log_weight = _reduce_weights(
                weights, log_weights, boundaries, component
            )
        # d log p / d logit = one_hot - p; d entropy / d logit = -p * (log p + entropy).
        for column in _get_columns(boundaries, component):
            factor = log_prob_grad + entropy_grad * (log_weights[column] - mean_log_weight)
            grads[column] = -weights[column] * inverse_sum * factor
        grads[np.uint64(boundaries[component] + action[component])] += log_prob_grad
    for component in range(len(boundaries) - 1, len(action)):
        mean_column, std_column = _get_normal_columns(boundaries, len(action), component)
        std = weights[std_column]
        grads[mean_column] = grads[std_column] = 0
        if std:
            noise = (action[component] - log_weights[mean_column]) / std
            grads[mean_column] = log_prob_grad * noise / std
            grads[std_column] = log_prob_grad * (noise * noise - 1) + entropy_grad


@helper
def _get_columns(boundaries: tuple[int, ...], component: int) -> range:
    """Unsigned indices save a check for a negative one at each access."""
    return range(np.uint64(boundaries[component]), np.uint64(boundaries[component + 1]))


@helper
def _get_normal_columns(
    boundaries: tuple[int, ...], component_count: int, component: int
) -> tuple[int, int]:
    """Return the columns of a continuous component's mean and standard deviation."""
    categorical_count = len(boundaries) - 1
    mean_column = boundaries[-1] + component - categorical_count
    return mean_column, mean_column + component_count - categorical_count


@helper
def _reduce_weights(
    weights: np.ndarray, log_weights: np.ndarray, boundaries: tuple[int, ...], component: int
) -> tuple[np.float32, np.float32]:
    """Return the inverse of a categorical component's total weight, and its mean log weight."""
    weight_sum = weighted_log_sum = np.float32(0)
    for column in _get_columns(boundaries, component):
        weight_sum += weights[column]
        weighted_log_sum += weights[column] * log_weights[column]
    inverse_sum = np.float32(1) / weight_sum
    return inverse_sum, weighted_log_sum * inverse_sum


@batch_kernel(chunk_size=256)
def _convert_rows(
    row: int, logits: np.ndarray, masks: np.ndarray, boundaries: tuple[int, ...]
) -> None:
    convert_to_log_weights(logits[row], masks[row], boundaries)


@batch_kernel(chunk_size=1 << 12)
def _exponentiate(index: int, exponents: np.ndarray, powers: np.ndarray) -> None:
    powers[index] = exp(exponents[index])


@batch_kernel(chunk_size=256)
def _sample_row(
    row: int,
    weights: np.ndarray,
    log_weights: np.ndarray,
    boundaries: tuple[int, ...],
    uniforms: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    log_probs[row] = sample_action(
        weights[row], log_weights[row], boundaries, uniforms[row], actions[row]
    )


@batch_kernel(chunk_size=2)
def _sample_block(
    block_index: int,
    logits: np.ndarray,
    weights: np.ndarray,
    flat_arrays: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
    boundaries: tuple[int, ...],
    masks: np.ndarray,
    uniforms: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    start, stop = block_index * _BLOCK_SIZE, min((block_index + 1) * _BLOCK_SIZE, len(rows))
    for index in range(start, stop):
        convert_to_log_weights(logits[index], masks[rows[index]], boundaries)
    elements = slice(start * logits.shape[1], stop * logits.shape[1])
    exponents, powers = flat_arrays[0][elements], flat_arrays[1][elements]
    for element in range(len(powers)):
        powers[element] = exp(exponents[element])
    for index in range(start, stop):
        row = rows[index]
        log_probs[row] = sample_action(
            weights[index], logits[index], boundaries, uniforms[row], actions[row]
        )
