"""The names of the tables that an evaluation writes, and the type of their writer."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

#: Appends rows, in any form that `pandas.DataFrame` accepts, to the table with the given name.
RowWriter = Callable[[str, Any], None]


class TableName(StrEnum):
    """A report stores each table as `<value>.csv`."""

    EPISODES = "per_match_metrics"
    POSITIONS = "positions"
    LEARNING_CURVES = "learning_curves"
    CROSS_PLAY = "cross_play"
    BEST_RESPONSES = "deviations"
    SWEEP_SCORES = "scores"
    RESULTS_BY_SIDE = "results_by_side"
