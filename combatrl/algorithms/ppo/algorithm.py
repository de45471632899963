"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347): its targets and loss.

Its settings are in `settings.py`. Sampling, minibatches and gradient steps are in `core/`.
"""

from typing import Any, NamedTuple

import numpy as np

from combatrl.algorithms.core.algorithm import BatchedAlgorithm
from combatrl.algorithms.core.arrays import get_namespace
from combatrl.algorithms.core.config import BatchedConfig
from combatrl.algorithms.core.learner import BatchedLearner
from combatrl.algorithms.core.rollout_buffer import RolloutBuffer
from combatrl.algorithms.core.row_loss import Metrics, RowLoss
from combatrl.algorithms.core.settings import interpolate_schedule
from combatrl.algorithms.ppo.settings import PPOSettings
from combatrl.jit.decorators import helper
from combatrl.jit.elementwise import exp
from combatrl.policies.distribution import evaluate_action, write_gradients

#: The least standard deviation that advantages are divided by, relative to the returns' RMS.
#: Once a game is solved its advantages are noise, and amplifying that destroys the policy.
_MIN_RELATIVE_STD = 0.03
#: A narrow normal distribution's density ratio could otherwise overflow the gradient's norm.
_MAX_LOG_RATIO = np.float32(20)


class BatchedPPO(BatchedAlgorithm):
    """PPO on RLlib, with arrays where RLlib's own PPO has an object for every step."""

    @classmethod
    def get_default_config(cls) -> "BatchedPPOConfig":
        return BatchedPPOConfig()


class BatchedPPOConfig(BatchedConfig):
    """The `AlgorithmConfig` of BatchedPPO. A setting that it would ignore is an error.

    >>> config = BatchedPPOConfig().environment("combatrl/Combat-v0").training(lr=2e-3, lambda_=0.9)
    """

    default_algorithm_class = BatchedPPO
    settings_class = PPOSettings

    def get_default_learner_class(self) -> type:
        return BatchedPPOLearner


class Targets(NamedTuple):
    """All that the loss reads beside the networks' outputs. The arrays have one entry per row."""

    actions: np.ndarray  # [rows, components]
    action_log_probs: np.ndarray  # when the actions were sampled
    advantages: np.ndarray  # normalised
    returns: np.ndarray
    clip_param: np.float32
    entropy_coeff: np.float32
    vf_loss_coeff: np.float32


@helper
def compute_policy_loss(
    targets: Targets,
    row: int,
    weights: np.ndarray,
    log_weights: np.ndarray,
    boundaries: tuple[int, ...],
    scale: np.float32,
    logit_grads: np.ndarray,
) -> tuple[Any, ...]:
    """The clipped surrogate loss minus the entropy bonus, for one decision. See `RowLoss`."""
    action, advantage = targets.actions[row], targets.advantages[row]
    log_prob, entropy, cache = evaluate_action(weights, log_weights, boundaries, action)
    # All in float32, so that `surrogate` equals `clipped` exactly when the ratio is in range.
    one, log_ratio = np.float32(1), log_prob - targets.action_log_probs[row]
    ratio = exp(min(log_ratio, _MAX_LOG_RATIO))
    surrogate = ratio * advantage
    clipped = min(max(ratio, one - targets.clip_param), one + targets.clip_param) * advantage

    log_prob_grad = -surrogate * scale * np.float32(surrogate <= clipped)
    entropy_grad = -targets.entropy_coeff * scale
    write_gradients(
        weights, log_weights, boundaries, action, cache, log_prob_grad, entropy_grad, logit_grads
    )
    loss = -min(surrogate, clipped)
    return loss - targets.entropy_coeff * entropy, loss, entropy, ratio - one - log_ratio


@helper
def compute_value_loss(
    targets: Targets, row: int, value: np.float32
) -> tuple[float, tuple[float, ...]]:
    """The weighted squared error of one row's value. See `RowLoss`."""
    error, weight = value - targets.returns[row], targets.vf_loss_coeff
    return 2 * weight * error, (weight * error * error, error * error)


class BatchedPPOLearner(BatchedLearner):
    row_loss = RowLoss(
        compute_policy_loss,
        ("policy_loss", "entropy", "mean_kl_loss"),
        compute_value_loss,
        ("vf_loss",),
    )

    def compute_targets(self, buffer: RolloutBuffer, env_steps: int) -> tuple[Targets, Metrics]:
        settings, xp = self.settings, get_namespace(buffer.rewards)
        advantages = buffer.estimate_advantages(settings.gamma, settings.lambda_).ravel()
        returns = advantages + buffer.values[:-1].ravel()
        return_variance = xp.var(returns[buffer.rows], correction=0).clip(1e-8)
        error_variance = xp.var(advantages[buffer.rows], correction=0)
        # Self-play's exploiter must keep exploring, so it stays at the start of the schedule.
        is_exploiter = settings.has_exploiter and buffer.policy_index > 0
        entropy_coeff = interpolate_schedule(
            settings.entropy_coeff, 0 if is_exploiter else env_steps
        )
        metrics = {
            "vf_explained_var": float(1 - error_variance / return_variance),
            "curr_entropy_coeff": entropy_coeff,
        }
        advantages = _normalize_advantages(advantages, returns, buffer.decision_rows)
        coefficients = map(np.float32, (settings.clip_param, entropy_coeff, settings.vf_loss_coeff))
        actions = buffer.actions.reshape(len(returns), -1)
        columns = actions, buffer.action_log_probs, advantages, returns
        return Targets(*columns, *coefficients), metrics


def _normalize_advantages(
    advantages: np.ndarray, returns: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Standardise all `advantages` by the statistics of `rows`."""
    if not len(rows):
        return advantages
    selected, xp = advantages[rows], get_namespace(advantages)
    return_rms = xp.sqrt(xp.square(returns[rows]).mean())
    std = xp.maximum(xp.std(selected, correction=0), _MIN_RELATIVE_STD * return_rms)
    return (advantages - selected.mean()) / (std + 1e-8)
