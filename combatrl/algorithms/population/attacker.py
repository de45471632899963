"""PPO for an attacker, whose reward is the episode's outcome in any env with two teams."""

from dataclasses import replace

import numpy as np

from combatrl.algorithms.core.rollout import Rollout
from combatrl.algorithms.core.step_recorder import StepRecorder
from combatrl.algorithms.ppo.algorithm import BatchedPPOConfig
from combatrl.arena.arena import Arena

#: The fraction of the training budget after which only the outcome is rewarded.
_SHAPING_FRACTION = 0.75


class AttackerConfig(BatchedPPOConfig):
    """The training budget is the last step count of the `lr` schedule."""

    def create_step_recorder(self, arena: Arena) -> StepRecorder:
        settings = self.get_settings()
        return OutcomeRecorder(
            arena, settings.steps_per_env, _SHAPING_FRACTION * settings.lr[-1][0]
        )


class OutcomeRecorder(StepRecorder):
    """Pays 1 for a win and -1 for a loss, after a shaping phase of `shaping_steps` env steps.

    An attacker that never wins would learn nothing from the outcome alone, and would settle for a
    draw before it learns to attack. So at first the env's own rewards are added, and a loss is
    free. Both changes fade linearly. The attacker's agents share their rewards, or else a tank
    would hide instead of shielding its team.
    """

    def __init__(self, arena: Arena, num_steps: int, shaping_steps: float) -> None:
        super().__init__(arena, num_steps)
        self._wins, self._losses = np.zeros((2, num_steps, *arena.rewards.shape), np.float32)
        self._shaping_steps, self._env_steps = shaping_steps, 0

    def advance_arena(self, step: int) -> None:
        arena = self._arena
        arena.advance()
        for name, buffer in (("win", self._wins), ("loss", self._losses)):
            buffer[step] = 0
            if episodes := arena.finished:
                outcomes = episodes.outcomes[..., arena.outcome_names.index(name)]
                buffer[step, episodes.env_indices] = outcomes

    def complete_rollout(self, rollout: Rollout) -> Rollout:
        self._env_steps += rollout.env_steps()
        shaping_weight = np.float32(max(0, 1 - self._env_steps / self._shaping_steps))
        shaping = shaping_weight * (rollout.rewards + self._losses).mean(-1, keepdims=True)
        return replace(rollout, rewards=self._wins - self._losses + shaping)
