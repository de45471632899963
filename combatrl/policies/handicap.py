"""Weakens a trained policy with random actions, for difficulty tiers."""

from itertools import pairwise
from typing import Any

import numpy as np

from combatrl.arena.sampling import sample_uniform_actions
from combatrl.validation.settings import Fraction, Settings

_MAX_UNIFORM = np.nextafter(1.0, 0.0)


class Handicap(Settings):
    """The action selection of a difficulty tier, which its caller cannot override."""

    #: The probability that a decision is a uniformly random legal action.
    random_action_rate: Fraction
    #: Whether the other decisions are sampled from the network, or are its most probable actions.
    samples: bool


class HandicappedActor:
    """Implements `Actor`. The network runs on every row, so its hidden state stays current."""

    def __init__(self, network: Any, handicap: Handicap) -> None:
        self._network, self._handicap = network, handicap
        self.memory_size: int = network.memory_size
        self.mirrors_sides: bool = getattr(network, "mirrors_sides", False)

    def select_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        uniforms: np.ndarray | None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        """Without `uniforms`, this draws them from an unseeded generator."""
        uniforms = np.random.default_rng().random(len(masks)) if uniforms is None else uniforms
        rate = self._handicap.random_action_rate
        is_random = uniforms < rate
        # Rescaling each side of `rate` to [0, 1) gives a uniform independent of `is_random`.
        uniforms = np.where(is_random, uniforms, uniforms - rate)
        uniforms = np.minimum(uniforms / np.where(is_random, rate, 1 - rate), _MAX_UNIFORM)
        actions = self._network.select_actions(
            observations, masks, uniforms if self._handicap.samples else None, memory
        )
        layout = self._network.action_layout
        actions[is_random] = sample_uniform_actions(layout, masks[is_random], uniforms[is_random])
        return actions

    def probabilities(
        self, observations: np.ndarray, masks: np.ndarray, memory: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the marginal probabilities of each categorical component's choices."""
        probs = self._network.probabilities(observations, masks, memory)
        rate = self._handicap.random_action_rate
        for start, stop in pairwise(self._network.action_layout.boundaries):
            component, is_legal = probs[:, start:stop], masks[:, start:stop] > 0
            if not self._handicap.samples:
                component[:] = np.arange(stop - start) == component.argmax(1, keepdims=True)
            component[:] = (1 - rate) * component + rate * is_legal / is_legal.sum(1, keepdims=True)
        return probs
