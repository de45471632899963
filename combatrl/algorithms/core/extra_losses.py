"""Plugins' loss terms, and the tensors that they read. Each tensor is computed on first use."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

import torch
from torch import Tensor

from combatrl.algorithms.core.autograd_pass import Minibatch, NetworkOutputs
from combatrl.algorithms.core.module import ActorCritic, mask_logits
from combatrl.algorithms.core.rollout_buffer import RolloutBuffer
from combatrl.algorithms.core.row_loss import Metrics
from combatrl.policies.plugin_registry import PLUGIN_LOSSES, resolve_loss_name
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors


class _Fields:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        fields = [field for field in vars(type(self)) if not field.startswith("_")]
        raise make_unknown_name_error("field", name, fields)


class LossMinibatch(_Fields):
    """The transitions of a minibatch. Every tensor has one row for each, in the same order."""

    def __init__(
        self, module: ActorCritic, buffer: RolloutBuffer, targets: Any, minibatch: Minibatch
    ) -> None:
        self._actor, self._buffer, self._targets = module.actor, buffer, targets
        self._rows, self._device = minibatch.rows, minibatch.features.device

    @cached_property
    def observations(self) -> Any:
        return self._decode(self._buffer.observations[self._rows])

    @cached_property
    def next_observations(self) -> Any:
        return self._decode(self._buffer.get_next_observations(self._rows))

    @cached_property
    def actions(self) -> Tensor:
        actions = self._gather(self._buffer.actions)
        return actions.float() if actions.is_floating_point() else actions

    @cached_property
    def action_log_probs(self) -> Tensor:
        return self._gather(self._buffer.action_log_probs)

    @cached_property
    def masks(self) -> Tensor:
        return self._gather(self._buffer.masks) != 0

    @cached_property
    def rewards(self) -> Tensor:
        return self._gather(self._buffer.rewards.ravel())

    @cached_property
    def terminated(self) -> Tensor:
        return self._gather_flags(self._buffer.rollout.terminated)

    @cached_property
    def truncated(self) -> Tensor:
        return self._gather_flags(self._buffer.rollout.truncated)

    @cached_property
    def dones(self) -> Tensor:
        return self.terminated | self.truncated

    @cached_property
    def advantages(self) -> Tensor:
        return self._gather_target("advantages")

    @cached_property
    def returns(self) -> Tensor:
        return self._gather_target("returns")

    def _decode(self, rows: Any) -> Any:
        actor = self._actor
        # A global state may follow the features.
        rows = rows[:, : actor.feature_count]
        rows = torch.as_tensor(rows, device=self._device)
        return actor.decoder(rows, actor.scaler)[0] if actor.decoder else rows

    def _gather(self, array: Any) -> Tensor:
        return torch.as_tensor(array[self._rows], device=self._device)

    def _gather_flags(self, flags: Any) -> Tensor:
        env_steps = self._rows // self._buffer.rewards.shape[2]
        return torch.as_tensor(flags.ravel()[env_steps], device=self._device)

    def _gather_target(self, name: str) -> Tensor:
        if not hasattr(self._targets, name):
            raise InputError(f"this algorithm computes no {name}.")
        return self._gather(getattr(self._targets, name))


class LossOutputs(_Fields):
    """The networks' differentiable outputs, with the rows of the `LossMinibatch`."""

    def __init__(
        self, module: ActorCritic, features: Tensor, outputs: NetworkOutputs, inputs: LossMinibatch
    ) -> None:
        self._actor, self._features = module.actor, features
        self._outputs, self._inputs = outputs, inputs

    @cached_property
    def embeddings(self) -> Tensor:
        """The output of a plugin's network, or else the actor's last hidden layer."""
        actor = self._actor
        if actor.encoder is None:
            return actor.mlp.compute_hidden(self._features)
        return self._features[:, : actor.encoder.output_dim]

    @cached_property
    def unmasked_logits(self) -> Tensor:
        logits = self._outputs.logits
        # The learner computes none for the last rows, which have only one legal action.
        if logits is None or len(logits) < len(self._features):
            return self._actor.mlp(self._features)
        return logits

    @cached_property
    def logits(self) -> Tensor:
        logits, size = self.unmasked_logits, self._actor.action_layout.boundaries[-1]
        masked = mask_logits(logits[:, :size], self._inputs.masks[:, :size])
        return masked if size == logits.shape[1] else torch.cat([masked, logits[:, size:]], 1)

    @cached_property
    def values(self) -> Tensor:
        if self._actor.architecture.outputs_q_values:
            raise InputError("this algorithm has no critic. Its `logits` are the action values.")
        return self._outputs.values[:, 0]


def add_extra_losses(
    loss: Tensor, metrics: Metrics, weights: Mapping[str, float], *arguments: Any
) -> Tensor:
    """Return `loss` plus the weighted losses, and add their unweighted values to `metrics`."""
    for name, weight in weights.items():
        with prefix_errors(f"extra_losses: {name}"):
            if name in metrics:
                raise InputError("the algorithm has a metric of this name. Rename the loss.")
            term = PLUGIN_LOSSES[resolve_loss_name(name)](*arguments)
            if not isinstance(term, Tensor) or term.numel() != 1:
                actual = f"shape {list(term.shape)}" if isinstance(term, Tensor) else repr(term)
                raise InputError(f"must return a scalar tensor, such as a mean; got {actual}.")
        metrics[name] = term.item()
        if not math.isfinite(metrics[name]):
            raise FloatingPointError(f"the loss {name} is {metrics[name]}.")
        loss = loss + weight * term.squeeze()
    return loss
