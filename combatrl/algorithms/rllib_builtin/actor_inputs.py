"""Converts an arena's observations and masks to the input of a built-in algorithm's module."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from ray.rllib.utils.numpy import SMALL_NUMBER
from torch import Tensor, nn

from combatrl.policies.spaces.leaves import list_leaves
from combatrl.policies.spaces.observations import ObservationCodec


def list_feature_columns(codec: ObservationCodec, sorts_keys: bool) -> tuple[Any, Any]:
    """Return the codec's column and scale for each value of a flattened observation.

    RLlib's `FlattenObservations` sorts a Dict's keys, and Gymnasium's `flatten` keeps their order.
    """
    paths = [path for path, _ in list_leaves(codec.space)]
    paths = sorted(paths) if sorts_keys else paths
    columns, scales = [], []
    for _, leaf, span, axes, scale in sorted(codec.segments, key=lambda s: paths.index(s.path)):
        indices = np.arange(span.start, span.stop)
        if axes:
            stored_shape = [leaf.shape[axis] for axis in axes]
            indices = indices.reshape(stored_shape).transpose(np.argsort(axes)).ravel()
        columns.append(indices)
        scales.append(np.full(len(indices), scale))
    return np.concatenate(columns), np.concatenate(scales)


class ModuleInputs(nn.Module):
    """Selects and scales features, appends `mask_columns`, and applies a frozen `MeanStdFilter`."""

    columns: Tensor
    scales: Tensor
    mask_columns: Tensor
    means: Tensor
    stds: Tensor

    def __init__(
        self,
        space: Box,
        columns: np.ndarray,
        scales: np.ndarray,
        mask_columns: np.ndarray,
        observation_filter: Any,
        restores_mask: bool,
    ) -> None:
        super().__init__()
        self._shape, size = space.shape, len(columns) + len(mask_columns)
        self._is_filtered, self._clip_limit = bool(observation_filter), None
        means, stds = np.zeros(size), np.ones(size)
        if observation_filter:
            count = len(columns) if restores_mask else size
            statistics, self._clip_limit = observation_filter.running_stats, observation_filter.clip
            if observation_filter.demean:
                means[:count] = statistics.mean.ravel()[:count]
            if observation_filter.destd:
                stds[:count] = statistics.std.ravel()[:count] + SMALL_NUMBER
        for name, values in (("scales", scales), ("means", means), ("stds", stds)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        for name, indices in (("columns", columns), ("mask_columns", mask_columns)):
            self.register_buffer(name, torch.tensor(indices, dtype=torch.int64))
        self.has_mask = bool(len(mask_columns))

    def forward(self, observations: Tensor, masks: Tensor) -> Tensor:
        inputs = observations.index_select(1, self.columns) * self.scales
        if self.has_mask:
            inputs = torch.cat([inputs, masks.index_select(1, self.mask_columns)], 1)
        if self._is_filtered:
            inputs = (inputs - self.means) / self.stds
        if self._clip_limit:
            inputs = inputs.clamp(-self._clip_limit, self._clip_limit)
        return inputs.reshape(-1, *self._shape)
