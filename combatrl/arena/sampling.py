"""Samples actions that a mask allows."""

from typing import Any

import numpy as np

from combatrl.games.action_layout import ActionLayout
from combatrl.games.streams import derive_uniform
from combatrl.jit.decorators import helper, kernel


@helper
def sample_legal_action(
    weights: np.ndarray, mask: np.ndarray | None, uniform: float
) -> tuple[int, float]:
    """Return the action that `uniform` in [0, 1) selects, and its probability.

    `weights [actions]` need not be normalised. If every legal action has weight 0, the legal
    actions are equally likely. Pass `mask=None` if illegal actions already have weight 0: Numba
    then compiles the masking away.
    """
    action, total = _invert_cdf(weights, mask, uniform)
    if mask is not None and total == 0:
        action, total = _invert_cdf(mask, None, uniform)
        return action, 1 / total
    return action, weights[action] / total


@helper
def sample_uniform_action(
    mask: np.ndarray, boundaries: tuple[int, ...], uniform: float, action: np.ndarray
) -> None:
    """Fill the components of `action`, given `ActionLayout.boundaries`. An unused one is 0."""
    for component in range(len(action)):
        draw = split_uniform(uniform, component)
        if component < len(boundaries) - 1:
            choices = mask[boundaries[component] : boundaries[component + 1]]
            action[component] = sample_legal_action(choices, None, draw)[0]
        else:
            action[component] = (2 * draw - 1) * mask[len(mask) - len(action) + component]


@helper
def split_uniform(uniform: float, index: int) -> float:
    """Return the `index`-th of a sequence of independent uniforms that starts with `uniform`."""
    return derive_uniform(int(uniform * 2.0**53), index) if index else uniform


def sample_legal_actions(
    weights: np.ndarray, masks: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Sample an action per row of `masks`. `weights` has as many rows, or one row for all."""
    actions = np.empty(len(uniforms), np.int64)
    _sample_rows(weights, masks, uniforms, actions)
    return actions


def sample_uniform_actions(
    layout: ActionLayout, masks: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Apply `sample_uniform_action` to each row of `masks`."""
    actions = np.empty((len(masks), *(layout.shape or (1,))))
    _sample_uniform_rows(masks, np.array(layout.boundaries), uniforms, actions)
    return actions.reshape(len(masks), *layout.shape).astype(layout.dtype)


@kernel
def _sample_uniform_rows(
    masks: np.ndarray, boundaries: Any, uniforms: np.ndarray, actions: np.ndarray
) -> None:
    for row in range(len(uniforms)):
        sample_uniform_action(masks[row], boundaries, uniforms[row], actions[row])


@helper
def _invert_cdf(weights: np.ndarray, mask: np.ndarray | None, uniform: float) -> tuple[int, float]:
    """Return the selected action and the total weight of the legal actions."""
    total = 0.0
    for action in range(len(weights)):
        total += weights[action] if mask is None else weights[action] * mask[action]
    cumulative, selected, threshold = 0.0, 0, uniform * total
    for action in range(len(weights) - 1):
        cumulative += weights[action] if mask is None else weights[action] * mask[action]
        selected += cumulative <= threshold
    return selected, total


@kernel
def _sample_rows(
    weights: np.ndarray, masks: np.ndarray, uniforms: np.ndarray, actions: np.ndarray
) -> None:
    for row in range(len(uniforms)):
        row_weights = weights[min(row, len(weights) - 1)]
        actions[row], _ = sample_legal_action(row_weights, masks[row], uniforms[row])
