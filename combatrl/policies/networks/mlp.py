"""The multilayer perceptron at the end of the actor and of the critic."""

import math
from contextlib import nullcontext
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.networks.bfloat16_mlp import run_bfloat16_mlp

LAYER_NORM_EPSILON = 1e-5


def initialize_layer[Layer: (nn.Linear, nn.Conv2d)](
    layer: Layer, gain: float = math.sqrt(2)
) -> Layer:
    """Give `layer` orthogonal weights and a zero bias, and return it."""
    assert layer.bias is not None
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    """The activation follows every layer but the last. An optional LayerNorm precedes it.

    `log_std` holds `log_std_count` further outputs, which are learned but ignore the inputs.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        architecture: Architecture,
        output_gain: float,
        log_std_count: int = 0,
    ) -> None:
        super().__init__()
        self.input_size, self.activation = input_size, architecture.fcnet_activation
        self.has_layer_norm = architecture.fcnet_use_layernorm
        sizes = (input_size, *architecture.fcnet_hiddens)
        self.layers = nn.ModuleList(initialize_layer(nn.Linear(*pair)) for pair in pairwise(sizes))
        self.layers.append(initialize_layer(nn.Linear(sizes[-1], output_size), output_gain))
        self.log_std = nn.Parameter(torch.zeros(log_std_count)) if log_std_count else None
        self.parameter_count = sum(parameter.numel() for parameter in self.parameters())

    def forward(self, features: Tensor) -> Tensor:
        """Return float32 outputs, computed in the dtype of `features`."""
        outputs = self._run_layers(features)
        if self.log_std is None:
            return outputs
        return torch.cat([outputs, self.log_std.expand(outputs.shape[0], -1)], 1)

    def compute_hidden(self, features: Tensor) -> Tensor:
        """Return the input of the last layer."""
        for layer in list(self.layers)[:-1]:
            features = layer(features)
            if self.has_layer_norm:
                size = cast(nn.Linear, layer).out_features
                features = torch.layer_norm(features, [size], eps=LAYER_NORM_EPSILON)
            features = getattr(torch, self.activation)(features)
        return features

    def _run_layers(self, features: Tensor) -> Tensor:
        if features.is_cpu and features.dtype == torch.bfloat16 and not self.has_layer_norm:
            return run_bfloat16_mlp(features, list(self.layers.parameters()), self.activation)
        is_bfloat16 = features.dtype == torch.bfloat16
        with torch.autocast(features.device.type, torch.bfloat16) if is_bfloat16 else nullcontext():
            return self.layers[-1](self.compute_hidden(features)).float()
