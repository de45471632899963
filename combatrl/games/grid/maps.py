"""Parsing of map files, and their conversion to arrays for the kernels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from combatrl.games.grid.world import CELL, FIRST_SPAWN, FLOOR, PLAIN, SITE, SPAWN, WALL, Terrain
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.paths import read_bytes

MIN_SIDE, MAX_SIDE = 3, 256


class Symbol(NamedTuple):
    description: str
    kind: int = PLAIN
    item: int = 0
    terrain: int = FLOOR
    #: The probability, sampled at each reset, that the cell is not replaced by plain floor.
    probability: float = 1.0


Legend = Mapping[str, Symbol]
BASE_LEGEND: Legend = {
    "#": Symbol("wall", terrain=WALL),
    ".": Symbol("floor"),
    "P": Symbol("spawn", SPAWN),
}


class CellTemplate(NamedTuple):
    """An episode's initial cells, before random cells are sampled."""

    cells: np.ndarray
    kinds: np.ndarray
    random_cells: np.ndarray  # the cells that are sampled at each reset
    probabilities: np.ndarray  # [random_cells]


def read_map(path: Path, legend: Legend) -> list[str]:
    with prefix_errors(path):
        # An undecodable byte is then reported as an unknown cell, with its line number.
        return parse_map(read_bytes(path).decode("utf-8-sig", "replace").splitlines(), legend)


def parse_map(lines: Sequence[str], legend: Legend) -> list[str]:
    """Return the rows in upper case, ignoring blank lines and surrounding whitespace."""
    rows: list[str] = []
    for line_number, line in enumerate(lines, 1):
        if not (row := line.strip()):
            continue
        with prefix_errors(f"line {line_number}"):
            if max(len(row), len(rows) + 1) > MAX_SIDE:
                raise InputError(f"a map has at most {MAX_SIDE} rows and columns.")
            if unknown_cell := next((cell for cell in row if cell.upper() not in legend), None):
                choices = ", ".join(
                    f"{character} {symbol.description}" for character, symbol in legend.items()
                )
                column = line.index(unknown_cell) + 1
                cause = " The file is not UTF-8 text." if unknown_cell == "\ufffd" else ""
                raise InputError(
                    f"unknown cell {unknown_cell!r} in column {column}.{cause} Choices: {choices}."
                )
            if rows and len(row) != len(rows[0]):
                raise InputError(f"has {len(row)} cells, but the first row has {len(rows[0])}.")
        rows.append(row.upper())
    if len(rows) < MIN_SIDE or len(rows[0]) < MIN_SIDE:
        raise InputError(f"a map has at least {MIN_SIDE} rows and columns.")
    return rows


def count_spawns(rows: Sequence[str], legend: Legend) -> int:
    """Count the spawn cells that exist in every episode and that any agent may use."""
    text = "".join(rows)
    return sum(
        text.count(character)
        for character, symbol in legend.items()
        if symbol.kind == SPAWN and symbol.probability == 1
    )


def build_map_arrays(
    rows: Sequence[str], legend: Legend, wraps: bool
) -> tuple[CellTemplate, Terrain]:
    characters = np.pad(np.array([list(row) for row in rows]), (0, 1), constant_values=" ").ravel()
    cells, kinds = np.zeros(len(characters), CELL), np.zeros(len(characters), np.uint8)
    probabilities = np.ones(len(characters))
    for character, symbol in legend.items():
        mask = characters == character
        cells["terrain"][mask], cells["item"][mask] = symbol.terrain, symbol.item
        kinds[mask], probabilities[mask] = symbol.kind, symbol.probability
    random_cells = np.flatnonzero(probabilities < 1)
    spawns = np.concatenate([np.flatnonzero(kinds == kind) for kind in (FIRST_SPAWN, SPAWN)])
    adjacent = _build_adjacency(len(rows), len(rows[0]), wraps)
    terrain = Terrain(adjacent, spawns, np.flatnonzero(kinds == SITE))
    return CellTemplate(cells, kinds, random_cells, probabilities[random_cells]), terrain


def wrap_coordinates(coordinates: np.ndarray, size: int, wraps: bool) -> np.ndarray:
    """Wrap out-of-range `coordinates`, or map them to the padding index `size`."""
    if wraps:
        return coordinates % size
    return np.where((coordinates >= 0) & (coordinates < size), coordinates, size)


def _build_adjacency(height: int, width: int, wraps: bool) -> np.ndarray:
    y, x = np.indices((height, width))
    # Padding cells are adjacent only to each other, so a ray cannot re-enter the map.
    adjacent = np.full((height + 1, width + 1, 4), width, np.int32)
    for facing, (dy, dx) in enumerate(((-1, 0), (0, 1), (1, 0), (0, -1))):
        row = wrap_coordinates(y + dy, height, wraps)
        column = wrap_coordinates(x + dx, width, wraps)
        adjacent[:height, :width, facing] = row * (width + 1) + column
    return adjacent.reshape(-1, 4)
