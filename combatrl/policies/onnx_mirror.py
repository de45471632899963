"""A `SideMirror` as torch operations, for export."""

import torch
from torch import Tensor

from combatrl.games.entity_layout import SideMirror


class TracedMirror:
    """Reflects the rows of team 1 in one batch. `teams` is as in `ActorInputs`."""

    def __init__(self, mirror: SideMirror, teams: Tensor | None, observations: Tensor) -> None:
        self._mirror = mirror
        if (column := mirror.side_column) is not None:
            self._is_mirrored = observations[:, column : column + 1] < 0
        else:
            assert teams is not None
            self._is_mirrored = teams > 0.5

    def reflect_observations(self, observations: Tensor) -> Tensor:
        indices, signs, offsets = map(torch.tensor, self._mirror[:3])
        reflected = observations.index_select(1, indices) * signs + offsets
        return torch.where(self._is_mirrored, reflected, observations)

    def reflect_action_columns(self, values: Tensor) -> Tensor:
        reflected = values.index_select(1, torch.tensor(self._mirror.action_indices))
        return torch.where(self._is_mirrored, reflected, values)
