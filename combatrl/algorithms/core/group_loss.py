"""A loss that is written once, as a function of one group of rows, such as a team's in one step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from combatrl.algorithms.core.arrays import get_namespace
from combatrl.algorithms.core.autograd_pass import Minibatch, NetworkOutputs
from combatrl.algorithms.core.fused_pass import Job
from combatrl.algorithms.core.rollout_buffer import NO_ROW
from combatrl.algorithms.core.row_loss import KernelLoss
from combatrl.games.action_layout import ActionLayout
from combatrl.jit.batch import BatchKernel
from combatrl.jit.decorators import helper
from combatrl.jit.devices import Array
from combatrl.jit.panels import PANEL_WIDTH, get_features


class GroupLoss(KernelLoss):
    """Wraps the helper `function(targets, rows, logits, values, scale, logit_grads, value_grads)`.

    `logits` and `values` are the actor's and the critic's raw outputs for `rows`, and 0 where a row
    is `NO_ROW`. It writes `scale` times their gradients to the last two arrays, which start as 0,
    and returns a tuple of terms that starts with the loss. Terms are averaged over the rows.
    It may overwrite `logits`.

    Every row must count as a decision. `targets` is a named tuple of arrays.
    """

    def __init__(self, function: Callable[..., tuple[float, ...]], metrics: Sequence[str]) -> None:
        """`metrics` names the terms after the first."""

        @helper
        def add_group(
            targets: Any, rows: np.ndarray, outputs: Any, grads: Any, row_scale: Any, sums: Any
        ) -> None:
            (logits, values), scale = outputs, np.float32(0)
            for member in range(len(rows)):
                if rows[member] == NO_ROW:
                    logits[member] = values[member] = 0
                else:
                    scale += row_scale
            if scale:
                terms = function(targets, rows, logits, values, scale, *grads)
                for term in range(len(terms)):
                    sums[term] += terms[term] * scale
            for member in range(len(rows)):
                if rows[member] == NO_ROW:
                    grads[0][member] = grads[1][member] = 0

        @helper
        def compute_panel_loss(inputs: Any, _: bool, scales: Any, sums: Any) -> None:
            job, targets, rows, panel, grads = inputs
            get_features(grads, *job.logit_features)[:] = 0
            get_features(grads, *job.value_features)[:] = 0
            logits, values = _split_outputs(job, panel)
            logit_grads, value_grads = _split_outputs(job, grads)
            for start in range(0, len(rows) - job.group_size + 1, job.group_size):
                group = slice(start, start + job.group_size)
                outputs = logits[group], values[group]
                output_grads = logit_grads[group], value_grads[group]
                add_group(targets, rows[group], outputs, output_grads, scales[1], sums[0])

        def compute_group(
            index: int, groups: Any, targets: Any, outputs: Any, grads: Any, counts: Any, terms: Any
        ) -> None:
            add_group(
                *(targets, groups[index], (outputs[0][index], outputs[1][index])),
                *((grads[0][index], grads[1][index]), np.float32(1 / counts[1])),
                terms[0, :, index],
            )

        super().__init__(compute_panel_loss, metrics, ())
        self._compute_groups = BatchKernel(compute_group, chunk_size=256)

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
        xp = get_namespace(groups)
        grads = xp.zeros_like(logits), xp.zeros_like(values)
        grouped = (
            tuple(array.reshape(*groups.shape, array.shape[1]) for array in arrays)
            for arrays in ((logits, values), grads)
        )
        self._compute_groups(len(groups), groups, targets, *grouped, counts, terms)
        return grads

    def _arrange_outputs(
        self, minibatch: Minibatch, outputs: NetworkOutputs
    ) -> tuple[Array, NetworkOutputs]:
        """Return copies, with zeros for the padding."""
        groups = minibatch.groups
        is_row = torch.as_tensor(groups.ravel() != NO_ROW, device=outputs.values.device)
        tensors: Any = outputs
        return groups, NetworkOutputs._make(
            tensor.new_zeros(len(is_row), tensor.shape[1]).index_put((is_row,), tensor)
            for tensor in tensors
        )


@helper
def _split_outputs(job: Job, panel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the panel's logits and values, as `[lanes, outputs]`."""
    logits = get_features(panel, *job.logit_features)
    values = get_features(panel, *job.value_features)
    return (
        logits.reshape(job.logit_features[1], PANEL_WIDTH).T,
        values.reshape(job.value_features[1], PANEL_WIDTH).T,
    )
