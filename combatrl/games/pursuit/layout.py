"""The schema of a Pursuit layout, and its conversion to arrays for the kernels."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.paths import find_file
from combatrl.validation.settings import Integer, Settings, declare_input
from combatrl.validation.yaml_files import read_yaml

WALL, GOAL, FLOOR = "#g."
MAX_SIDE = 100
DEFAULT_LAYOUT = "envs/pursuit/two_gaps.yaml"
ACTION_NAMES = ("left", "right", "up", "down", "stay")
STAY = 4
_SHIFTS = ((0, -1), (0, 1), (-1, 0), (1, 0), (0, 0))

#: `next_cells` is indexed by action. A slip samples one of the first `num_slips` of `slips`.
CELL = np.dtype(
    [
        ("next_cells", np.uint16, len(_SHIFTS)),
        ("slips", np.uint8, STAY),
        ("num_slips", np.uint8),
        ("is_goal", bool),
        ("is_gap", bool),
    ],
    align=True,
)

_Rows = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=MAX_SIDE)]],
    Field(min_length=1, max_length=MAX_SIDE),
]


class Layout(Settings):
    """Cell indices are row-major."""

    #: The rows of the grid, each in quotes. `#` is a wall, `g` is a goal and `.` is floor.
    rows: Annotated[_Rows, declare_input(str | _Rows)]
    #: The cell `[row, column]` at which each agent starts, in agent order. By default, agents start
    #: on distinct random floor cells.
    starts: list[tuple[Integer, Integer]] | None = None

    @property
    def grid(self) -> np.ndarray:
        return np.array([list(row) for row in self.rows])

    def get_cell_index(self, position: Any) -> int:
        """Return the cell index of `position`, which must be in bounds and not a wall."""
        height, width = len(self.rows), len(self.rows[0])
        if np.shape(position) != (2,) or np.asarray(position).dtype.kind not in "iu":
            raise InputError(f"a position must be [row, column]; got {position!r}.")
        row, column = map(int, position)
        if not (0 <= row < height and 0 <= column < width):
            raise InputError(f"[{row}, {column}] is off the grid of {height} by {width}.")
        if self.rows[row][column] == WALL:
            raise InputError(f"[{row}, {column}] is a wall.")
        return row * width + column

    def get_start_cells(self, num_agents: int) -> np.ndarray:
        """Return each agent's start cell, or all candidate cells if `starts` is None."""
        if self.starts is None:
            cells = np.flatnonzero(self.grid == FLOOR)
            if len(cells) < num_agents:
                raise InputError(f"rows: {num_agents} agents need as many floor cells to start on.")
            return cells
        with prefix_errors("starts"):
            cells = np.array([self.get_cell_index(start) for start in self.starts[:num_agents]])
            if len(cells) < num_agents:
                raise InputError(f"has {len(cells)} positions for {num_agents} agents.")
            if len(set(cells)) < num_agents:
                raise InputError("two agents start on the same cell.")
        return cells

    def build_cell_table(self) -> np.ndarray:
        grid = self.grid
        cell_indices = np.arange(grid.size).reshape(grid.shape)
        is_free = np.pad(grid != WALL, 1)
        cells = np.zeros(grid.size, CELL)
        for action, (dy, dx) in enumerate(_SHIFTS):
            can_move = np.roll(is_free, (-dy, -dx), (0, 1))[1:-1, 1:-1]
            cells["next_cells"][:, action] = (
                cell_indices + can_move * (dy * grid.shape[1] + dx)
            ).ravel()
        blocked = cells["next_cells"][:, :STAY] == cell_indices.reshape(-1, 1)
        cells["slips"] = np.argsort(blocked, axis=1, kind="stable")
        # If all four moves are blocked, a slip selects the first, which equals STAY.
        cells["num_slips"] = np.maximum(1, (~blocked).sum(1))
        cells["is_goal"], cells["is_gap"] = (grid == GOAL).ravel(), self._find_gaps().ravel()
        return cells

    def _find_gaps(self) -> np.ndarray:
        """Mask the free cells of the topmost passable interior row that has the most walls."""
        gaps, is_wall = np.zeros(self.grid.shape, bool), self.grid[1:-1, 1:-1] == WALL
        if not is_wall.all():
            row = np.where(is_wall.all(1), -1, is_wall.sum(1)).argmax()
            gaps[1 + row, 1:-1] = ~is_wall[row]
        return gaps

    @model_validator(mode="wrap")
    @classmethod
    def _load_from_path(cls, content: Any, handler: Any, info: ValidationInfo) -> Any:
        if not isinstance(content, str | os.PathLike):
            return handler(content)
        path = find_file(content, (info.context or {}).get("search_paths", ()), "envs/pursuit")
        file_content = read_yaml(path)
        with prefix_errors(path):
            return cls.parse(file_content)

    @model_validator(mode="before")
    @classmethod
    def _split_rows(cls, content: Any) -> Any:
        rows = content.get("rows") if isinstance(content, Mapping) else None
        if isinstance(rows, list) and None in rows:
            raise InputError(
                "rows: put each row in quotes, or YAML reads a leading # as a comment."
            )
        if not isinstance(rows, str):
            return content
        return {**content, "rows": [line for line in rows.splitlines() if line.strip()]}

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        self.rows = [row.lower() for row in self.rows]
        for index, row in enumerate(self.rows):
            with prefix_errors(f"rows[{index}]"):
                if unknown_cells := row.strip(WALL + GOAL + FLOOR):
                    raise InputError(
                        f"unknown cell {unknown_cells[0]!r}. Choices: # wall, g goal, . floor."
                    )
                if len(row) != len(self.rows[0]):
                    raise InputError(
                        f"has {len(row)} cells, but the first row has {len(self.rows[0])}."
                    )
        return self
