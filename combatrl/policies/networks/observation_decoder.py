"""Converts flat observation rows to the structure that a plugin's network receives."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from combatrl.policies.networks.architecture import ImageShape
from combatrl.policies.networks.normalizer import ObservationNormalizer
from combatrl.policies.spaces.descriptions import build_space
from combatrl.policies.spaces.leaves import list_leaves, nest_leaves
from combatrl.policies.spaces.observations import ObservationCodec, Segment


class GameFeatures(NamedTuple):
    """The observations of a game that has no Gymnasium space of its own."""

    names: Sequence[str]
    #: Whether every feature is in [-1, 1]. An image's bytes count as 0 to 1.
    is_bounded: bool

    @classmethod
    def from_bounds(cls, names: Sequence[str], low: float, high: float) -> "GameFeatures":
        return cls(list(names), math.isfinite(low) and math.isfinite(high))


class FeatureBox(Box):
    """A game's flat observation space. If it has `image_shape`, that image comes first."""

    def __init__(self, features: GameFeatures, image_shape: ImageShape | None) -> None:
        bound = 1 if features.is_bounded else np.inf
        super().__init__(-bound, bound, (len(features.names),), np.float32)
        self.feature_names, self.image_shape = list(features.names), image_shape


class ObservationDecoder(nn.Module):
    """Normalises only float features with a bound outside [-1, 1], so that flags stay exact."""

    is_normalized: Tensor

    def __init__(
        self, num_features: int, image_shape: ImageShape | None, description: GameFeatures | Any
    ) -> None:
        """`description` is a `GameFeatures`, or an external env's `describe_space`."""
        super().__init__()
        is_game = isinstance(description, GameFeatures)
        self.space = FeatureBox(description, image_shape) if is_game else build_space(description)
        codec = ObservationCodec(self.space)
        paths = [path for path, _ in list_leaves(self.space)]
        self._segments = sorted(codec.segments, key=lambda segment: paths.index(segment.path))
        self._size = codec.size
        #: The number of columns after those of `space`, such as an external env's monitors.
        self.extra_size = num_features - codec.size
        self.image_size = math.prod(image_shape) if image_shape else 0
        is_normalized = np.zeros(num_features, bool)
        for _, leaf, columns, *_ in codec.segments:
            if isinstance(leaf, Box) and np.dtype(leaf.dtype).kind == "f":
                is_normalized[columns] = ((leaf.low < -1) | (leaf.high > 1)).ravel()
        self.normalizes = bool(is_normalized[self.image_size :].any())
        mask = torch.from_numpy(is_normalized[self.image_size :])
        self.register_buffer("is_normalized", mask, persistent=False)

    def forward(self, rows: Tensor, scaler: ObservationNormalizer) -> tuple[Any, Tensor]:
        """Return the observations in the structure of `space`, and the extra columns."""
        rows = rows / 255 if rows.dtype == torch.uint8 else rows
        if self.normalizes:
            images, vectors = rows[:, : self.image_size], rows[:, self.image_size :]
            vectors = scaler(vectors).where(self.is_normalized & (scaler.count > 0), vectors)
            rows = torch.cat([images, vectors], 1) if self.image_size else vectors
        if isinstance(self.space, FeatureBox):
            return rows.contiguous(), rows[:, :0]
        leaves = (_decode_leaf(rows[:, segment.columns], segment) for segment in self._segments)
        return nest_leaves(self.space, leaves), rows[:, self._size :]


def _decode_leaf(columns: Tensor, segment: Segment) -> Tensor:
    leaf, axes = segment.space, segment.axes
    if isinstance(leaf, Discrete):
        return columns.argmax(1) + int(leaf.start)
    if isinstance(leaf, MultiDiscrete):
        parts = zip(columns.split(leaf.nvec.ravel().tolist(), 1), leaf.start.flat, strict=True)
        columns = torch.stack([part.argmax(1) + int(start) for part, start in parts], 1)
    elif axes:
        images = columns.reshape(-1, *(leaf.shape[axis] for axis in axes))
        return images.permute(0, *(np.argsort(axes) + 1).tolist())
    elif isinstance(leaf, Box) and leaf.dtype == np.uint8 and leaf.high.max() == 255:
        columns = columns / 255
    return columns.reshape(-1, *leaf.shape).contiguous()
