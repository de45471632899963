"""The transitions that an env runner passes to the learner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from combatrl.algorithms.core.arrays import get_namespace

NO_POLICY = -1
_FIELDS_WITHOUT_STEP_AXIS = ("hidden_states", "final_observations", "final_states", "final_masks")


@dataclass
class Rollout:
    """Consecutive steps of all envs, as arrays. When an episode ends, its env starts the next."""

    observations: np.ndarray  # [steps + 1, envs, agents, features]
    masks: np.ndarray  # [steps + 1, envs, agents, actions]
    policy_indices: np.ndarray  # [steps, envs, agents], the trained policy that acted or NO_POLICY
    is_decision: np.ndarray  # [steps, envs, agents], whether several actions were legal
    actions: np.ndarray  # [steps, envs, agents, *ActionLayout.shape], not clipped
    action_log_probs: np.ndarray  # [steps, envs, agents], when the actions were sampled
    rewards: np.ndarray  # [steps, envs, agents]
    terminated: np.ndarray  # [steps, envs]
    truncated: np.ndarray  # [steps, envs]
    hidden_states: np.ndarray  # [envs, agents, memory_size], before the first step
    final_observations: np.ndarray  # [truncations, agents, features], of the truncated episodes
    final_indices: np.ndarray  # [truncations, 2], the step and env index of each
    #: `Game.global_states`, if the learner reads them.
    states: np.ndarray | None = None  # [steps + 1, envs, state features]
    final_states: np.ndarray | None = None  # [truncations, state features]
    #: With a `StepRecorder`.
    final_masks: np.ndarray | None = None  # [truncations, agents, actions]
    #: How many entries of the env axis belong to one env. See `split_trajectories`.
    columns_per_env: int = 1

    @classmethod
    def concatenate(cls, rollouts: Sequence["Rollout"]) -> "Rollout":
        """Join `rollouts` along the env axis."""
        if len(rollouts) == 1:
            return rollouts[0]
        xp = get_namespace(rollouts[0].rewards)
        columns: dict[str, Any] = {
            name: xp.concatenate(
                [getattr(rollout, name) for rollout in rollouts],
                axis=0 if name in _FIELDS_WITHOUT_STEP_AXIS else 1,
            )
            for name, value in vars(rollouts[0]).items()
            if hasattr(value, "shape") and name != "final_indices"
        }
        env_offsets = np.cumsum([0] + [rollout.terminated.shape[1] for rollout in rollouts[:-1]])
        final_indices = [
            rollout.final_indices + xp.asarray([0, offset], device=rollout.rewards.device)
            for rollout, offset in zip(rollouts, env_offsets.tolist(), strict=True)
        ]
        return replace(rollouts[0], **columns, final_indices=xp.concatenate(final_indices))

    # RLlib calls these two methods on what an env runner samples.
    def env_steps(self) -> int:
        return math.prod(self.terminated.shape) // self.columns_per_env

    def agent_steps(self) -> int:
        return int(get_namespace(self.actions).count_nonzero(self.policy_indices != NO_POLICY))
