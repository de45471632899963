"""One policy's part of a rollout, as flat rows that are served in minibatches."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch

from combatrl.algorithms.core.arrays import (
    create_generator,
    flatnonzero,
    get_namespace,
    take,
)
from combatrl.algorithms.core.plan import StageLayout
from combatrl.algorithms.core.returns import estimate_advantages
from combatrl.algorithms.core.rollout import Rollout
from combatrl.jit.decorators import kernel
from combatrl.jit.devices import Array
from combatrl.policies.fused.network import NO_HIDDEN_STATES, OutputFunction

#: Pads a sequence, and replaces the steps of it in which the policy did not act.
NO_ROW = -1
_ALL_ROWS = slice(None)
_NO_RESETS = np.zeros((1, 0), bool)


class MinibatchRows(NamedTuple):
    """Without an RNN there is one step, whose rows with several legal actions come first.

    The sequences of a team are adjacent: see `RolloutBuffer.group_size`.
    """

    rows: np.ndarray  # [steps, sequences], indices into the buffer's flat arrays or NO_ROW
    hidden_states: np.ndarray = NO_HIDDEN_STATES  # [sequences, memory_size], before the first step
    resets: np.ndarray = _NO_RESETS  # [steps, sequences], whether a step starts from a zero state


class RolloutBuffer:
    """A row is one step of one agent in one env: a flat index into `[steps, envs, agents]`.

    The arrays are of the rollout's kind: NumPy's on the CPU, or torch's on a device.
    `critic` returns `output_size` columns. With `trains_forced_rows`, the actor also runs where
    only one action is legal.
    """

    def __init__(
        self,
        rollout: Rollout,
        policy_index: int,
        layout: StageLayout,
        critic: OutputFunction,
        output_size: int = 1,
        trains_forced_rows: bool = False,
    ) -> None:
        self.policy_index, self._output_size = policy_index, output_size
        policy_agents = list(layout.agent_indices.values())[policy_index]
        self.rollout, self._critic, self._xp = rollout, critic, get_namespace(rollout.rewards)
        # A centralised critic also reads the agents that this policy never controls.
        agent_count = rollout.rewards.shape[2]
        self._agent_indices = agent_indices = (
            policy_agents
            if layout.critic_views is None and agent_count > 1
            else list(range(agent_count))
        )
        self._teams = _tabulate_teams(layout.teams, policy_agents, agent_indices)
        #: The index of each agent's team in the result of `split_teams`.
        self.team_indices = [
            int((self._teams == agent).any(1).argmax()) for agent in range(len(agent_indices))
        ]
        #: The number of adjacent entries that a team has in a minibatch, with padding.
        self.group_size: int = self._teams.shape[1]
        observations, final_observations = rollout.observations, rollout.final_observations
        if layout.critic_state_size:
            observations = _append_states(observations, rollout.states)
            final_observations = _append_states(final_observations, rollout.final_states)
        num_features = observations.shape[-1]
        if len(agent_indices) == 1 and self._xp is np and observations.flags.writeable:
            observations = observations[:, :, agent_indices[0]]  # Avoids a copy.
        else:
            observations = self._select_agents(observations)
        self.observations = observations.reshape(-1, num_features)
        self._final_observations = final_observations[:, agent_indices].reshape(-1, num_features)
        self.rewards = self._select_agents(rollout.rewards)
        self.masks = self._select_agents(rollout.masks).reshape(-1, rollout.masks.shape[-1])
        self.actions = self._select_agents(rollout.actions).reshape(-1, *rollout.actions.shape[3:])
        self.action_log_probs = self._select_agents(rollout.action_log_probs).ravel()
        #: Whether a row has several legal actions. The others (dead agents) get no logits.
        self.is_decision = self._select_agents(rollout.is_decision).ravel() | trains_forced_rows
        if rollout.final_masks is not None:
            self.final_masks = take(rollout.final_masks, agent_indices, 1)

        self.is_acting = is_acting = self._select_agents(rollout.policy_indices) == policy_index
        #: The rows in which this policy acted, and those of them with several legal actions.
        self.rows = flatnonzero(is_acting)
        self.decision_rows = flatnonzero(is_acting.ravel() & self.is_decision)
        self._forced_rows = flatnonzero(is_acting.ravel() & ~self.is_decision)

        #: The critic's estimates for `rollout.observations` and `rollout.final_observations`.
        self.outputs, self.final_outputs = self._estimate_values(
            # The policy of the last step also acts after it, unless the episode has ended.
            self._xp.concatenate([is_acting, is_acting[-1:]]),
            self._final_observations,
            is_acting[tuple(rollout.final_indices.T)],
        )
        self.values, self.final_values = self.outputs[..., 0], self.final_outputs[..., 0]

    def split_teams(self, array: np.ndarray) -> np.ndarray:
        """Convert `[..., agents, columns]` to `[..., teams, group_size, columns]`, padded with 0.

        Without `StageLayout.teams`, each agent is a team.
        """
        indices = self._teams.ravel()
        if not np.array_equal(indices, range(array.shape[-2])):
            array = take(array, indices.clip(0), array.ndim - 2)
            array[..., np.flatnonzero(indices == NO_ROW).tolist(), :] = 0
        return array.reshape(*array.shape[:-2], *self._teams.shape, array.shape[-1])

    def estimate_advantages(self, gamma: float, lambda_: float) -> np.ndarray:
        """Return `[steps, envs, agents]`: the TD(lambda) returns minus `values[:-1]`."""
        rollout = self.rollout
        ends = rollout.terminated, rollout.truncated, rollout.final_indices, self.final_values
        return estimate_advantages(self.rewards, self.values, *ends, gamma, lambda_)

    def get_next_observations(self, rows: np.ndarray) -> np.ndarray:
        """A terminated episode's final observation is not stored, so its last row repeats."""
        rollout, xp, (_, env_count, agent_count) = self.rollout, self._xp, self.rewards.shape
        env_steps = rows // agent_count
        is_truncated = rollout.truncated.ravel()[env_steps]
        is_terminated = rollout.terminated.ravel()[env_steps]
        result = self.observations[xp.where(is_terminated, rows, rows + env_count * agent_count)]
        final_rows = xp.zeros_like(rollout.truncated, dtype=xp.int64)
        final_rows[tuple(rollout.final_indices.T)] = xp.arange(
            len(rollout.final_indices), device=rows.device
        )
        indices = final_rows.ravel()[env_steps] * agent_count + rows % agent_count
        result[is_truncated] = self._final_observations[indices[is_truncated]]
        return result

    def iterate_minibatches(
        self, size: int, rng: np.random.Generator, shard: slice = _ALL_ROWS
    ) -> Iterator[MinibatchRows]:
        """Yield one epoch. With several learners, each takes its `shard` of every minibatch."""
        count = math.ceil(len(self.rows) / size)
        if self.group_size > 1:
            for rows in self._shuffle_groups(self.is_acting, count, rng, shard):
                yield MinibatchRows(rows[None])
            return
        decision_parts = _split_randomly(self.decision_rows, count, rng)
        forced_parts = _split_randomly(self._forced_rows, count, rng)
        # The longer parts come first, so pairing them in reverse order stays within `size`.
        for decision_rows, forced_rows in zip(decision_parts, reversed(forced_parts), strict=True):
            rows = self._xp.concatenate([decision_rows[shard], forced_rows[shard]])
            yield MinibatchRows(rows[None])

    def _shuffle_groups(
        self, is_selected: np.ndarray, count: int, rng: np.random.Generator, shard: slice
    ) -> Iterator[np.ndarray]:
        """Yield at most `count` parts of the flat indices of `is_selected [..., agents]`.

        Each team in which any is selected has `group_size` adjacent entries, padded with `NO_ROW`.
        """
        is_selected = is_selected.reshape(-1, len(self._agent_indices), 1)
        # Counted from 1, so that subtracting 1 turns each 0 into `NO_ROW`.
        ordinals = self._xp.arange(1, 1 + math.prod(is_selected.shape), device=is_selected.device)
        groups = self.split_teams(ordinals.reshape(is_selected.shape) * is_selected) - 1
        groups = groups.reshape(-1, self.group_size)
        indices = flatnonzero((groups != NO_ROW).any(1))
        for part in _split_randomly(indices, min(count, len(indices)), rng):
            yield take(groups, part[shard]).ravel()

    def _select_agents(self, array: np.ndarray) -> np.ndarray:
        if len(self._agent_indices) != array.shape[2]:
            array = take(array, self._agent_indices, 2)
        # Arrays from Ray's object store are read-only, which torch does not support.
        return np.require(array, requirements=["C", "W"]) if self._xp is np else array

    def _estimate_values(
        self, is_acting: np.ndarray, final_observations: np.ndarray, is_final_acting: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs for each entry of the two masks, and 0 where a mask is false."""
        return (
            self._estimate_masked_values(self.observations, is_acting, NO_HIDDEN_STATES),
            self._estimate_masked_values(final_observations, is_final_acting, NO_HIDDEN_STATES),
        )

    def _estimate_masked_values(
        self, observations: np.ndarray, mask: np.ndarray, hidden_states: np.ndarray
    ) -> np.ndarray:
        rows, shape = flatnonzero(mask), (math.prod(mask.shape), self._output_size)
        if 0 < len(rows) == shape[0]:
            return self._critic(observations, rows, hidden_states).reshape(*mask.shape, shape[1])
        values = self._xp.zeros(shape, dtype=self._xp.float32, device=mask.device)
        if len(rows):
            values[rows] = self._critic(observations, rows, hidden_states)
        return values.reshape(*mask.shape, shape[1])


class RecurrentRolloutBuffer(RolloutBuffer):
    """For a policy with an RNN, which is trained on sequences of consecutive steps.

    Consecutive steps of one agent in one env are `stride = envs * agents` rows apart.
    """

    def __init__(
        self,
        rollout: Rollout,
        policy_index: int,
        layout: StageLayout,
        critic: OutputFunction,
        max_seq_len: int,
        **options: Any,
    ) -> None:
        num_steps = len(rollout.rewards)
        self._length = math.ceil(num_steps / math.ceil(num_steps / max_seq_len))
        super().__init__(rollout, policy_index, layout, critic, **options)

    def iterate_minibatches(
        self, size: int, rng: np.random.Generator, shard: slice = _ALL_ROWS
    ) -> Iterator[MinibatchRows]:
        """Yield one epoch of whole sequences, with about `size` rows in each minibatch."""
        num_steps, stride = self._is_acting.shape
        all_rows = self._xp.arange(num_steps * stride, device=self.rows.device).reshape(-1, stride)
        rows = all_rows[:: self._length].ravel() + all_rows[: self._length, :1]
        last_row = num_steps * stride - 1
        rows[(rows > last_row) | ~self._is_acting.take(rows.clip(max=last_row))] = NO_ROW
        count = math.ceil(len(self.rows) / size)
        for indices in self._shuffle_groups((rows != NO_ROW).any(0), count, rng, shard):
            selected = self._xp.where(indices == NO_ROW, NO_ROW, take(rows, indices.clip(0), 1))
            resets = self._resets.take(selected) | (selected == NO_ROW)
            yield MinibatchRows(selected, self._initial_states[indices], resets)

    def _estimate_values(
        self, is_acting: np.ndarray, final_observations: np.ndarray, is_final_acting: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Replay the rollout, which also recovers the hidden state before each sequence."""
        rollout, num_steps = self.rollout, len(self.rewards)
        self._is_acting = is_acting[:-1].reshape(num_steps, -1)
        stride = self._is_acting.shape[1]
        dones = rollout.terminated | rollout.truncated
        resets = (dones[..., None] | ~is_acting[:-1]).reshape(num_steps, stride)
        self._resets = self._xp.concatenate([self._xp.zeros_like(resets[:1]), resets])

        states = self._xp.asarray(self._select_agents(rollout.hidden_states[None])[0], copy=True)
        last_steps, env_indices = rollout.final_indices.T
        values, final_states, initial_states = [], states[env_indices], []
        for step, mask in enumerate(is_acting):
            states[self._resets[step].reshape(mask.shape)] = 0
            if step % self._length == 0:
                initial_states.append(self._xp.asarray(states.reshape(stride, -1), copy=True))
            observations, is_dense = self.observations[step * stride :], bool(mask.all())
            acting_states = states.reshape(stride, -1) if is_dense else states[mask]
            values.append(self._estimate_masked_values(observations[:stride], mask, acting_states))
            if not is_dense:
                states[mask] = acting_states
            # A final observation follows its episode's last step, with no reset between them.
            final_states[last_steps == step] = states[env_indices[last_steps == step]]
        self._initial_states = self._xp.concatenate(initial_states)
        return self._xp.stack(values), self._estimate_masked_values(
            final_observations, is_final_acting, final_states[is_final_acting]
        )


def _tabulate_teams(
    teams: Sequence[Sequence[int]], policy_agents: Sequence[int], agent_indices: list[int]
) -> np.ndarray:
    """Return each team's `policy_agents` as indices into `agent_indices`, padded with `NO_ROW`."""
    if not teams:
        return np.arange(len(agent_indices))[:, None]
    members = ([agent_indices.index(a) for a in team if a in policy_agents] for team in teams)
    return np.array(list(zip_longest(*filter(None, members), fillvalue=NO_ROW))).T


def _append_states(observations: Array, states: Array) -> Array:
    """Return `observations [..., agents, features]`, each followed by its env's state."""
    xp = get_namespace(observations)
    states = xp.broadcast_to(states[..., None, :], (*observations.shape[:-1], states.shape[-1]))
    if observations.dtype == xp.uint8:
        observations = xp.asarray(observations, dtype=xp.float32) / 255
    return xp.concatenate([observations, states], axis=-1)


def _split_randomly(values: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Like `np.array_split(rng.permutation(values), count)`, in a third of the time."""
    if not isinstance(values, np.ndarray):
        generator = create_generator(rng, values.device)
        order = torch.randperm(len(values), generator=generator, device=values.device)
        return list(values[order].tensor_split(count))
    shuffled, (size, remainder) = np.empty_like(values), divmod(len(values), count)
    _shuffle(values, rng.random(len(values)), shuffled)
    stops = [index * size + min(index, remainder) for index in range(count + 1)]
    return [shuffled[start:stop] for start, stop in pairwise(stops)]


@kernel
def _shuffle(values: np.ndarray, uniforms: np.ndarray, shuffled: np.ndarray) -> None:
    """The inside-out Fisher-Yates shuffle."""
    for index in range(len(values)):
        other = int(uniforms[index] * (index + 1))
        shuffled[index], shuffled[other] = shuffled[other], values[index]
