"""Gridworld observation encoders: each defines a feature layout and the kernel that fills it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from combatrl.games.grid import fields
from combatrl.games.grid.images import TileCache, write_images
from combatrl.games.grid.rules import GridRules
from combatrl.games.grid.sprites import SPRITE_SIZE, build_layer_tables
from combatrl.games.grid.windows import Observers, View, get_window_shape, make_window
from combatrl.games.grid.world import AVATAR, CELL
from combatrl.jit.batch import BatchKernel, BoundKernel


class ObservationEncoder(ABC):
    dtype: type = np.uint8
    #: See `Game`. The scalars follow the image.
    image_shape: tuple[int, int, int] | None = None
    _kernel: ClassVar[BatchKernel]

    def __init__(self, rules: GridRules, view: View | None = None) -> None:
        self.rules, self.view = rules, view or rules.view
        self.shape = get_window_shape(self.view, *rules.map_shape)
        self.area = math.prod(self.shape)
        self.grids = sorted([*rules.grids, *[fields.SELF] * (self.view == "global")])
        self._scalar_names = rules.scalar_names
        self._blank_when_absent = rules.blank_when_absent

    @cached_property
    def size(self) -> int:
        return math.prod(self.image_shape or (len(self.grids), self.area)) + len(self._scalar_names)

    def bind(self, observers: Observers) -> list[BoundKernel]:
        """Return the passes that fill the leading features of `observers.observations`."""
        rules, count = self.rules, math.prod(observers.observations.shape[:2])
        window = make_window(self.view, *rules.map_shape, rules.wraps, self._blank_when_absent)
        return self._bind_passes(count, observers, window, self._build_tables())

    def view_as_images(self, rows: np.ndarray) -> np.ndarray:
        """Return a view of observations `[rows, features]` as `[rows, *image_shape]`."""
        assert self.image_shape
        return rows[:, : math.prod(self.image_shape)].reshape(-1, *self.image_shape)

    @abstractmethod
    def list_feature_names(self) -> list[str]: ...

    @abstractmethod
    def _build_tables(self) -> fields.FieldTables: ...

    def _bind_passes(self, count: int, *arguments: Any) -> list[BoundKernel]:
        return [self._kernel.bind(count, *arguments)]

    def _list_image_names(self, channels: Sequence[str]) -> list[str]:
        assert self.image_shape
        pixels = [f"_at_{row}_{column}" for row, column in np.ndindex(self.image_shape[:2])]
        return [channel + pixel for pixel in pixels for channel in channels] + self._scalar_names


class VectorEncoder(ObservationEncoder):
    dtype, _kernel = np.float32, fields.write_vectors

    def list_feature_names(self) -> list[str]:
        return fields.list_vector_names(self.grids, self.rules.scalars, self.shape)

    def _build_tables(self) -> fields.FieldTables:
        return fields.build_vector_tables(self.grids, self.rules.scalars, self.area)


class IdEncoder(ObservationEncoder):
    """The concatenated grids, unscaled."""

    _kernel = fields.write_vectors

    def list_feature_names(self) -> list[str]:
        return fields.list_vector_names(self.grids, (), self.shape)

    def _build_tables(self) -> fields.FieldTables:
        return fields.build_id_tables(self.grids, self.area)


class PlanesEncoder(ObservationEncoder):
    image_shape: tuple[int, int, int]
    _kernel = fields.write_planes

    def __init__(self, rules: GridRules) -> None:
        super().__init__(rules)
        self.channel_names = list(fields.iter_plane_names(self.grids))
        self.image_shape = (*self.shape, len(self.channel_names))

    def list_feature_names(self) -> list[str]:
        return self._list_image_names(self.channel_names)

    def _build_tables(self) -> fields.FieldTables:
        image_size = self.area * len(self.channel_names)
        return fields.build_image_tables(self.grids, self.rules.scalars, image_size)


class ImageEncoder(ObservationEncoder):
    """RGB observations with `pixels_per_cell` of 1, 2, 4 or 8."""

    image_shape: tuple[int, int, int]

    def __init__(
        self,
        rules: GridRules,
        pixels_per_cell: int = SPRITE_SIZE,
        view: View | None = None,
        highlight_self: bool = False,
    ) -> None:
        """`highlight_self` lightens the agent's cell in the global view, which agents share."""
        super().__init__(rules, view)
        self._highlight_self = highlight_self and self.view == "global"
        self.pixels_per_cell = pixels_per_cell
        self.image_shape = (self.shape[0] * pixels_per_cell, self.shape[1] * pixels_per_cell, 3)
        self._blank_when_absent &= self.view != "global"

    def list_feature_names(self) -> list[str]:
        return self._list_image_names(("red", "green", "blue"))

    def _build_tables(self) -> fields.FieldTables:
        return fields.build_image_tables((), self.rules.scalars, math.prod(self.image_shape))

    def _bind_passes(self, count: int, *arguments: Any) -> list[BoundKernel]:
        """Threads only read the tile cache. A serial pass redoes the images with a cache miss."""
        tiles = TileCache.create(self.pixels_per_cell)
        arguments += build_layer_tables(self.rules.layers), tiles, self._highlight_self
        arguments += (np.zeros(count, bool),)
        return [write_images.bind(count, *arguments, False), write_images.bind(1, *arguments, True)]


class MapRenderer:
    """Renders a whole map at full resolution, on the CPU."""

    def __init__(self, rules: GridRules) -> None:
        self._encoder = ImageEncoder(rules, view="global")
        self._cells = np.zeros((1, math.prod(side + 1 for side in rules.map_shape)), CELL)
        self._frame = np.zeros((1, 1, self._encoder.size), np.uint8)
        agent = np.zeros(1, np.int64), np.zeros((1, 1), AVATAR)
        scalars = np.zeros((1, 1, len(rules.scalar_names)), np.float32)
        self._passes = self._encoder.bind(
            Observers(np.ones(1, bool), *agent, scalars, self._cells, self._frame)
        )

    def render(self, cells: np.ndarray) -> np.ndarray:
        self._cells.view(np.int64)[0] = cells.view(np.int64)
        for run_pass in self._passes:
            run_pass()
        return self._encoder.view_as_images(self._frame[0])[0].copy()
