"""Converts between an env's actions and masks and the rows of an `ActionLayout`."""

import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from combatrl.games.action_layout import ActionLayout
from combatrl.policies.spaces.leaves import (
    LEAF_SPACES,
    list_leaves,
    list_sizes,
    nest_leaves,
    read_leaf,
    to_indices,
)
from combatrl.validation.errors import InputError

#: The key of an action mask in a Dict observation or an info dict.
ACTION_MASK_KEY = "action_mask"
MAX_ACTION_COLUMNS = 1 << 16


class ActionCodec:
    """Converts between actions of `space` and rows of `layout`, which may be a larger, shared one.

    A row holds the index of each categorical choice, then the continuous components, scaled so that
    finite bounds are -1 and 1. With a discrete layout, a row is a single integer.
    """

    def __init__(self, space: Space[Any], layout: ActionLayout | None = None) -> None:
        self.space, self._leaves = space, list(list_leaves(space))
        boxes = [leaf for _, leaf in self._leaves if isinstance(leaf, Box)]
        #: The number of choices of each categorical component of `space`.
        self.sizes = tuple(size for _, leaf in self._leaves for size in list_sizes(leaf))
        self.low, self.high = (
            np.concatenate([np.empty(0), *(getattr(box, name).ravel() for box in boxes)])
            for name in ("low", "high")
        )
        space_layout = ActionLayout(self.sizes, len(self.low))
        self.layout = layout = layout or space_layout
        if not 1 <= layout.mask_size <= MAX_ACTION_COLUMNS:
            raise InputError(
                f"an action space must have from 1 to {MAX_ACTION_COLUMNS:,} choices and "
                f"continuous components in total; got {layout.mask_size:,}."
            )
        if merge_action_layouts([layout, space_layout]) != layout:
            raise InputError(f"the action space {space} does not fit {layout}.")
        # Some envs write float32's largest value for an infinite bound.
        is_bounded = (self.low > -1e30) & (self.high < 1e30)
        # Otherwise -1 to 1 is the interval of width 2 within the bounds that is nearest to 0.
        center = np.clip(0, self.low + 1, self.high - 1)
        low, high = np.where(is_bounded, (self.low, self.high), (center - 1, center + 1))
        #: A native continuous component is `center + half_range * value`, clipped to the bounds.
        self.center, self.half_range = (low + high) / 2, (high - low) / 2

        #: Divides a native offset from `center`. It is 1 where the two bounds are equal.
        self.divisors = np.where(self.half_range, self.half_range, 1)
        self._is_index = isinstance(space, Discrete) and not space.start and layout.is_discrete
        self._is_vector = (
            isinstance(space, Box) and space.low.dtype.kind == "f" and space.shape == layout.shape
        )

        offsets = np.array(layout.boundaries)
        ranges = [
            offset + np.arange(size) for offset, size in zip(offsets, self.sizes, strict=False)
        ]
        #: The mask columns of the space's own categorical choices.
        self.choice_columns = np.concatenate([np.empty(0, int), *ranges])
        #: The mask of an agent that does not act: the first choice of each categorical component.
        self.inactive_mask = np.zeros(layout.mask_size, np.int8)
        self.inactive_mask[offsets[:-1]] = 1
        #: The mask that allows every action of `space`.
        self.full_mask = self.inactive_mask.copy()
        self.full_mask[self.choice_columns] = 1
        self.full_mask[offsets[-1] : offsets[-1] + len(self.low)] = 1

    def decode(self, rows: np.ndarray) -> list[Any]:
        """Return the action for each of `rows`, as `env.step` takes it."""
        if self._is_index:
            return rows.tolist()
        if self._is_vector:
            return list(self._rescale(rows).astype(self.space.dtype))
        columns = [
            array.tolist() if isinstance(leaf, Discrete) else array
            for (_, leaf), array in zip(self._leaves, self._decode_leaves(rows), strict=True)
        ]
        if isinstance(self.space, LEAF_SPACES):
            return list(columns[0])
        return [nest_leaves(self.space, iter(values)) for values in zip(*columns, strict=True)]

    def decode_stacked(self, rows: np.ndarray) -> Any:
        """As `decode`, in a vector env's format: each leaf is an array with a row per action."""
        return nest_leaves(self.space, self._decode_leaves(rows))

    def encode_stacked(self, batch: Any, count: int) -> np.ndarray:
        """Invert `decode_stacked` for `count` actions. An invalid action is an InputError."""
        categorical, continuous = [np.empty((count, 0))], [np.empty((count, 0))]
        for path, leaf in self._leaves:
            values = read_leaf("action", batch, count, path, leaf, is_stacked=True)
            if isinstance(leaf, Box):
                continuous.append(values.reshape(count, -1))
            else:
                categorical.append(to_indices("action", values, path, leaf))
        scaled = (np.hstack(continuous) - self.center) / self.divisors
        if not np.isfinite(scaled).all():
            raise InputError("the action has a NaN or infinite component.")
        first = len(self.layout.sizes)
        rows = np.zeros((count, first + self.layout.continuous_count), self.layout.dtype)
        rows[:, : len(self.sizes)] = np.hstack(categorical)
        rows[:, first : first + len(self.low)] = scaled
        return rows.reshape(count, *self.layout.shape)

    def encode_masks(self, masks: Sequence[Any]) -> np.ndarray:
        """Return a mask row for each of an env's `masks`, which have a flag for each choice.

        None allows every action. So does a component without a legal choice, as in a final state.
        """
        rows, size = np.tile(self.full_mask, (len(masks), 1)), len(self.choice_columns)
        # Gymnasium gives a MultiDiscrete space a tuple of masks.
        flat_masks = [
            np.ones(size) if mask is None else np.hstack(mask) if isinstance(mask, tuple) else mask
            for mask in masks
        ]
        try:
            flags = np.array(flat_masks, np.float32).reshape(len(masks), size)
        except (TypeError, ValueError):
            flags = np.array(np.nan)
        if (flags != (is_legal := flags == 1)).any():
            raise InputError(
                f"the action mask must have {size} values for {self.space}, each 0 or 1; "
                f"got {reprlib.repr(masks[0])}."
            )
        if size:
            has_choice = np.logical_or.reduceat(is_legal, np.cumsum([0, *self.sizes[:-1]]), 1)
            rows[:, self.choice_columns] = is_legal | ~has_choice.repeat(self.sizes, 1)
        return rows

    def _rescale(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(self.center + self.half_range * values, self.low), self.high)

    def _decode_leaves(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        rows, first = rows.reshape(len(rows), *(self.layout.shape or (1,))), len(self.layout.sizes)
        choices, values = rows[:, :first], rows[:, first : first + len(self.low)]
        if len(self.low):
            values = self._rescale(values)
        for _, leaf in self._leaves:
            width, shape = math.prod(leaf.shape), (len(rows), *leaf.shape)
            if isinstance(leaf, Box):
                array, values = values[:, :width].reshape(shape), values[:, width:]
                array = array if leaf.low.dtype.kind == "f" else np.rint(array)
            else:
                array, choices = choices[:, :width].reshape(shape), choices[:, width:]
                array = array + getattr(leaf, "start", 0)
            yield array.astype(leaf.dtype)


def merge_action_layouts(layouts: Iterable[ActionLayout]) -> ActionLayout:
    """Return the smallest layout that holds an action of any of `layouts`."""
    sizes, continuous_counts = zip(*layouts, strict=True)
    return ActionLayout(tuple(map(max, zip_longest(*sizes, fillvalue=1))), max(continuous_counts))


def name_mask_columns(layout: ActionLayout) -> tuple[str, ...]:
    """Return `action_2` for a choice, `action_1_2` for one of component 1, and `continuous_0`."""
    names = [
        f"action_{choice}" if len(layout.sizes) == 1 else f"action_{component}_{choice}"
        for component, size in enumerate(layout.sizes)
        for choice in range(size)
    ]
    return (*names, *(f"continuous_{index}" for index in range(layout.continuous_count)))


def find_action_mask(observation: Any, info: Any, key: str = ACTION_MASK_KEY) -> Any:
    """Return the mask in a dict `observation`, or else in `info`, or else None."""
    for source in (observation, info):
        if isinstance(source, Mapping) and source.get(key) is not None:
            return source[key]
    return None
