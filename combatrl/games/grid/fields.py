"""Symbolic observations: raw id grids, a normalized vector, or one-hot planes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from combatrl.games.grid.windows import (
    Observers,
    Placement,
    Window,
    get_column_offset,
    get_observer,
    get_row_offset,
    place_window,
)
from combatrl.games.grid.world import CELL
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import fill_zeros, helper, make_record_dtype
from combatrl.jit.local_arrays import make_local_array

_GRID = make_record_dtype(int64="shift start", float32="scale", bool="is_self")
_SCALAR = make_record_dtype(int64="start", float32="scale")
#: A window is read in blocks of this many cells, which fit in a buffer on the stack.
_BLOCK_SIZE = 128
_HALF_COUNT = 2 * _BLOCK_SIZE


class Grid(NamedTuple):
    """An observed field of CELL, with ids from 0 to a maximum."""

    name: str
    field: str
    max_value: int


class Scalars(NamedTuple):
    """Per-avatar observed values, from 0 to a maximum."""

    name: str
    shape: tuple[int, ...] = ()
    max_value: int = 1

    @property
    def names(self) -> list[str]:
        return (
            [f"{self.name}_{index}" for index in range(self.shape[0])]
            if self.shape
            else [self.name]
        )


SELF = Grid("SELF", "avatar", 1)


class FieldTables(NamedTuple):
    grids: np.ndarray
    scalars: np.ndarray


def get_bit_offset(field: str) -> int:
    """Return the bit offset of `field` within a cell's 64-bit word."""
    assert CELL.fields
    return 8 * CELL.fields[field][1]


def list_vector_names(
    grids: Sequence[Grid], scalars: Sequence[Scalars], shape: Sequence[int]
) -> list[str]:
    cells = [f"_at_{row}_{column}" for row, column in np.ndindex(*shape)]
    names = {grid.name: [grid.name + cell for cell in cells] for grid in grids}
    names |= {spec.name: spec.names for spec in scalars}
    return [name for field in sorted(names) for name in names[field]]


def iter_plane_names(grids: Sequence[Grid]) -> Iterator[str]:
    return (f"{grid.name}_{value}" for grid in grids for value in range(1, grid.max_value + 1))


def build_vector_tables(
    grids: Sequence[Grid], scalars: Sequence[Scalars], area: int
) -> FieldTables:
    """Lay out the fields in alphabetical order."""
    sizes = {grid.name: area for grid in grids} | {spec.name: len(spec.names) for spec in scalars}
    starts = {name: sum(size for other, size in sizes.items() if other < name) for name in sizes}
    rows = [
        (starts[spec.name] + index, spec.max_value)
        for spec in scalars
        for index in range(sizes[spec.name])
    ]
    return FieldTables(
        _build_grid_table(grids, [starts[grid.name] for grid in grids]), np.array(rows, _SCALAR)
    )


def build_id_tables(grids: Sequence[Grid], area: int) -> FieldTables:
    table = _build_grid_table(grids, [index * area for index in range(len(grids))])
    table["scale"] = 1
    return FieldTables(table, np.empty(0, _SCALAR))


def build_image_tables(
    grids: Sequence[Grid], scalars: Sequence[Scalars], image_size: int
) -> FieldTables:
    """Lay out each grid from its first channel, and the scalars after the image."""
    max_values = [spec.max_value for spec in scalars for _ in spec.names]
    starts = np.cumsum([0, *(grid.max_value for grid in grids)])[:-1].tolist()
    return FieldTables(
        _build_grid_table(grids, starts), np.array(list(enumerate(max_values, image_size)), _SCALAR)
    )


def _build_grid_table(grids: Sequence[Grid], starts: Sequence[int]) -> np.ndarray:
    pairs = zip(grids, starts, strict=True)
    return np.array(
        [
            (get_bit_offset(grid.field), start, grid.max_value, grid == SELF)
            for grid, start in pairs
        ],
        _GRID,
    )


@batch_kernel(chunk_size=64)
def write_vectors(index: int, observers: Observers, window: Window, tables: FieldTables) -> None:
    is_selected, agent_index, avatars, scalars, board, observation = get_observer(observers, index)
    if not is_selected:
        return
    placement = place_window(window, avatars[agent_index])
    area = window.geometries[0].rows * window.geometries[0].columns
    words = make_local_array(_BLOCK_SIZE, np.int64)
    # A SIMD register holds twice as many 32-bit halves as 64-bit words.
    halves = make_local_array(_HALF_COUNT, np.int32)
    for block_start in range(0, area, _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, area - block_start)
        _read_block(window, placement, board, block_start, count, words)
        for cell in range(_BLOCK_SIZE):
            halves[cell] = np.int32(words[cell])
            halves[_BLOCK_SIZE + cell] = np.int32(words[cell] >> 32)
        for grid in tables.grids:
            half = halves[(grid.shift >> 5 & 1) * _BLOCK_SIZE :]
            segment = observation[grid.start + block_start :]
            shift, scale = np.int32(grid.shift & 31), grid.scale
            if grid.is_self:
                for cell in range(count):
                    segment[cell] = _extract_byte(half[cell], shift) == agent_index + 1
            else:
                for cell in range(count):
                    segment[cell] = np.float32(_extract_byte(half[cell], shift)) / scale
    for scalar_index, scalar in enumerate(tables.scalars):
        observation[scalar.start] = scalars[scalar_index] / scalar.scale


@helper
def _read_block(
    window: Window,
    placement: Placement,
    board: np.ndarray,
    block_start: int,
    count: int,
    words: np.ndarray,
) -> None:
    """Fill `words` with `count` cells of the window, in row-major order from `block_start`."""
    columns = window.geometries[0].columns
    row, first_column = divmod(block_start, columns)
    position = 0
    while position < count:
        row_offset = get_row_offset(window, placement, row)
        length = min(columns - first_column, count - position)
        for column in range(length):
            column_offset = get_column_offset(window, placement, first_column + column)
            words[np.uint64(position + column)] = board[row_offset + column_offset]
        position += length
        row, first_column = row + 1, 0


@helper
def _extract_byte(half: np.int32, shift: np.int32) -> np.int32:
    return np.int32(half >> shift & 255)


@batch_kernel(chunk_size=32)
def write_planes(index: int, observers: Observers, window: Window, tables: FieldTables) -> None:
    is_selected, agent_index, avatars, scalars, board, observation = get_observer(observers, index)
    if not is_selected:
        return
    placement = place_window(window, avatars[agent_index])
    area = window.geometries[0].rows * window.geometries[0].columns
    channel_count = tables.grids[-1].start + np.int64(tables.grids[-1].scale)
    fill_zeros(observation[: area * channel_count])
    terrain_start = 0
    for grid in tables.grids:
        terrain_start = terrain_start if grid.shift else grid.start
    words, offsets = (
        make_local_array(_BLOCK_SIZE, np.int64),
        make_local_array(_BLOCK_SIZE, np.int64),
    )
    for block_start in range(0, area, _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, area - block_start)
        _read_block(window, placement, board, block_start, count, words)
        # Most cells have only a terrain, the lowest byte. Move the others to the front of `words`.
        occupied_count = 0
        for cell in range(count):
            word, offset = words[cell], (block_start + cell) * channel_count - 1
            _set_one_hot(observation, offset + terrain_start, word & 255)
            words[np.uint64(occupied_count)], offsets[np.uint64(occupied_count)] = word, offset
            occupied_count += word >> 8 != 0
        for grid in tables.grids:
            shift, start, is_self = grid.shift, grid.start, grid.is_self
            for cell in range(occupied_count if shift else 0):
                value = words[cell] >> shift & 255
                value = int(value == agent_index + 1) if is_self else value
                _set_one_hot(observation, offsets[cell] + start, value)
    write_scalar_bytes(tables, scalars, observation)


@helper
def _set_one_hot(observation: np.ndarray, offset: int, value: int) -> None:
    """Set `observation[offset + value]`. A `value` of 0 rewrites a zero, which avoids a branch."""
    observation[np.uint64(offset + max(value, 1))] = 255 if value else 0


@helper
def write_scalar_bytes(tables: FieldTables, scalars: np.ndarray, observation: np.ndarray) -> None:
    for index, scalar in enumerate(tables.scalars):
        observation[scalar.start] = np.uint8(255 * np.float64(scalars[index]) / scalar.scale + 0.5)
