"""Multi-step targets for a value function. An advantage plus its value is a TD(lambda) return."""

import numpy as np

from combatrl.algorithms.core.arrays import get_namespace
from combatrl.jit.batch import batch_kernel


def estimate_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    final_indices: np.ndarray,
    final_values: np.ndarray,
    gamma: float,
    lambda_: float,
) -> np.ndarray:
    """Generalised advantage estimation (Schulman et al. 2016, arXiv:1506.02438).

    Returns `[steps, envs, agents]`, given `values [steps + 1, envs, agents]`. After an episode's
    last step, `values` belongs to the next episode. A terminated episode bootstraps from 0, and a
    truncated one from the row of `final_values` whose step and env are in `final_indices`.
    """
    dones = terminated | truncated
    next_values = get_namespace(values).where(dones[..., None], 0, values[1:])
    next_values[tuple(final_indices.T)] = final_values
    advantages = rewards + gamma * next_values - values[:-1]
    _accumulate_td_errors(dones.shape[1], advantages, dones, gamma * lambda_)
    return advantages


@batch_kernel(chunk_size=256)
def _accumulate_td_errors(
    env_index: int, errors: np.ndarray, dones: np.ndarray, decay: float
) -> None:
    for agent in range(errors.shape[2]):
        advantage = errors[-1, env_index, agent]
        for step in range(len(errors) - 2, -1, -1):
            tail = 0.0 if dones[step, env_index] else decay * advantage
            advantage = np.float32(errors[step, env_index, agent] + tail)
            errors[step, env_index, agent] = advantage
