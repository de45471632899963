"""Runs any module on a buffer's rows with torch, so that any loss can be differentiated."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from combatrl.algorithms.core.arrays import convert_like, flatnonzero, get_namespace, take
from combatrl.algorithms.core.module import ActorCritic
from combatrl.algorithms.core.rollout_buffer import NO_ROW, MinibatchRows, RolloutBuffer
from combatrl.jit.devices import Array

#: Rows in one forward pass. With more, a layer's output would not fit in the CPU's cache.
_CHUNK_ROWS = 2048


class Minibatch(NamedTuple):
    """Rows with several legal actions come first. The others (dead agents) get no logits.

    On a device, every array is a tensor.
    """

    rows: np.ndarray  # [rows], indices into the buffer's flat arrays
    features: Tensor  # [rows, columns], the critic's inputs
    actor_features: Tensor  # [rows, columns]
    decision_rows: np.ndarray  # [decisions], the leading `rows` that have several legal actions
    masks: np.ndarray  # [decisions, actions]
    actions: np.ndarray  # [decisions]
    action_log_probs: np.ndarray  # [decisions], when the actions were sampled
    groups: np.ndarray  # [groups, `RolloutBuffer.group_size`], the rows before padding was removed


class NetworkOutputs(NamedTuple):
    logits: Tensor | None  # [decisions, actions], unmasked; None without decisions
    values: Tensor  # [rows, the critic's outputs]


class AutogradPass:
    """`views` is `StageLayout.critic_views`. The MLPs compute in `precision`."""

    #: `estimate_values` exceeds `_CHUNK_ROWS` as long as a layer has at most this many values.
    _chunk_values = 0

    def __init__(
        self, module: ActorCritic, views: np.ndarray | None, precision: torch.dtype = torch.float32
    ) -> None:
        self.module, self._views, self._precision = module, views, precision
        self._device = module.actor.scaler.gain.device

    @torch.no_grad()
    def estimate_values(self, observations: Array, rows: Array, hidden_states: Array) -> Array:
        """This is the buffer's `critic`."""
        actor, values = self.module.actor, []
        has_q_values = actor.architecture.outputs_q_values
        width = max([observations.shape[1], *actor.architecture.fcnet_hiddens])
        chunk_size = max(_CHUNK_ROWS, self._chunk_values // width)
        for start in range(0, len(rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            states = self._to_tensor(hidden_states[chunk]) if actor.rnn else None
            inputs = self._gather_views(observations, rows[chunk], self._views)
            features = self.module.compute_features(inputs, states, is_critic_only=not has_q_values)
            if features.hidden_state is not None:
                hidden_states[chunk] = convert_like(features.hidden_state, rows)
            logits = actor.mlp(features.actor.to(self._precision)) if has_q_values else None
            outputs = self.module.compute_critic_outputs(
                features.critic.to(self._precision), logits
            )
            values.append(outputs if logits is None else torch.cat([logits, outputs], 1))
        return convert_like(torch.cat(values), rows)

    def compute_outputs(
        self, buffer: RolloutBuffer, selection: MinibatchRows
    ) -> tuple[Minibatch, NetworkOutputs]:
        """Run the critic on all rows of `selection`, and the actor on its decisions."""
        actor, rows = self.module.actor, selection.rows.ravel()
        xp = get_namespace(rows)
        actor_features, features, _ = self.module.compute_features(
            self._gather_views(buffer.observations, rows.clip(0), self._views),
            self._to_tensor(selection.hidden_states) if actor.rnn else None,
            selection.resets,
        )
        is_decision = buffer.is_decision.take(rows) & (rows != NO_ROW)
        groups = rows.reshape(-1, buffer.group_size)
        if actor.rnn or buffer.group_size > 1:
            is_forced = ~is_decision & (rows != NO_ROW)
            order = xp.concatenate([flatnonzero(is_decision), flatnonzero(is_forced)])
            rows, indices = rows[order], self._to_tensor(order)
            actor_features, features = (
                tensor.index_select(0, indices) for tensor in (actor_features, features)
            )

        decision_rows = rows[: xp.count_nonzero(is_decision)]
        columns = (buffer.masks, buffer.actions, buffer.action_log_probs)
        masks, actions, log_probs = (take(column, decision_rows) for column in columns)
        minibatch = Minibatch(
            rows, features, actor_features, decision_rows, masks, actions, log_probs, groups
        )
        if len(decision_rows) < len(rows):
            actor_features = actor_features[: len(decision_rows)]
        logits = actor.mlp(actor_features.to(self._precision)) if len(decision_rows) else None
        values = self.module.compute_critic_outputs(features.to(self._precision), logits)
        return minibatch, NetworkOutputs(logits, values)

    def _gather_views(self, observations: Array, rows: Array, views: Array | None) -> Tensor:
        """Return `[rows, views, features]`, with the ego agent's view first."""
        source_rows = rows[:, None]
        if views is not None:
            agent_indices = rows % len(views)
            source_rows = (rows - agent_indices)[:, None] + views[agent_indices]
        # This copies whole rows, which is faster than NumPy's indexing.
        indices = torch.as_tensor(source_rows.ravel())
        selected = torch.as_tensor(observations).index_select(0, indices)
        return self._to_tensor(selected).view(*source_rows.shape, -1)

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._device)
