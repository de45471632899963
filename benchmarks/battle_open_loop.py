"""The network of `battle_open_loop.yaml`, which observes only the timestep."""

from torch import arange, nn

from combatrl.extend import add_network


@add_network("timestep")
class TimestepEncoder(nn.Module):
    """Returns the timestep one-hot, so that the linear head is a table of logits."""

    def __init__(self, observation_space, horizon):
        super().__init__()
        self.column, self.output_dim = observation_space.feature_names.index("time_left"), horizon
        self.register_buffer("timesteps", arange(horizon).float())

    def forward(self, observations):
        timesteps = ((1 - observations[:, self.column, None]) * self.output_dim).round()
        return (timesteps == self.timesteps).float()
