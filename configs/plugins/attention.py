"""Attention over a combat's units, with an auxiliary loss that predicts the reward."""

import torch
from torch import nn

from combatrl.extend import add_loss, add_network


@add_network("attention")
class UnitAttention(nn.Module):
    def __init__(self, observation_space, width=32, num_heads=2):
        super().__init__()
        names = observation_space.feature_names
        self.unit_columns = [
            [column for column, name in enumerate(names) if name.startswith(prefix)]
            for prefix in ("ally_", "enemy1_", "enemy2_")
        ]
        self.embed_units = nn.ModuleList(nn.LazyLinear(width) for _ in self.unit_columns)
        self.embed_ego = nn.Sequential(nn.Linear(len(names), width), nn.ReLU())
        self.attention = nn.MultiheadAttention(width, num_heads, batch_first=True)
        self.output_dim = 2 * width
        self.mix = nn.Sequential(nn.Linear(2 * width, self.output_dim), nn.ReLU())
        self.reward_head = nn.Linear(self.output_dim, 1)

    def forward(self, observations):
        pairs = zip(self.embed_units, self.unit_columns, strict=True)
        units = torch.stack([embed(observations[:, columns]) for embed, columns in pairs], 1).relu()
        ego = self.embed_ego(observations)
        attended, _ = self.attention(ego[:, None], units, units, need_weights=False)
        return self.mix(torch.cat([ego, attended[:, 0]], 1))


@add_loss("reward_prediction")
def compute_reward_loss(module, minibatch, outputs):
    predictions = module.network.reward_head(outputs.embeddings)[:, 0]
    return nn.functional.mse_loss(predictions, minibatch.rewards)
