"""Tracks a run's curriculum stage."""

from collections.abc import Mapping, Sequence
from typing import Any

from combatrl.algorithms.core.settings import STAGE_STEPS, StageSettings


class Curriculum:
    def __init__(self, stages: Sequence[StageSettings]) -> None:
        self._stages = stages
        self.stage = self.stage_start_step = 0

    def advance_stage(self, metrics: Mapping[str, Any], env_steps: int) -> bool:
        """Start the next stage if an `until` criterion is met by this stage's flat `metrics`."""
        values = {**metrics, STAGE_STEPS: env_steps - self.stage_start_step}
        criteria = self._stages[self.stage].until
        if not any(key in values and values[key] >= limit for key, limit in criteria.items()):
            return False
        self.stage, self.stage_start_step = self.stage + 1, env_steps
        return True
