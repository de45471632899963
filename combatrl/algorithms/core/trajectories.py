"""Gives each agent of an env whose agents take turns, leave or join a trajectory of its own."""

import numpy as np

from combatrl.algorithms.core.rollout import NO_POLICY, Rollout
from combatrl.jit.decorators import kernel

_NO_INDEX = -1


def split_trajectories(
    rollout: Rollout,
    agent_terminated: np.ndarray,
    agent_truncated: np.ndarray,
    is_active: np.ndarray,
) -> Rollout:
    """Return a rollout with one single-agent env for each agent of each env in `rollout`.

    Its steps are that agent's actions, followed by padding. A step's reward is all that the agent
    received until its next action. The flags are those of `AgentStatus`: `[steps, envs, agents]`,
    and `is_active [envs, agents]` after the last step.
    """
    step_count, env_count, agent_count = rollout.rewards.shape
    shape = step_count, env_count * agent_count
    # Rows index `rollout.observations`, and then `rollout.final_observations`.
    next_rows = shape[1] + np.arange(rollout.rewards.size).reshape(rollout.rewards.shape)
    final_rows = np.arange(len(rollout.final_indices) * agent_count).reshape(-1, agent_count)
    next_rows[tuple(rollout.final_indices.T)] = (step_count + 1) * shape[1] + final_rows

    rows, bootstrap_rows = np.full((2, *shape), _NO_INDEX)
    rewards, terminated = np.zeros(shape, np.float32), np.zeros(shape, bool)
    hidden_states = rollout.hidden_states.reshape(shape[1], rollout.hidden_states.shape[2]).copy()
    is_terminated = agent_terminated | (rollout.terminated[..., None] & ~agent_truncated)
    has_ended = is_terminated | agent_truncated | rollout.truncated[..., None]
    is_observed = agent_truncated.copy()
    is_observed[-1] |= is_active & ~has_ended[-1]
    has_ended[-1] = True
    next_rows[~is_observed] = _NO_INDEX
    is_acting = rollout.policy_indices != NO_POLICY
    inputs = is_acting, rollout.rewards, has_ended, is_terminated, next_rows
    outputs = rows, rewards, terminated, bootstrap_rows, hidden_states
    _compact_columns(tuple(array.reshape(shape) for array in inputs), outputs)

    def flatten(array: np.ndarray) -> np.ndarray:
        return array.reshape(-1, *array.shape[3:])

    def gather(array: np.ndarray, indices: np.ndarray = rows) -> np.ndarray:
        return flatten(array)[indices][:, :, None]

    truncated = bootstrap_rows != _NO_INDEX
    padded_rows = np.concatenate([rows, rows[-1:]])

    def gather_final(array: np.ndarray, final_array: np.ndarray) -> np.ndarray:
        joined = np.concatenate([flatten(array), flatten(final_array[None])])
        return joined[bootstrap_rows[truncated], None]

    final_masks = rollout.final_masks
    return Rollout(
        observations=gather(rollout.observations, padded_rows),
        masks=gather(rollout.masks, padded_rows),
        policy_indices=np.where(rows[..., None] < 0, NO_POLICY, gather(rollout.policy_indices)),
        is_decision=gather(rollout.is_decision),
        actions=gather(rollout.actions),
        action_log_probs=gather(rollout.action_log_probs),
        rewards=rewards[..., None],
        terminated=terminated,
        truncated=truncated,
        hidden_states=hidden_states[:, None],
        final_observations=gather_final(rollout.observations, rollout.final_observations),
        final_indices=np.argwhere(truncated),
        final_masks=None if final_masks is None else gather_final(rollout.masks, final_masks),
        columns_per_env=agent_count,
    )


@kernel
def _compact_columns(inputs: tuple[np.ndarray, ...], outputs: tuple[np.ndarray, ...]) -> None:
    """`has_ended` includes interruptions, such as the rollout's end."""
    is_acting, step_rewards, has_ended, is_terminated, next_rows = inputs
    rows, rewards, terminated, bootstrap_rows, hidden_states = outputs
    step_count, column_count = is_acting.shape
    for column in range(column_count):
        start = count = 0  # The current trajectory is `start:count` of the outputs.
        for step in range(step_count):
            if is_acting[step, column]:
                rows[count, column], rewards[count, column] = step * column_count + column, 0
                count += 1
            if count > start:
                rewards[count - 1, column] += step_rewards[step, column]
            if not has_ended[step, column]:
                continue
            if count > start and is_terminated[step, column]:
                terminated[count - 1, column] = True
            elif count > start:
                next_row = next_rows[step, column]
                if next_row == _NO_INDEX:
                    # The last action's outcome is unknown, so its observation is the final one.
                    count -= 1
                    next_row, rows[count, column] = rows[count, column], _NO_INDEX
                if count > start:
                    bootstrap_rows[count - 1, column] = next_row
            if not count:
                hidden_states[column] = 0
            start = count
