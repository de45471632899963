"""Float views of a game's observations, for code outside the training fast path."""

from collections.abc import Mapping

import numpy as np

from combatrl.validation.errors import make_unknown_name_error


def to_float_observations(observations: np.ndarray) -> np.ndarray:
    """Return a copy of `observations`, with uint8 values scaled to float32 in [0, 1]."""
    if observations.dtype == np.uint8:
        return np.divide(observations, 255, dtype=np.float32)
    return observations.copy()


class NamedObservations:
    """One row per agent and env. `observations["ally_alive"]` is one feature of every row."""

    def __init__(self, array: np.ndarray, columns: Mapping[str, int]) -> None:
        self.array, self._columns = array.view(), columns
        self.array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._columns:
            raise make_unknown_name_error("feature", name, self._columns)
        return to_float_observations(self.array[:, self._columns[name]])
