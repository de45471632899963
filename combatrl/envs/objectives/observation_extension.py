"""Appends the monitors' features to an observation of any space."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space, flatten, flatten_space

from combatrl.validation.errors import InputError

# PettingZoo's keys for an observation that comes with a mask.
_OBSERVATION_KEY, _MASK_KEY = "observation", "action_mask"


class ObservationExtender:
    """Produces a flat float32 vector. An action mask is kept under its own key."""

    def __init__(self, space: Space[Any], num_features: int) -> None:
        self.space = self._base_space = space
        self._num_features = num_features
        subspaces = space.spaces if isinstance(space, Dict) else {}
        self._has_mask = subspaces.keys() == {_OBSERVATION_KEY, _MASK_KEY}
        if not num_features:
            return
        if self._has_mask:
            self._base_space = subspaces[_OBSERVATION_KEY]
        if not self._base_space.is_np_flattenable:
            raise InputError(f"{space} has no fixed size. Pass temporally_extended=False.")
        flat = flatten_space(self._base_space)
        assert isinstance(flat, Box)
        low, high = (
            np.append(bound, [monitor_bound] * num_features).astype(np.float32)
            for bound, monitor_bound in ((flat.low, 0), (flat.high, 1))
        )
        self._size, self._base_slice = len(low), slice(-num_features)
        self._monitor_slice = slice(-num_features, None)
        self._is_vector = isinstance(self._base_space, Box) and len(self._base_space.shape) == 1
        self.space = Box(low, high, dtype=np.float32)
        if self._has_mask:
            self.space = Dict({_OBSERVATION_KEY: self.space, _MASK_KEY: subspaces[_MASK_KEY]})

    def append_features(self, observation: Any, features: np.ndarray) -> Any:
        if not self._num_features:
            return observation
        base_observation = observation[_OBSERVATION_KEY] if self._has_mask else observation
        flat: Any = (
            base_observation if self._is_vector else flatten(self._base_space, base_observation)
        )
        # Faster than np.concatenate, which resolves the cast on every call.
        extended = np.empty(self._size, np.float32)
        extended[self._base_slice], extended[self._monitor_slice] = flat, features
        return {**observation, _OBSERVATION_KEY: extended} if self._has_mask else extended
