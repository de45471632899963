"""Running rescaling of rewards, so that a critic's targets have a similar size in every env."""

import numpy as np
import torch
from torch import Tensor

from combatrl.algorithms.core.arrays import get_namespace
from combatrl.jit.batch import batch_kernel
from combatrl.jit.devices import Array
from combatrl.policies.networks.normalizer import CLIP_LIMIT, ObservationNormalizer


class RewardNormalizer(ObservationNormalizer):
    """`gain` is the inverse of the standard deviation of all discounted returns so far.

    It is lower where a reward would exceed `CLIP_LIMIT`. Clipping would change the best policy.
    """

    max_reward: Tensor

    def __init__(self) -> None:
        super().__init__(1)
        self.register_buffer("max_reward", torch.zeros(1))
        self.discard_episodes()

    def discard_episodes(self) -> None:
        #: `[envs, agents]`, of the running episodes.
        self._returns: Array = np.zeros(0)

    @torch.no_grad()
    def scale_rewards(self, rewards: Array, dones: Array, rows: Array, gamma: float) -> Array:
        """Update the statistics with `rows` of `rewards [steps, envs, agents]`, then apply them."""
        xp = get_namespace(rewards)
        if self._returns.shape != rewards.shape[1:]:
            self._returns = xp.zeros_like(rewards[0])
        returns = xp.empty_like(rewards)
        _accumulate_returns(dones.shape[1], rewards, dones, gamma, self._returns, returns)
        self.update(torch.as_tensor(returns.ravel()[rows][:, None], device=self.gain.device))
        self.max_reward.clamp_(min=float(abs(rewards.ravel()[rows]).max()))
        scale = torch.maximum(self.variance.sqrt(), self.max_reward / CLIP_LIMIT)
        self.gain.copy_(1 / scale.where(scale > 0, 1))
        return rewards * self.gain.item()

    def get_statistics(self) -> dict[str, float]:
        return {name: value.item() for name, value in self.named_buffers() if name != "offset"}

    def set_statistics(self, statistics: dict[str, float]) -> None:
        for name, value in self.named_buffers():
            value.fill_(statistics.get(name, value.item()))


@batch_kernel(chunk_size=256)
def _accumulate_returns(
    env_index: int,
    rewards: np.ndarray,
    dones: np.ndarray,
    gamma: float,
    running_returns: np.ndarray,
    returns: np.ndarray,
) -> None:
    for agent in range(rewards.shape[2]):
        total = float(running_returns[env_index, agent])
        for step in range(len(rewards)):
            total = gamma * total + rewards[step, env_index, agent]
            returns[step, env_index, agent] = total
            total = 0.0 if dones[step, env_index] else total
        running_returns[env_index, agent] = total
