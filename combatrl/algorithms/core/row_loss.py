"""A loss that is written once, as a function of one row, for autograd and for the fused pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from combatrl.algorithms.core.arrays import convert_like, get_namespace
from combatrl.algorithms.core.autograd_pass import Minibatch, NetworkOutputs
from combatrl.algorithms.core.fused_pass import create_panel_loss, create_training_kernel
from combatrl.algorithms.core.rollout_buffer import NO_ROW
from combatrl.games.action_layout import ActionLayout
from combatrl.jit.batch import BatchKernel
from combatrl.jit.device_scalars import load_scalars
from combatrl.jit.devices import Array
from combatrl.policies.distribution import ActionDistribution

Metrics = dict[str, float]


class KernelLoss(ABC):
    """A loss whose gradients a kernel computes, in the fused pass and for autograd alike."""

    def __init__(self, compute_panel_loss: Callable[..., None], *metrics: Sequence[str]) -> None:
        """`metrics` names the policy's terms after the first, and then the value's."""
        self._metric_names = metrics
        #: The shape of the means of the terms: the policy's, then the value's.
        self.terms_shape = 2, 1 + max(map(len, metrics))
        self.training_kernel = create_training_kernel(compute_panel_loss)

    def compute_loss(
        self, minibatch: Minibatch, outputs: NetworkOutputs, targets: Any, layout: ActionLayout
    ) -> tuple[Tensor, Metrics]:
        rows, decision_count = minibatch.rows, len(minibatch.masks)
        xp, device = get_namespace(rows), rows.device
        groups, (logits, values) = self._arrange_outputs(minibatch, outputs)
        if logits is None:
            logits = values.new_zeros((0, layout.mask_size + layout.continuous_count))
        terms = xp.zeros((*self.terms_shape, len(groups)), dtype=xp.float32, device=device)
        is_decision = xp.arange(len(rows), device=device) < decision_count
        grads = self.compute_output_gradients(
            *(convert_like(logits, rows), convert_like(values, rows)),
            *(targets, groups, minibatch.masks, is_decision),
            *(xp.asarray([decision_count, len(rows)], device=device), terms, layout),
        )
        metrics = self.name_terms(terms.sum(2))
        loss = metrics.pop("total_loss")
        return _LossWithGradients.apply(logits, values, loss, grads), metrics

    @abstractmethod
    def compute_output_gradients(
        self,
        logits: Array,
        values: Array,
        targets: Any,
        groups: Array,
        masks: Array,
        is_decision: Array,
        counts: Array,
        terms: Array,
        layout: ActionLayout,
    ) -> tuple[Array, Array]:
        """Return the loss's gradients for `logits` and `values`, without synchronising.

        `counts` holds the number of decisions, and of the rows in `groups [groups, size]` other
        than `NO_ROW`. Each group's contribution to the means is written to the zeros in
        `terms [*terms_shape, groups]`.
        """

    def name_terms(self, terms: np.ndarray) -> Metrics:
        metrics = {"total_loss": 0.0}
        for names, (loss, *values) in zip(self._metric_names, terms.tolist(), strict=True):
            metrics["total_loss"] += loss
            metrics.update(zip(names, values, strict=False))
        return metrics

    def _arrange_outputs(
        self, minibatch: Minibatch, outputs: NetworkOutputs
    ) -> tuple[Array, NetworkOutputs]:
        """Return the `groups` of `compute_output_gradients`, and the outputs in their order."""
        return minibatch.rows[:, None], outputs


class RowLoss(KernelLoss):
    """Wraps two helpers, each of which returns a tuple of terms that starts with the row's loss.

    `policy_function(targets, row, weights, log_weights, boundaries, scale, logit_grads)` is called
    for each decision, with its `ActionDistribution`. It writes `scale` times the gradient to
    `logit_grads`, which may be `weights` itself. `value_function(targets, row, value)` is called
    for every row, and returns the gradient before its terms. Each term is averaged over its rows.

    `targets` is a named tuple of arrays and NumPy scalars.
    """

    def __init__(
        self,
        policy_function: Callable[..., tuple[float, ...]],
        policy_metrics: Sequence[str],
        value_function: Callable[..., tuple[float, tuple[float, ...]]],
        value_metrics: Sequence[str],
    ) -> None:
        """The metrics name each function's terms after the first."""

        def compute_row(
            index: int,
            stored_targets: Any,
            rows: np.ndarray,
            is_decision: np.ndarray,
            counts: np.ndarray,
            weights: np.ndarray,
            log_weights: np.ndarray,
            boundaries: tuple[int, ...],
            values: np.ndarray,
            value_grads: np.ndarray,
            terms: np.ndarray,
        ) -> None:
            """Replace `weights` by the logits' gradients."""
            targets, row = load_scalars(stored_targets), rows[index]
            value_grads[index] = 0
            if row != NO_ROW:
                value_grad, value_terms = value_function(targets, row, values[index])
                value_grads[index] = value_grad / counts[1]
                for term in range(len(value_terms)):
                    terms[1, term, index] = value_terms[term] / counts[1]
            if is_decision[index]:
                scale, grads = np.float32(1 / counts[0]), weights[index]
                policy_terms = policy_function(
                    targets, row, grads, log_weights[index], boundaries, scale, grads
                )
                for term in range(len(policy_terms)):
                    terms[0, term, index] = policy_terms[term] * scale
            elif index < len(weights):
                for action in range(weights.shape[1]):
                    weights[index, action] = 0

        super().__init__(
            create_panel_loss(policy_function, value_function), policy_metrics, value_metrics
        )
        self._compute_rows = BatchKernel(compute_row, chunk_size=256)

    def compute_output_gradients(
        self,
        logits: Array,
        values: Array,
        targets: Any,
        groups: Array,
        masks: Array,
        is_decision: Array,
        counts: Array,
        terms: Array,
        layout: ActionLayout,
    ) -> tuple[Array, Array]:
        logit_grads, log_weights, _ = ActionDistribution.from_logits(logits, masks, layout)
        value_grads = get_namespace(values).empty_like(values)
        self._compute_rows(
            *(len(groups), targets, groups.ravel(), is_decision, counts, logit_grads, log_weights),
            *(layout.boundaries, values.ravel(), value_grads.ravel(), terms),
        )
        return logit_grads, value_grads


class _LossWithGradients(torch.autograd.Function):
    """In torch operations, PPO's loss took a quarter as long as both default networks together."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor | None, values: Tensor, loss: float, grads: Sequence[Array]
    ) -> Tensor:
        ctx.grads = [torch.as_tensor(array, device=values.device) for array in grads]
        return values.new_tensor(loss)

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor | None, ...]:
        logit_grads, value_grads = (grads * loss_grad for grads in ctx.grads)
        return logit_grads if len(logit_grads) else None, value_grads, None, None
