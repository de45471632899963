"""Behavior metrics for a batch that runs one episode per env."""

from collections.abc import Mapping
from typing import ClassVar, Protocol

import numpy as np

from combatrl.jit.decorators import kernel

ACTION_RATE_PREFIX = "action_rate_"


def divide_counts(
    numerator: np.ndarray, denominator: np.ndarray, default: float = 0.0
) -> np.ndarray:
    return np.where(denominator > 0, numerator / np.maximum(denominator, 1), default)


class ActionSource(Protocol):
    """The attributes of a `Game` that the base recorder reads."""

    actions: np.ndarray

    @property
    def action_names(self) -> tuple[str, ...]: ...


class MetricsRecorder:
    """Counts the actions of the first `num_agents` controlled agents. Create it after the reset."""

    #: The display titles of the metrics in reports. Names ending in `_rate` are fractions.
    titles: ClassVar[Mapping[str, str]] = {}
    #: Visit counts per map cell `[rows, columns]`, if the game has a map.
    visits: np.ndarray | None = None
    #: The names under which actions are counted. The default is those of the game.
    action_names: tuple[str, ...] = ()

    def __init__(self, game: ActionSource, num_agents: int) -> None:
        self._game = game
        self.action_names = self.action_names or game.action_names
        self._action_counts = np.zeros(
            (len(game.actions), num_agents, len(self.action_names)), np.int64
        )

    def add_step(self, was_running: np.ndarray) -> None:
        """Record a step. `was_running` masks the episodes that were running before it."""
        _count_actions(was_running, self._game.actions, self._action_counts)

    def compute_metrics(self) -> dict[str, np.ndarray]:
        """Return arrays of shape `[num_envs, num_agents]` or `[num_envs]`, NaN where undefined."""
        rates = divide_counts(self._action_counts, self._action_counts.sum(2, keepdims=True))
        names = (ACTION_RATE_PREFIX + name.lower() for name in self.action_names)
        return dict(zip(names, np.moveaxis(rates, 2, 0), strict=True))

    @staticmethod
    def list_warnings(means: Mapping[str, float]) -> list[str]:
        """Return warnings about degenerate behavior, given mean outcomes and metrics."""
        return []


@kernel
def _count_actions(was_running: np.ndarray, actions: np.ndarray, counts: np.ndarray) -> None:
    for env_index in range(len(counts)):
        for agent_index in range(counts.shape[1] * was_running[env_index]):
            if 0 <= actions[env_index, agent_index] < counts.shape[2]:
                counts[env_index, agent_index, actions[env_index, agent_index]] += 1
