"""Trains a module on a CUDA device, with the minibatches of an epoch in one graph."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from combatrl.algorithms.core.adam import FlatAdam
from combatrl.algorithms.core.autograd_pass import AutogradPass
from combatrl.algorithms.core.module import ActorCritic
from combatrl.algorithms.core.rollout_buffer import NO_ROW, MinibatchRows, RolloutBuffer
from combatrl.algorithms.core.row_loss import KernelLoss, Metrics
from combatrl.jit.devices import CUDA, Array, move_to_device, to_numpy
from combatrl.jit.graphs import GraphCache, use_tf32

#: A longer epoch takes several graphs, which bounds the time and memory of capturing.
_MAX_MINIBATCHES_PER_GRAPH = 32


class DevicePass(AutogradPass):
    """For a buffer on the device. Minibatches are padded with `NO_ROW` to a few fixed shapes."""

    _chunk_values = 1 << 25

    def __init__(
        self,
        module: ActorCritic,
        optimizer: FlatAdam,
        loss: KernelLoss,
        precision: torch.dtype,
        tf32: bool,
    ) -> None:
        super().__init__(module, None, precision)
        self._optimizer, self._loss, self._uses_tf32 = optimizer, loss, tf32
        self._graphs = GraphCache()

    def load_module(self, views: np.ndarray | None) -> None:
        """Call this before each update, with `StageLayout.critic_views`."""
        self._views = move_to_device(views, CUDA)

    def estimate_values(self, observations: Array, rows: Array, hidden_states: Array) -> Array:
        with use_tf32(self._uses_tf32):
            return super().estimate_values(observations, rows, hidden_states)

    def train_epoch(
        self,
        buffer: RolloutBuffer,
        selections: Iterable[MinibatchRows],
        targets: Any,
        max_norm: float | None,
    ) -> Iterator[tuple[Metrics, float]]:
        """Take a gradient step on each of `selections`, and yield its metrics and gradient norm."""
        for group in batched(selections, _MAX_MINIBATCHES_PER_GRAPH):
            terms, norms = self._graphs.run(
                self._run_steps,
                (buffer.observations, buffer.masks, buffer.is_decision, self._views),
                self._stack_minibatches(group, buffer.group_size),
                *(targets, np.float64(self._optimizer.group["lr"]), max_norm, buffer.group_size),
            )
            yield from zip(map(self._loss.name_terms, to_numpy(terms)), norms.tolist(), strict=True)

    def _stack_minibatches(
        self, selections: tuple[Any, ...], group_size: int
    ) -> tuple[Tensor, ...]:
        """Return the fields of `MinibatchRows`, as `[minibatches, sequences, ...]`."""
        width = max(selection.rows.shape[1] for selection in selections)
        # Each power of two then has four widths.
        padding = -width % (1 << max(3, width.bit_length() - 3))
        padding += -(width + padding) % group_size

        def stack(tensors: list[Tensor], fill_value: int) -> Tensor:
            stacked = pad_sequence(tensors, batch_first=True, padding_value=fill_value)
            return torch.nn.functional.pad(stacked, (0, 0, 0, padding), value=fill_value)

        rows = stack([selection.rows.T for selection in selections], NO_ROW)
        if not self.module.actor.rnn:
            return (rows,)
        hidden_states = stack([selection.hidden_states for selection in selections], 0)
        return rows, hidden_states, stack([selection.resets.T for selection in selections], True)

    def _run_steps(
        self,
        columns: tuple[Any, ...],
        minibatches: tuple[Tensor, ...],
        targets: Any,
        learning_rate: Tensor,
        max_norm: float | None,
        group_size: int,
    ) -> tuple[Tensor, Tensor]:
        """Return each minibatch's loss terms and gradient norm."""
        observations, masks, is_decision, views = columns
        actor, optimizer = self.module.actor, self._optimizer
        rows = minibatches[0].transpose(1, 2).flatten(1).contiguous()
        valid_rows, is_valid = rows.clamp(min=0), rows != NO_ROW
        masks, is_decision = masks[valid_rows], is_decision[valid_rows] & is_valid
        counts = torch.stack([is_decision.sum(1), is_valid.sum(1)], 1)
        terms = optimizer.values.new_zeros((len(rows), *self._loss.terms_shape, rows.shape[1]))
        norms = []
        with use_tf32(self._uses_tf32):
            for index in range(len(rows)):
                inputs = self._gather_views(observations, valid_rows[index], views)
                states = (minibatches[1][index], minibatches[2][index].T) if actor.rnn else ()
                features = self.module.compute_features(inputs, *states)
                logits = actor.mlp(features.actor.to(self._precision))
                critic_features = features.critic.to(self._precision)
                outputs = logits, self.module.compute_critic_outputs(critic_features, logits)
                output_grads = self._loss.compute_output_gradients(
                    logits.detach(),
                    outputs[1].detach(),
                    targets,
                    rows[index].view(-1, group_size),
                    masks[index],
                    is_decision[index],
                    counts[index],
                    terms[index],
                    actor.action_layout,
                )
                grads = torch.autograd.grad(
                    outputs, optimizer.parameters, output_grads, materialize_grads=True
                )
                # `backward` would launch one addition for each parameter.
                torch.cat([grad.flatten() for grad in grads], out=optimizer.gradient)
                norms.append(optimizer.apply_gradient_on_device(max_norm, learning_rate))
        return terms.sum(-1), torch.stack(norms)
