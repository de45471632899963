"""The parallelised Q-network (Gallici et al. 2025, arXiv:2407.04811): its targets and loss.

It is Q(lambda) on fresh rollouts, with LayerNorm instead of a replay buffer and a target network.
Its settings are in `settings.py`. Sampling, minibatches and gradient steps are in `core/`.
"""

from typing import Any, NamedTuple

import numpy as np

from combatrl.algorithms.core.algorithm import BatchedAlgorithm
from combatrl.algorithms.core.arrays import get_namespace
from combatrl.algorithms.core.config import BatchedConfig
from combatrl.algorithms.core.group_loss import GroupLoss
from combatrl.algorithms.core.learner import BatchedLearner
from combatrl.algorithms.core.returns import estimate_advantages
from combatrl.algorithms.core.rollout_buffer import NO_ROW, RolloutBuffer
from combatrl.algorithms.core.row_loss import Metrics
from combatrl.algorithms.core.step_recorder import StepRecorder
from combatrl.algorithms.q_learning.counterfactual import CounterfactualRecorder
from combatrl.algorithms.q_learning.mixers import backpropagate_mixer, mix_values
from combatrl.algorithms.q_learning.settings import PQNSettings
from combatrl.arena.arena import Arena
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import helper
from combatrl.policies.distribution import find_greedy_action


class BatchedPQN(BatchedAlgorithm):
    """Deep Q-learning for one agent, for independent agents, or for teams with VDN or QMIX."""

    @classmethod
    def get_default_config(cls) -> "BatchedPQNConfig":
        return BatchedPQNConfig()


class BatchedPQNConfig(BatchedConfig):
    """The `AlgorithmConfig` of BatchedPQN. A setting that it would ignore is an error.

    >>> config = BatchedPQNConfig().environment("combatrl/CombatTeams-v0").training(mixer="vdn")
    """

    default_algorithm_class = BatchedPQN
    settings_class = PQNSettings

    def get_default_learner_class(self) -> type:
        return BatchedPQNLearner

    def create_step_recorder(self, arena: Arena) -> StepRecorder:
        settings: Any = self.get_settings()
        recorder_class = CounterfactualRecorder if settings.counterfactual else StepRecorder
        return recorder_class(arena, settings.steps_per_env)


class Targets(NamedTuple):
    """The arrays have one entry per row. The agents of a team have the team's return."""

    actions: np.ndarray
    returns: np.ndarray


@helper
def compute_td_loss(
    targets: Targets,
    rows: np.ndarray,
    q_values: np.ndarray,
    mixer_weights: np.ndarray,
    scale: np.float32,
    q_grads: np.ndarray,
    weight_grads: np.ndarray,
) -> tuple[Any, ...]:
    """Half the squared error of one team's value. Without a mixer, an agent is its own team.

    The first column of `q_values` and of `q_grads` is scratch space. See `GroupLoss`.
    """
    chosen, chosen_grads, target = q_values[:, 0], q_grads[:, 0], np.float32(0)
    for agent in range(len(rows)):
        if rows[agent] != NO_ROW:
            chosen[agent] = q_values[agent, targets.actions[rows[agent]]]
            target = targets.returns[rows[agent]]
    value = mix_values(chosen, mixer_weights)
    error = value - target
    backpropagate_mixer(chosen, mixer_weights, error * scale, chosen_grads, weight_grads)
    for agent in range(len(rows)):
        grad, chosen_grads[agent] = chosen_grads[agent], 0
        q_grads[agent, targets.actions[max(0, rows[agent])]] = grad
    return np.float32(0.5) * error * error, abs(error), value


class BatchedPQNLearner(BatchedLearner):
    row_loss = GroupLoss(compute_td_loss, ("td_error_mean", "qf_mean"))

    def compute_targets(self, buffer: RolloutBuffer, env_steps: int) -> tuple[Targets, Metrics]:
        settings, rollout = self.settings, buffer.rollout
        values = _compute_greedy_values(buffer, buffer.outputs, buffer.masks)
        final_values = _compute_greedy_values(buffer, buffer.final_outputs, buffer.final_masks)
        # A team's reward is the mean over its agents, including the dead ones.
        is_acting = buffer.is_acting[..., None]
        rewards = buffer.split_teams(buffer.rewards[..., None] * is_acting).sum((-2, -1))
        rewards /= buffer.split_teams(is_acting).sum((-2, -1)).clip(1)
        ends = rollout.terminated, rollout.truncated, rollout.final_indices, final_values
        returns = estimate_advantages(rewards, values, *ends, settings.gamma, settings.lambda_)
        returns += values[:-1]
        targets = Targets(buffer.actions, returns[..., buffer.team_indices].ravel())
        return targets, {"epsilon": settings.get_epsilon(env_steps)}


def _compute_greedy_values(buffer: RolloutBuffer, outputs: Any, masks: Any) -> np.ndarray:
    """Return `[..., teams]` for `outputs [..., agents, outputs]` of the actor and the critic."""
    xp, masks = get_namespace(outputs), masks.reshape(*outputs.shape[:-1], masks.shape[-1])
    outputs, masks = buffer.split_teams(outputs), buffer.split_teams(masks)
    shape = outputs.shape[:-2]
    outputs, masks = (array.reshape(-1, *array.shape[-2:]) for array in (outputs, masks))
    max_values, values = xp.empty_like(outputs[..., 0]), xp.empty_like(outputs[:, 0, 0])
    _compute_greedy_value(len(values), outputs, masks, max_values, values)
    return values.reshape(shape)


@batch_kernel(chunk_size=512)
def _compute_greedy_value(
    index: int, outputs: np.ndarray, masks: np.ndarray, max_values: np.ndarray, values: np.ndarray
) -> None:
    """A mixer is monotonic, so each agent's greedy action maximises the team's value."""
    for agent in range(outputs.shape[1]):
        q_values = outputs[index, agent]
        max_values[index, agent] = q_values[find_greedy_action(q_values, masks[index, agent])]
    values[index] = mix_values(max_values[index], outputs[index, :, masks.shape[2] :])
