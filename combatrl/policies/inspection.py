"""Describes a policy's action distribution and value estimate, for replays."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from combatrl.policies.distribution import ActionDistribution
from combatrl.policies.files import load_value_network
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.policy import Policy
from combatrl.policies.threads import limit_torch_threads

#: For each categorical component. The selected choice is always among those that are kept.
MAX_CHOICES = 12


class PolicyInspector:
    """Implements `Inspector`. Values and continuous actions are in the env's own units."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self.memory_size = policy, policy.network.memory_size
        self._reward_gain = (policy.metadata.reward_statistics or {}).get("gain") or 1.0

    def describe_decisions(
        self,
        observations: np.ndarray,
        masks: np.ndarray,
        memory: np.ndarray,
        actions: np.ndarray,
        teams: np.ndarray | None = None,
    ) -> list[dict[str, Any]]:
        network, actions = self._policy.network, actions.reshape(len(masks), -1)
        observations, network_masks = observations.copy(), masks.copy()
        reflector = self._policy.reflect_inputs(observations, network_masks, teams, (len(masks),))
        values = self._compute_values(observations, memory)
        if self._policy.metadata.architecture.outputs_q_values:
            outputs = network.create_logits_function()(observations, np.arange(len(masks)), memory)
            if reflector:
                reflector.reflect_action_columns(outputs)
            rows = zip(outputs / self._reward_gain, masks > 0, actions, strict=True)
            return [
                {
                    "q_values": self._list_choices(q_values, mask, action[0]),
                    "value": _round(q_values[mask].max()),
                }
                for q_values, mask, action in rows
            ]
        hidden_state = memory if self.memory_size else None
        distribution = network.compute_distribution(observations, network_masks, hidden_state)
        if reflector:
            reflector.reflect_action_columns(distribution.weights)
        return [
            {
                "probabilities": list(self._iterate_probabilities(distribution, row, action)),
                "normals": list(self._iterate_normals(distribution, row)),
                "value": None if values is None else _round(values[row]),
            }
            for row, action in enumerate(actions)
        ]

    @cached_property
    def _critic(self) -> nn.ModuleDict | None:
        is_actor_network = type(self._policy.network) is ActorNetwork
        return load_value_network(self._policy) if is_actor_network else None

    @torch.no_grad()
    def _compute_values(self, observations: np.ndarray, memory: np.ndarray) -> np.ndarray | None:
        """Return None if there is no critic to run. `memory` is not updated."""
        if (critic := self._critic) is None:
            return None
        actor, inputs = self._policy.network, torch.from_numpy(observations)
        with limit_torch_threads():
            features = actor.encode(inputs, getattr(critic, "encoder", None))
            if actor.rnn:
                outputs, _ = actor.rnn(actor.encode(inputs)[None], torch.tensor(memory))
                features = torch.cat([features, outputs[0]], 1)
            return critic["mlp"](features)[:, 0].numpy() / self._reward_gain

    def _list_choices(
        self, scores: np.ndarray, is_legal: np.ndarray, selected: int, first_column: int = 0
    ) -> list[tuple[str, float, bool]]:
        """Return (name, score, is_selected) of one component's best legal choices, by index."""
        ranking = [index for index in np.argsort(-scores, stable=True).tolist() if is_legal[index]]
        indices = list(dict.fromkeys([selected := int(selected), *ranking]))[:MAX_CHOICES]
        names = self._policy.metadata.action_names[first_column:]
        return [
            (names[index], _round(scores[index]), index == selected) for index in sorted(indices)
        ]

    def _iterate_probabilities(
        self, distribution: ActionDistribution, row: int, action: np.ndarray
    ) -> Iterator[tuple[str, float, bool]]:
        for component, (start, stop) in enumerate(pairwise(distribution.layout.boundaries)):
            weights = distribution.weights[row, start:stop]
            yield from self._list_choices(
                weights / weights.sum(), weights > 0, action[component], start
            )

    def _iterate_normals(
        self, distribution: ActionDistribution, row: int
    ) -> Iterator[tuple[str, float, float]]:
        """Yield (name, mean, standard deviation) of each continuous component."""
        if not (interface := self._policy.env_interface):
            return
        codec, layout = interface.action_codec, distribution.layout
        for index, (center, scale) in enumerate(zip(codec.center, codec.half_range, strict=True)):
            column = layout.boundaries[-1] + index
            mean = center + scale * distribution.log_weights[row, column]
            std = scale * distribution.weights[row, layout.mask_size + index]
            yield self._policy.metadata.action_names[column], _round(mean), _round(std)


def _round(value: float) -> float:
    return float(f"{value:.4g}")
