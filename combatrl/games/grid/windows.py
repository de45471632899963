"""The window of cells that an avatar observes."""

from typing import Literal, NamedTuple

import numpy as np

from combatrl.games.grid.maps import wrap_coordinates
from combatrl.jit.decorators import Record, helper, make_record_dtype

View = Literal["global", "local", "focal"]

_FORWARD_RANGE, _BACKWARD_RANGE, _LATERAL_RANGE = 9, 1, 5
#: `y_origin` and `x_origin` are the indices of coordinate 0 of each axis in `offsets`.
_GEOMETRY = make_record_dtype(
    int64="rows columns anchor_row anchor_column stride y_origin x_origin",
    bool="is_egocentric blank_when_absent",
)


class Window(NamedTuple):
    geometries: np.ndarray  # one _GEOMETRY record
    offsets: np.ndarray  # each coordinate's term of the cell index, including out-of-range ones


class Observers(NamedTuple):
    """The arrays of an observation kernel, whose index runs over `[envs, agent_indices]`."""

    mask: np.ndarray  # [envs], true for the envs to observe
    agent_indices: np.ndarray
    avatars: np.ndarray
    scalars: np.ndarray
    cells: np.ndarray
    observations: np.ndarray  # [envs, agent_indices, features], the output


class Observer(NamedTuple):
    is_selected: bool
    agent_index: int
    avatars: np.ndarray
    scalars: np.ndarray
    board: np.ndarray  # the episode's cells, as 64-bit words
    observation: np.ndarray


class Placement(NamedTuple):
    """The indices in `Window.offsets` of a window's first row and column, and their increments."""

    row_start: int
    row_step: int
    column_start: int
    column_step: int
    up_direction: int


def get_window_shape(view: View, height: int, width: int) -> tuple[int, int]:
    focal_size = 2 * max(height, width) - 1
    local = (_FORWARD_RANGE + 1 + _BACKWARD_RANGE, 2 * _LATERAL_RANGE + 1)
    return {"global": (height, width), "local": local, "focal": (focal_size, focal_size)}[view]


def make_window(
    view: View, height: int, width: int, wraps: bool, blank_when_absent: bool
) -> Window:
    """If `blank_when_absent` is true, a removed avatar observes only zeros."""
    rows, columns = get_window_shape(view, height, width)
    anchor = {
        "global": (0, 0),
        "local": (_FORWARD_RANGE, _LATERAL_RANGE),
        "focal": (rows // 2, columns // 2),
    }[view]
    margin = max(rows, columns)
    ys, xs = (
        wrap_coordinates(np.arange(-margin, size + margin), size, wraps) for size in (height, width)
    )
    geometry = (
        rows,
        columns,
        *anchor,
        width + 1,
        margin,
        len(ys) + margin,
        view != "global",
        blank_when_absent,
    )
    # The last offset is that of a padding cell, whose word is 0.
    offsets = np.concatenate([ys * (width + 1), xs, [width]]).astype(np.uint32)
    return Window(np.array([geometry], _GEOMETRY), offsets)


@helper
def get_observer(observers: Observers, index: int) -> Observer:
    env_index, column = divmod(index, len(observers.agent_indices))
    agent_index = observers.agent_indices[column]
    return Observer(
        observers.mask[env_index],
        agent_index,
        observers.avatars[env_index],
        observers.scalars[env_index, agent_index],
        observers.cells[env_index].view(np.int64),
        observers.observations[env_index, column],
    )


@helper
def place_window(window: Window, avatar: Record) -> Placement:
    geometry = window.geometries[0]
    if geometry.blank_when_absent and not avatar.is_present:
        return Placement(len(window.offsets) - 1, 0, geometry.x_origin, 0, 0)
    up_direction = np.int64(avatar.facing) * geometry.is_egocentric
    center = np.int64(avatar.cell) * geometry.is_egocentric
    y = center // geometry.stride + geometry.y_origin
    x = center % geometry.stride + geometry.x_origin
    row_start, column_start = (x, y) if up_direction & 1 else (y, x)
    row_step, column_step = -1 if 1 <= up_direction <= 2 else 1, -1 if up_direction >= 2 else 1
    row_start -= row_step * geometry.anchor_row
    column_start -= column_step * geometry.anchor_column
    return Placement(row_start, row_step, column_start, column_step, up_direction)


@helper
def get_row_offset(window: Window, placement: Placement, row: int) -> np.uint32:
    # Unsigned indices avoid Numba's negative-index check.
    return window.offsets[np.uint64(placement.row_start + placement.row_step * row)]


@helper
def get_column_offset(window: Window, placement: Placement, column: int) -> np.uint32:
    """The sum of a row's and a column's offsets is the index of their cell."""
    return window.offsets[np.uint64(placement.column_start + placement.column_step * column)]
