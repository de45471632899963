"""A plugin whose network uses every torch feature that needs special handling."""

import torch
from torch import nn

from combatrl.extend import add_loss, add_network


@add_network("mixed")
class MixedNetwork(nn.Module):
    def __init__(self, observation_space, width=8):
        super().__init__()
        self.output_dim = width
        self.embed = nn.LazyLinear(3 * width)
        self.batch_norm = nn.BatchNorm1d(3 * width)
        layer = nn.TransformerEncoderLayer(width, 2, width, dropout=0.2, batch_first=True)
        self.transformer = nn.TransformerEncoder(layer, 1)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(3))
        self.register_buffer("call_count", torch.tensor(0))
        self.frozen = nn.Linear(width, width).requires_grad_(False)
        self.first, self.tied = nn.Linear(width, width), nn.Linear(width, width)
        self.tied.weight = self.first.weight
        self.head = nn.Linear(width, 1)

    def forward(self, observations):
        if self.training:
            self.call_count = self.call_count + 1
        tokens = self.batch_norm(self.embed(observations)).view(len(observations), 3, -1)
        pooled = self.transformer(tokens, self.mask, is_causal=False).mean(1)
        return self.tied(self.first(self.frozen(pooled)).tanh())


@add_loss("head_error")
def compute_head_error(module, minibatch, outputs):
    return (module.network.head(outputs.embeddings) - 3).square().mean()
