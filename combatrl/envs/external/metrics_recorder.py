"""The behaviour metrics of an external env."""

from typing import Any

import numpy as np

from combatrl.games.metrics_recorder import ACTION_RATE_PREFIX, MetricsRecorder, divide_counts

#: A report has a row for each choice, so a larger action space gets none.
_MAX_CHOICES = 64


class ExternalMetricsRecorder(MetricsRecorder):
    """Counts each choice of each categorical component, in the steps in which its agent acts."""

    def __init__(self, game: Any, num_agents: int) -> None:
        self._source, self._num_agents = game, num_agents
        *self._offsets, choice_count = game.action_layout.boundaries
        if choice_count > _MAX_CHOICES:
            self._offsets, choice_count = [], 0
        self._names = game.action_names[:choice_count]
        self._choice_counts = np.zeros((game.num_envs, num_agents, choice_count), np.int64)
        self._step_counts = np.zeros((game.num_envs, num_agents, 1), np.int64)
        self._is_active = self._read_active_flags()

    def add_step(self, was_running: np.ndarray) -> None:
        rows = np.nonzero(self._is_active & was_running[:, None])
        actions = self._source.actions.reshape(*self._source.masks.shape[:2], -1)[rows]
        self._step_counts[rows] += 1
        for component, offset in enumerate(self._offsets):
            self._choice_counts[*rows, offset + actions[:, component].astype(int)] += 1
        self._is_active = self._read_active_flags()

    def compute_metrics(self) -> dict[str, np.ndarray]:
        rates = divide_counts(self._choice_counts, self._step_counts, np.nan)
        names = (ACTION_RATE_PREFIX + name for name in self._names)
        return dict(zip(names, np.moveaxis(rates, 2, 0), strict=True))

    def _read_active_flags(self) -> np.ndarray:
        if status := self._source.agent_status:
            return status.is_active[:, : self._num_agents].copy()
        return np.ones(self._step_counts.shape[:2], bool)
