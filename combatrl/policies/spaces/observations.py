"""Converts an env's observations to the flat rows that games and networks use."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space

from combatrl.policies.spaces.leaves import (
    MAX_FEATURES,
    SpacePath,
    list_leaves,
    list_sizes,
    read_leaf,
    to_indices,
)
from combatrl.validation.errors import InputError

#: The minimum height and width of an image with uint8 values from 0 to 255, and of any other.
_MIN_UINT8_IMAGE_SIDE, _MIN_IMAGE_SIDE = 8, 16
_MAX_IMAGE_CHANNELS = 32


class Segment(NamedTuple):
    """The columns of a row that hold one leaf of an observation space.

    Discrete and MultiDiscrete values are one-hot. An image's values are divided by `scale`.
    """

    path: SpacePath
    space: Any
    columns: slice
    #: For the row's image, the permutation of the leaf's axes that gives the stored order.
    axes: tuple[int, ...] | None = None
    scale: float = 1.0


class ObservationCodec:
    """Encodes observations of `space` as rows of `size` features.

    The first image leads the row, in (row, column, channel) order. If the space is one uint8 image,
    `dtype` is uint8, where 255 represents 1. Otherwise it is float32.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space, self.size = space, 0
        self.image_shape: tuple[int, int, int] | None = None
        self.segments: list[Segment] = []
        leaves = [(path, leaf, _find_image_axes(leaf)) for path, leaf in list_leaves(space)]
        if image := next((entry for entry in leaves if entry[2]), None):
            path, leaf, axes = image
            assert axes
            height, width, *channels = (leaf.shape[axis] for axis in axes)
            self.image_shape = (height, width, math.prod(channels))
            self._add_segment(path, leaf, axes, 255.0 if leaf.high.max() == 255 else 1.0)
        for path, leaf, _ in (entry for entry in leaves if entry is not image):
            self._add_segment(path, leaf)
        if not 1 <= self.size <= MAX_FEATURES:
            raise InputError(
                f"an observation must have from 1 to {MAX_FEATURES:,} features; got {self.size:,}."
            )
        is_uint8 = len(leaves) == 1 and image and _is_uint8_image(image[1])
        self.dtype = np.dtype(np.uint8 if is_uint8 else np.float32)
        self._is_vector = isinstance(space, Box) and len(space.shape) == 1

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """`observation_3` for a Box. In a Dict or Tuple, the leaf's path is the prefix."""
        names: list[str] = []
        for path, leaf, columns, *_ in self.segments:
            names += _name_columns("observation", path, leaf, columns.stop - columns.start)
        return tuple(names)

    def compute_bounds(self) -> np.ndarray:
        """Return `[2, size]`: the lower and upper bound of each feature of an encoded row."""
        bounds = np.repeat([[0.0], [1.0]], self.size, 1)
        for _, leaf, columns, axes, scale in self.segments:
            if isinstance(leaf, Box):
                values = [
                    bound.transpose(axes or range(bound.ndim)) for bound in (leaf.low, leaf.high)
                ]
                divisor = 1 if self.dtype == np.uint8 else scale
                bounds[:, columns] = np.reshape(values, (2, -1)) / divisor
        return bounds

    def encode(self, observations: Sequence[Any]) -> np.ndarray:
        """Return a row for each of `observations`.

        A wrong structure, shape or categorical value is an InputError. Box bounds are not checked.
        """
        if self._is_vector:
            # The most common case, in a third of the time. The general one describes any error.
            try:
                if (rows := np.array(observations, np.float32)).shape[1:] == (self.size,):
                    return rows
            except (TypeError, ValueError):
                pass
        return self._encode(observations, len(observations), is_stacked=False)

    def encode_stacked(self, batch: Any, count: int) -> np.ndarray:
        """As `encode`, for a vector env's format: each leaf is an array with `count` rows."""
        return self._encode(batch, count, is_stacked=True)

    def _add_segment(
        self, path: SpacePath, leaf: Any, axes: tuple[int, ...] | None = None, scale: float = 1.0
    ) -> None:
        is_one_hot = isinstance(leaf, Discrete | MultiDiscrete)
        width = sum(list_sizes(leaf)) if is_one_hot else math.prod(leaf.shape)
        self.segments.append(Segment(path, leaf, slice(self.size, self.size + width), axes, scale))
        self.size += width

    def _encode(self, batch: Any, count: int, is_stacked: bool) -> np.ndarray:
        rows = np.empty((count, self.size), self.dtype)
        for path, leaf, columns, axes, scale in self.segments if count else ():
            values = read_leaf("observation", batch, count, path, leaf, is_stacked)
            if axes:
                values = values.transpose(0, *(axis + 1 for axis in axes))
                if rows.dtype != np.uint8:
                    values = np.divide(values, scale, dtype=np.float32)
                elif values.dtype != np.uint8 and not np.isin(values, range(256)).all():
                    raise InputError(f"the observation has values outside its space {leaf}.")
            if isinstance(leaf, Box):
                rows[:, columns] = values.reshape(count, -1)
                continue
            indices = to_indices("observation", values, path, leaf)
            if isinstance(leaf, MultiBinary):
                rows[:, columns] = indices
            else:
                offsets = np.cumsum([columns.start, *list_sizes(leaf)[:-1]])
                rows[:, columns] = 0
                rows[np.arange(count)[:, None], indices + offsets] = 1
        return rows


def _is_uint8_image(leaf: Box) -> bool:
    return bool(leaf.dtype == np.uint8 and leaf.high.max() == 255)


def _find_image_axes(leaf: Any) -> tuple[int, ...] | None:
    """Return the row, column and channel axes of HW, HWC, CHW or a stack of HWC frames."""
    if not isinstance(leaf, Box) or not 2 <= len(shape := leaf.shape) <= 4 or 0 in shape:
        return None
    axes: tuple[int, ...] = (1, 2, 0, 3) if len(shape) == 4 else tuple(range(len(shape)))
    if len(shape) == 3 and shape[0] < shape[2]:
        axes = (1, 2, 0)
    height, width, *channels = (shape[axis] for axis in axes)
    if _is_uint8_image(leaf):
        is_image = min(height, width) >= _MIN_UINT8_IMAGE_SIDE
    else:
        is_image = bool(channels) and min(height, width) >= _MIN_IMAGE_SIDE
    return axes if is_image and math.prod(channels) <= _MAX_IMAGE_CHANNELS else None


def _name_columns(root: str, path: SpacePath, leaf: Any, width: int) -> list[str]:
    prefix = "_".join(map(str, path if path and isinstance(path[0], str) else (root, *path)))
    if isinstance(leaf, MultiDiscrete):
        starts, sizes = leaf.start.ravel().tolist(), list_sizes(leaf)
        return [
            f"{prefix}_{component}_is_{start + choice}"
            for component, (start, size) in enumerate(zip(starts, sizes, strict=True))
            for choice in range(size)
        ]
    if isinstance(leaf, Discrete):
        return [f"{prefix}_is_{int(leaf.start) + choice}" for choice in range(width)]
    return [f"{prefix}_{index}" for index in range(width)]
