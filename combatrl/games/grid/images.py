"""RGB observations. Each distinct cell is rendered once into a tile cache, then copied."""

from typing import NamedTuple

import numpy as np

from combatrl.games.grid.fields import FieldTables, get_bit_offset, write_scalar_bytes
from combatrl.games.grid.sprites import SPRITE_SIZE, LayerTables
from combatrl.games.grid.windows import (
    Observers,
    Placement,
    Window,
    get_column_offset,
    get_observer,
    get_row_offset,
    place_window,
)
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import copy_bytes, helper, kernel

_SLOT_BITS = 12
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)  # As an int64.
_FACING_SHIFT = get_bit_offset("facing")


class TileCache(NamedTuple):
    """A direct-mapped cache of tiles, keyed by cell word. It starts as the black empty cell."""

    words: np.ndarray  # [slots]
    pixels: np.ndarray  # [slots, tile_size, tile_size, 3]
    canvas: np.ndarray  # [SPRITE_SIZE, SPRITE_SIZE, 3], scratch for rendering one tile

    @classmethod
    def create(cls, tile_size: int) -> "TileCache":
        slots = 1 << _SLOT_BITS
        pixels = np.zeros((slots, tile_size, tile_size, 3), np.uint8)
        return cls(
            np.zeros(slots, np.int64), pixels, np.zeros((SPRITE_SIZE, SPRITE_SIZE, 3), np.uint8)
        )


@batch_kernel(chunk_size=16)
def write_images(
    task_index: int,
    observers: Observers,
    window: Window,
    tables: FieldTables,
    layer_tables: LayerTables,
    tiles: TileCache,
    highlight_self: bool,
    has_miss: np.ndarray,
    renders_misses: bool,
) -> None:
    """Write one image from cached tiles or, with `renders_misses`, all that are in `has_miss`."""
    for index in range(task_index, len(has_miss) if renders_misses else task_index + 1):
        if renders_misses and not has_miss[index]:
            continue
        is_selected, agent_index, avatars, scalars, board, image = get_observer(observers, index)
        if not is_selected:
            continue
        avatar = avatars[agent_index]
        placement = place_window(window, avatar)
        has_miss[index] = not _copy_tiles(
            window, placement, board, layer_tables, tiles, renders_misses, image
        )
        if highlight_self and avatar.is_present:
            _highlight_cell(window, avatar.cell, tiles.pixels.shape[1], image)
        write_scalar_bytes(tables, scalars, image)


@kernel
def resize_images(frames: np.ndarray, height: int, images: np.ndarray, sums: np.ndarray) -> None:
    """Average-pool flat `frames` into `images` in [0, 1]. `sums` is scratch for one pixel row."""
    block_height, block_width = height // images.shape[1], len(sums) // (3 * images.shape[2])
    for index in range(len(frames)):
        for row in range(images.shape[1]):
            sums[:] = 0
            for line in range(row * block_height, (row + 1) * block_height):
                values = frames[index, line * len(sums) :]
                for value in range(len(sums)):
                    sums[value] += values[value]
            for column in range(images.shape[2]):
                for channel in range(3):
                    total = 0
                    for pixel in range(column * block_width, (column + 1) * block_width):
                        total += sums[np.uint64(3 * pixel + channel)]
                    images[index, row, column, channel] = total / (255 * block_height * block_width)


@helper
def _copy_tiles(
    window: Window,
    placement: Placement,
    board: np.ndarray,
    layer_tables: LayerTables,
    tiles: TileCache,
    renders_misses: bool,
    image: np.ndarray,
) -> bool:
    """Return whether `image` is complete, which it always is if `renders_misses` is true."""
    cached_words, pixels, tile_size = tiles.words, tiles.pixels, tiles.pixels.shape[1]
    rows, columns = window.geometries[0].rows, window.geometries[0].columns
    for row in range(rows):
        row_offset = get_row_offset(window, placement, row)
        for column in range(columns):
            word = board[row_offset + get_column_offset(window, placement, column)]
            if word >> _FACING_SHIFT & 255:
                word = _rotate_facing(word, placement.up_direction)
            slot = word * _HASH_MULTIPLIER >> 64 - _SLOT_BITS & (1 << _SLOT_BITS) - 1
            if cached_words[slot] != word:
                if not renders_misses:
                    return False
                cached_words[slot] = word
                _render_tile(word, layer_tables, tiles.canvas, pixels[slot])
            # A copy of compile-time constant size compiles to one or two instructions.
            if tile_size == 2:
                _copy_tile(pixels, slot, 2, image, row, column, columns)
            elif tile_size == 8:
                _copy_tile(pixels, slot, 8, image, row, column, columns)
            elif tile_size == 4:
                _copy_tile(pixels, slot, 4, image, row, column, columns)
            else:
                _copy_tile(pixels, slot, 1, image, row, column, columns)
    return True


@helper
def _copy_tile(
    pixels: np.ndarray,
    slot: int,
    tile_size: int,
    image: np.ndarray,
    row: int,
    column: int,
    columns: int,
) -> None:
    width = 3 * tile_size
    for line in range(tile_size):
        offset = (row * tile_size + line) * columns + column
        copy_bytes(image, offset * width, pixels, (slot * tile_size + line) * width, width)


@helper
def _highlight_cell(window: Window, cell: int, tile_size: int, image: np.ndarray) -> None:
    row, column = divmod(cell, window.geometries[0].stride)
    for line in range(row * tile_size, (row + 1) * tile_size):
        start = (line * window.geometries[0].columns + column) * 3 * tile_size
        for value in range(start, start + 3 * tile_size):
            image[value] = 128 + image[value] // 2


@helper
def _rotate_facing(word: int, up_direction: int) -> int:
    """Return `word` with its avatar's facing made relative to `up_direction`."""
    facing = word >> _FACING_SHIFT & 255
    relative_facing = (facing - 1 - up_direction & 3) + 1
    return word ^ (facing ^ relative_facing) << _FACING_SHIFT


@helper
def _render_tile(
    word: int, layer_tables: LayerTables, canvas: np.ndarray, tile: np.ndarray
) -> None:
    canvas[:] = 0
    for layer in range(len(layer_tables.shifts)):
        mask = layer_tables.masks[layer, word >> layer_tables.shifts[layer, 0] & 255]
        color = layer_tables.colors[layer, word >> layer_tables.shifts[layer, 1] & 255]
        for y, x, channel in np.ndindex(canvas.shape if color[3] else (0, 0, 0)):
            background = canvas[y, x, channel]
            canvas[y, x, channel] = background + mask[y, x] * (color[channel] - background)
    block = SPRITE_SIZE // len(tile)
    for y, x, channel in np.ndindex(tile.shape):
        total = 0
        for dy, dx in np.ndindex(block, block):
            total += canvas[y * block + dy, x * block + dx, channel]
        tile[y, x, channel] = total / block**2 + 0.5
