"""An `ObservationShield` as torch operations, for export."""

from functools import reduce

import torch
from torch import Tensor

from combatrl.arena.observation_shield import ObservationShield


def apply_shield(shield: ObservationShield, observations: Tensor, masks: Tensor) -> Tensor:
    """Return the safe actions among `masks`, or all safe actions if there are none among them."""
    projection, keys = (torch.tensor(array, dtype=torch.float32) for array in shield[:2])
    phases, table = map(torch.tensor, shield[2:])
    # Unity has no float64. In float32, only differences are precise enough to find the nearest key.
    queries = observations @ projection
    offsets = (queries[:, axis : axis + 1] - keys[:, axis] for axis in range(shield.keys.shape[1]))
    rows = reduce(torch.add, (offset.abs() for offset in offsets)).argmin(1)
    if len(shield.masks) > 1:
        horizon = len(shield.phases)
        timesteps = ((1 - observations[:, -1]) * horizon).round().clamp(0, horizon - 1).long()
        rows = rows + phases.index_select(0, timesteps) * len(shield.keys)
    is_safe = table.flatten(0, 1).index_select(0, rows).float()
    allowed = is_safe * (masks > 0).float()
    return torch.where(allowed.sum(1, keepdim=True) > 0, allowed, is_safe)
