"""Converts between an external env's own observations and actions, and a policy's rows."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple

from combatrl.games.action_layout import ActionLayout
from combatrl.policies.spaces.actions import ActionCodec, find_action_mask
from combatrl.policies.spaces.descriptions import build_space
from combatrl.policies.spaces.leaves import list_leaves
from combatrl.policies.spaces.observations import ObservationCodec
from combatrl.validation.errors import InputError


class EnvInterface:
    """The spaces are descriptions, as `describe_space` gives them."""

    def __init__(self, observation_space: Any, action_space: Any, layout: ActionLayout) -> None:
        self.observation_codec = ObservationCodec(build_space(observation_space))
        self.action_codec = ActionCodec(build_space(action_space), layout)

    def encode_observations(self, observations: Any) -> tuple[tuple[int, ...], np.ndarray]:
        """Return the batch shape, which is `()` for one observation, and the rows.

        A batch is a list of observations, or has a leading axis in each leaf as in a vector env.
        """
        codec = self.observation_codec
        if isinstance(observations, list) and isinstance(codec.space, Dict | Tuple):
            return (len(observations),), codec.encode(observations)
        path, leaf = next(list_leaves(codec.space))
        try:
            shape = np.shape(reduce(getitem, path, observations))
        except (LookupError, TypeError, ValueError):
            shape = ()  # The codec names the fault.
        if len(shape) == len(leaf.shape) + 1:
            return shape[:1], codec.encode_stacked(observations, shape[0])
        return (), codec.encode([observations])

    def encode_masks(self, observations: Any, masks: Any, shape: tuple[int, ...]) -> np.ndarray:
        """Return a mask row for each observation. `masks` may be the env's `info`, or None."""
        if masks is None or isinstance(masks, Mapping):
            if isinstance(observations, list) and masks is None:
                masks = [find_action_mask(observation, None) for observation in observations]
            else:
                masks = find_action_mask(observations, masks)
        if not shape or masks is None:
            return self.action_codec.encode_masks([masks] * (shape[0] if shape else 1))
        # A vector env gives a MultiDiscrete space one array of masks for each component.
        masks = np.hstack(masks) if isinstance(masks, tuple) else masks
        if not isinstance(masks, Sequence | np.ndarray) or len(masks) != shape[0]:
            raise InputError(f"masks must have a row for each of the {shape[0]} observations.")
        return self.action_codec.encode_masks(list(masks))

    def decode_actions(self, rows: np.ndarray, shape: tuple[int, ...]) -> Any:
        codec = self.action_codec
        return codec.decode_stacked(rows) if shape else codec.decode(rows)[0]
