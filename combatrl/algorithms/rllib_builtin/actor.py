"""Wraps one module of a built-in RLlib algorithm as an actor."""

from typing import Any

import numpy as np
import torch
import tree  # type: ignore[import-untyped]
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from torch import Tensor, nn

from combatrl.algorithms.rllib_builtin.actor_inputs import ModuleInputs
from combatrl.arena.observations import to_float_observations
from combatrl.arena.sampling import sample_uniform_actions
from combatrl.policies.distribution import ActionDistribution
from combatrl.policies.spaces.actions import ActionCodec
from combatrl.policies.threads import limit_torch_threads
from combatrl.validation.errors import InputError

#: The logit of the other actions, for a module that returns an action and no distribution.
_UNSELECTED_LOGIT = -1000.0


class BuiltinActor(nn.Module):
    """Acts as RLlib's env runner does. It applies masks only if it did in training.

    A recurrent module's hidden state is its flattened state minus its initial state.
    """

    output_columns: Tensor
    gains: Tensor
    offsets: Tensor

    def __init__(
        self, module: Any, inputs: ModuleInputs, codec: ActionCodec, normalizes_actions: bool
    ) -> None:
        super().__init__()
        self.module, self.inputs, self._codec = module, inputs, codec
        self._initial_state = tree.map_structure(torch.as_tensor, module.get_initial_state())
        self._state_sizes = [leaf.numel() for leaf in tree.flatten(self._initial_state)]
        self.memory_size = sum(self._state_sizes)
        self.epsilon = 0.0
        self.action_layout = layout = codec.layout

        count, first = len(codec.low), layout.boundaries[-1]
        mean_columns = first + np.arange(count)
        std_columns = mean_columns + layout.continuous_count
        self._is_squashed = (
            count and module.get_inference_action_dist_cls() is TorchSquashedGaussian
        )
        # The module's output for each column of a distribution. Unused columns repeat the first.
        output_columns = np.zeros(layout.mask_size + layout.continuous_count, np.int64)
        used_columns = np.concatenate([codec.choice_columns, mean_columns, std_columns])
        output_columns[used_columns] = np.arange(len(used_columns))
        gains, offsets = np.ones(len(output_columns)), np.zeros(len(output_columns))
        # RLlib's actions are in the layout's units only if it scales them to the bounds.
        if not (normalizes_actions and np.isfinite([codec.low, codec.high]).all()):
            gains[mean_columns] = gain = 1 / codec.divisors
            offsets[mean_columns], offsets[std_columns] = -codec.center * gain, np.log(gain)
        self.register_buffer("output_columns", torch.from_numpy(output_columns))
        for name, values in (("gains", gains), ("offsets", offsets)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def load_epsilon(self, env_steps: int) -> None:
        """Make a DQN sample with the epsilon that its schedule has reached at `env_steps`."""
        if schedule := getattr(self.module, "epsilon_schedule", None):
            schedule.update(env_steps)
            self.epsilon = float(schedule.get_current_value())

    def forward(
        self, observations: Tensor, masks: Tensor, hidden_state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the rows of an `ActionDistribution`, their masks and the next hidden state."""
        inputs = self.inputs(observations, masks)
        if hidden_state is None:
            results = self.module.forward_inference({Columns.OBS: inputs})
        else:
            results, hidden_state = self._forward_recurrent(inputs, hidden_state)
        if Columns.ACTION_DIST_INPUTS in results:
            outputs = results[Columns.ACTION_DIST_INPUTS].flatten(1)
        elif self.action_layout.is_discrete:
            choices = torch.arange(len(self._codec.choice_columns))
            is_selected = results[Columns.ACTIONS].reshape(-1, 1) == choices
            outputs = (~is_selected).float() * _UNSELECTED_LOGIT
        else:
            raise InputError(f"{type(self.module).__name__} returns no action distribution.")
        outputs = outputs.index_select(1, self.output_columns) * self.gains + self.offsets
        if not self.inputs.has_mask:
            masks = torch.ones_like(masks) * torch.from_numpy(np.float32(self._codec.full_mask))
        return outputs, masks, hidden_state

    def select_actions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        uniforms: np.ndarray | None,
        memory: np.ndarray | None = None,
    ) -> np.ndarray:
        actions = self.compute_distribution(observations, masks, memory).select_actions(uniforms)
        if self.epsilon and uniforms is not None:
            rows = uniforms < self.epsilon
            actions[rows] = sample_uniform_actions(
                self.action_layout, masks[rows], uniforms[rows] / self.epsilon
            )
        # RLlib squashes samples, but not the mean.
        if self._is_squashed and uniforms is not None:
            values = actions[:, len(self.action_layout.sizes) :]
            values[:] = self.squash_samples(torch.from_numpy(values)).numpy()
        return actions

    def squash_samples(self, values: Tensor) -> Tensor:
        """Apply a squashed Gaussian's tanh to samples `[rows, continuous components]`."""
        if not self._is_squashed:
            return values
        columns = slice(self.action_layout.boundaries[-1], self.action_layout.mask_size)
        gains, offsets = self.gains[columns], self.offsets[columns]
        return ((values - offsets) / gains).tanh() * gains + offsets

    def probabilities(
        self, observations: np.ndarray, masks: np.ndarray, memory: np.ndarray | None = None
    ) -> np.ndarray:
        return self.compute_distribution(observations, masks, memory).probabilities()

    @torch.no_grad()
    def compute_distribution(
        self, observations: np.ndarray, masks: np.ndarray, memory: np.ndarray | None
    ) -> ActionDistribution:
        hidden_state = None if memory is None else torch.from_numpy(memory)
        arrays = to_float_observations(observations), np.float32(masks)
        with limit_torch_threads():
            outputs, applied_masks, next_state = self(
                *map(torch.from_numpy, arrays), hidden_state=hidden_state
            )
        if hidden_state is not None and next_state is not None:
            hidden_state.copy_(next_state)
        return ActionDistribution.from_logits(
            outputs.numpy(), np.int8(applied_masks.numpy()), self.action_layout
        )

    def _forward_recurrent(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Any, Tensor]:
        """Run one timestep. Return the module's results and the next hidden state."""
        initial_leaves = tree.flatten(self._initial_state)
        pairs = zip(initial_leaves, hidden_state.split(self._state_sizes, 1), strict=True)
        leaves = [initial + columns.reshape(-1, *initial.shape) for initial, columns in pairs]
        state = tree.unflatten_as(self._initial_state, leaves)
        results = self.module.forward_inference(
            {Columns.OBS: inputs[:, None], Columns.STATE_IN: state}
        )
        pairs = zip(initial_leaves, tree.flatten(results[Columns.STATE_OUT]), strict=True)
        return results, torch.cat([(leaf - initial).flatten(1) for initial, leaf in pairs], 1)
