"""The structure of an agent's action: categorical components, then continuous ones."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from combatrl.validation.errors import InputError


class ActionLayout(NamedTuple):
    """A mask has one column for each choice of each categorical component, then one for each
    continuous component, which is 0 where the agent does not use that component.

    A continuous component is in units in which the env's bounds are -1 and 1. The game clips it.
    """

    #: The number of choices of each categorical component.
    sizes: tuple[int, ...]
    continuous_count: int = 0

    @property
    def is_discrete(self) -> bool:
        """Whether an action is one integer. Any other is a float64 vector of its components."""
        return len(self.sizes) == 1 and not self.continuous_count

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.is_discrete else (len(self.sizes) + self.continuous_count,)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int64 if self.is_discrete else np.float64)

    @property
    def boundaries(self) -> tuple[int, ...]:
        """The first mask column of each categorical component, and then of the continuous ones."""
        return 0, *accumulate(self.sizes)

    @property
    def mask_size(self) -> int:
        return sum(self.sizes) + self.continuous_count

    def check_vectors(self, actions: np.ndarray, shape: tuple[int, ...]) -> None:
        """Raise InputError unless `actions` has `shape`, and holds a valid action in each row."""
        if actions.shape != shape or actions.dtype.kind not in "iuf":
            raise InputError(
                f"actions must be a numeric array of shape {shape}; "
                f"got dtype={actions.dtype}, shape={actions.shape}."
            )
        choices = actions[..., : len(self.sizes)]
        is_choice = (choices >= 0) & (choices < self.sizes) & (choices == np.floor(choices))
        if not (is_choice.all() and np.isfinite(actions).all()):
            raise InputError(
                f"actions must be finite, and start with integers from 0 to below {self.sizes}."
            )
