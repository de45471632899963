"""Encodes images as a sprite sheet of distinct tiles, and the tiles that change per frame."""

import base64
import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

_TILE_SIZE = 8


def encode_tiles(images: Iterable[np.ndarray]) -> dict[str, Any]:
    """Each item of `changes` is `[cell_index, tile_index, ...]`. Both indices are row-major."""
    tile_indices: dict[bytes, int] = {}
    changes, previous_tiles, size = [], None, _TILE_SIZE
    for image in images:
        height, width, _ = image.shape
        padded = np.pad(image, ((0, -height % size), (0, -width % size), (0, 0)))
        blocks = padded.reshape(len(padded) // size, size, -1, 3 * size).swapaxes(1, 2)
        tiles = blocks.reshape(-1, 3 * size**2)
        is_changed = np.ones(len(tiles), bool)
        if previous_tiles is not None:
            is_changed = (tiles != previous_tiles).any(1)
        change = []
        for index in np.flatnonzero(is_changed).tolist():
            change += [index, tile_indices.setdefault(tiles[index].tobytes(), len(tile_indices))]
        changes.append(change)
        previous_tiles = tiles
    sheet = _encode_sprite_sheet(list(tile_indices))
    return {"width": width, "height": height, "tileSize": size, "sheet": sheet, "changes": changes}


def _encode_sprite_sheet(tiles: list[bytes]) -> str:
    column_count = math.isqrt(len(tiles) - 1) + 1
    content = b"".join(tiles).ljust(column_count**2 * len(tiles[0]), b"\0")
    grid = np.frombuffer(content, np.uint8).reshape(column_count, column_count, _TILE_SIZE, -1)
    pixels = grid.swapaxes(1, 2).reshape(column_count * _TILE_SIZE, -1, 3)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
