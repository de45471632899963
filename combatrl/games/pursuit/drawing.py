"""Text and image rendering of Pursuit. The guard is a square, and intruders are circles."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from combatrl.games.game import AgentStyle
from combatrl.games.pursuit.layout import FLOOR, GOAL, WALL, Layout

Positions = Sequence[tuple[int, int]]

_CELL_PIXELS = 36
_TERRAIN_COLORS = {WALL: (24, 27, 33), FLOOR: (72, 78, 90), GOAL: (58, 112, 84)}
_GUARD_COLOR, _INTRUDER_COLORS = (86, 164, 255), ((255, 138, 76), (250, 208, 84))
AGENT_STYLES = (
    AgentStyle("guard", _GUARD_COLOR, "square"),
    *(AgentStyle("intruder", color) for color in _INTRUDER_COLORS),
)


def format_board(layout: Layout, positions: Positions) -> str:
    """Render each agent as its index, and a collision as `*`."""
    grid = layout.grid
    for agent_index, position in enumerate(positions):
        grid[position] = "*" if positions.count(position) > 1 else str(agent_index)
    return "\n".join(map("".join, grid))


def draw_board(layout: Layout, positions: Positions) -> np.ndarray:
    grid = layout.grid
    image = Image.new(
        "RGB", (grid.shape[1] * _CELL_PIXELS, grid.shape[0] * _CELL_PIXELS), _TERRAIN_COLORS[WALL]
    )
    drawer = ImageDraw.Draw(image)

    def get_bounding_box(row: int, column: int, inset: int) -> tuple[int, int, int, int]:
        x, y, end_offset = column * _CELL_PIXELS, row * _CELL_PIXELS, _CELL_PIXELS - 1 - inset
        return x + inset, y + inset, x + end_offset, y + end_offset

    for (row, column), kind in np.ndenumerate(grid):
        drawer.rectangle(get_bounding_box(row, column, 1), _TERRAIN_COLORS[kind])
    # Each marker is smaller than the previous one, so all are visible in a collision.
    drawer.rectangle(get_bounding_box(*positions[0], 4), _GUARD_COLOR)
    for index, position in enumerate(positions[1:]):
        drawer.ellipse(get_bounding_box(*position, 6 + 3 * index), _INTRUDER_COLORS[index])
    return np.array(image)
