"""Networks whose weights do not depend on the number of allies and enemies."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from combatrl.games.entity_layout import EntityLayout
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.networks.mlp import MLP, initialize_layer
from combatrl.policies.networks.normalizer import ObservationNormalizer

# Finite, so that the softmax over an empty set has finite gradients.
_ABSENT_SCORE = -1e9


class DeepSets(nn.Module):
    """Embeds each entity with one MLP for each group, and pools them (Zaheer et al. 2017).

    The MLP reads the entity's block and the ego features. The output is the ego features, and for
    each group the maximum of its embeddings and their sum over the number of units that are seen.
    That sum holds the ratio of allies to enemies, and does not grow with the teams.

    The normaliser has the ego columns, and then one block for each group without its first column.
    """

    def __init__(self, layout: EntityLayout, architecture: Architecture) -> None:
        super().__init__()
        self.layout, self.ego_size = layout, len(layout.ego_columns)
        sizes = architecture.entity_hiddens
        self.embedding_size = sizes[-1]
        self.output_size = self.ego_size + 2 * len(layout.groups) * self.embedding_size
        self.groups: Any = nn.ModuleList(
            nn.ModuleList(
                initialize_layer(nn.Linear(*pair))
                for pair in pairwise((self.ego_size + group.width - 1, *sizes))
            )
            for group in layout.groups
        )
        stops = np.cumsum([self.ego_size, *(group.width - 1 for group in layout.groups)]).tolist()
        self._scaler_slices = [slice(*pair) for pair in pairwise(stops)]
        self.scaler_size: int = stops[-1]

    def forward(
        self, observations: Tensor, scaler: ObservationNormalizer
    ) -> tuple[Tensor, Tensor | None]:
        """Return the pooled features, and the flattened embeddings of the targeted groups."""
        ego = scaler(self._select_ego(observations), slice(self.ego_size))
        blocks = self._select_blocks(observations)
        unit_counts = 1 + torch.cat([block[..., 0] for block in blocks], 1).sum(1, keepdim=True)
        pooled, keys = [ego], []
        for index, (group, block) in enumerate(zip(self.layout.groups, blocks, strict=True)):
            if not group.slot_count:
                pooled.append(torch.zeros_like(ego[:, :1]).repeat(1, 2 * self.embedding_size))
                continue
            first, *layers = self.groups[index]
            ego_weight, block_weight = first.weight.split([self.ego_size, group.width - 1], 1)
            context = nn.functional.linear(ego, ego_weight, first.bias)
            inputs = scaler(block[..., 1:], self._scaler_slices[index])
            embeddings = (inputs @ block_weight.T + context[:, None]).relu()
            for layer in layers:
                embeddings = layer(embeddings).relu()
            presence = block[..., :1]
            embeddings = embeddings * presence
            selected = self.select_features(index, ego, embeddings, presence)
            pooled += [selected, embeddings.sum(1) / unit_counts]
            if group.first_action is not None:
                keys.append(embeddings.flatten(1))
        return torch.cat(pooled, 1), torch.cat(keys, 1) if keys else None

    def select_features(
        self, group_index: int, ego: Tensor, embeddings: Tensor, presence: Tensor
    ) -> Tensor:
        """Pool `embeddings [rows, slots, size]`, which are 0 where `presence` is."""
        return embeddings.amax(1)

    def list_scaler_columns(self) -> np.ndarray:
        """Return the normaliser's column for each observation column, or -1 for a presence flag."""
        columns = np.full(self.layout.feature_count, -1)
        columns[list(self.layout.ego_columns)] = range(self.ego_size)
        for group, span in zip(self.layout.groups, self._scaler_slices, strict=True):
            columns[group.columns].reshape(-1, group.width)[:, 1:] = range(span.start, span.stop)
        return columns

    def update_normalizer(self, scaler: ObservationNormalizer, observations: Tensor) -> None:
        """Pair each row's ego features with evenly spaced samples of the present entities."""
        parts, row_count = [self._select_ego(observations)], len(observations)
        for block, span in zip(self._select_blocks(observations), self._scaler_slices, strict=True):
            present = block[block[..., 0] > 0][:, 1:]
            present = present if len(present) else scaler.mean[None, span]
            indices = torch.arange(row_count, device=block.device) * len(present) // row_count
            parts.append(present[indices])
        scaler.update(torch.cat(parts, 1))

    def zero_input_weights(self, is_selected: Tensor) -> None:
        """Zero the weights that read the normaliser's columns where `is_selected`."""
        for layers, span in zip(self.groups, self._scaler_slices, strict=True):
            layers[0].weight[:, torch.cat([is_selected[: self.ego_size], is_selected[span]])] = 0

    def _select_ego(self, observations: Tensor) -> Tensor:
        start, stop = self.layout.groups[0].columns.start, self.layout.groups[-1].columns.stop
        if start == self.ego_size:
            return observations[:, :start]
        return torch.cat([observations[:, :start], observations[:, stop:]], 1)

    def _select_blocks(self, observations: Tensor) -> list[Tensor]:
        """Return `[rows, slots, width]` for each group. One without slots has an absent entity."""
        return [
            observations[:, group.columns].reshape(-1, group.slot_count, group.width)
            if group.slot_count
            else torch.zeros_like(observations[:, None, : group.width])
            for group in self.layout.groups
        ]


class EntityAttention(DeepSets):
    """Replaces the maximum by multi-head attention, whose queries come from the ego features."""

    def __init__(self, layout: EntityLayout, architecture: Architecture) -> None:
        super().__init__(layout, architecture)
        size, self._head_count = self.embedding_size, architecture.attention_num_heads
        self.queries, self.keys = (
            nn.ModuleList(initialize_layer(nn.Linear(input_size, size), 1) for _ in layout.groups)
            for input_size in (self.ego_size, size)
        )

    def select_features(
        self, group_index: int, ego: Tensor, embeddings: Tensor, presence: Tensor
    ) -> Tensor:
        head_size = self.embedding_size // self._head_count
        shape = -1, self.layout.groups[group_index].slot_count, self._head_count, head_size
        products = self.keys[group_index](embeddings) * self.queries[group_index](ego)[:, None]
        scores = products.reshape(shape).sum(3) / math.sqrt(head_size)
        weights = scores.masked_fill(presence == 0, _ABSENT_SCORE).softmax(1)
        return (weights[..., None] * embeddings.reshape(shape)).sum(1).flatten(1)

    def zero_input_weights(self, is_selected: Tensor) -> None:
        super().zero_input_weights(is_selected)
        for layer in self.queries:
            layer.get_parameter("weight")[:, is_selected[: self.ego_size]] = 0


class PointerMLP(MLP):
    """Scores each target by the product of a query and its embedding (Vinyals et al. 2015).

    The last layer returns a query for each targeted group, and then the other actions' logits.
    The embeddings follow the first `input_size` columns of the features.
    """

    def __init__(self, input_size: int, layout: EntityLayout, architecture: Architecture) -> None:
        key_size = architecture.entity_hiddens[-1]
        output_size = key_size * len(layout.target_groups) + layout.untargeted_action_count
        super().__init__(input_size, output_size, architecture, output_gain=0.01)
        self.layout, self.key_size = layout, key_size

    def forward(self, features: Tensor) -> Tensor:
        outputs, size = super().forward(features[:, : self.input_size]), self.key_size
        groups, start = self.layout.target_groups, self.input_size
        logits = [outputs[:, size * len(groups) :]]
        for index, group in enumerate(groups):
            if group.slot_count:
                stop = start + group.slot_count * size
                keys, start = features[:, start:stop].reshape(-1, group.slot_count, size), stop
                query = outputs[:, None, index * size : (index + 1) * size]
                logits.append((keys * query).sum(2) / math.sqrt(size))
        return torch.cat(logits, 1)

    def compute_hidden(self, features: Tensor) -> Tensor:
        return super().compute_hidden(features[:, : self.input_size])


def append_keys(features: Tensor, keys: Tensor | None) -> Tensor:
    """Return the input of the actor's MLP, which may be a `PointerMLP`."""
    return features if keys is None else torch.cat([features, keys], 1)
