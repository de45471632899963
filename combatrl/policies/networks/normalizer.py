"""Running standardisation of observations."""

import torch
from torch import Tensor, nn

CLIP_LIMIT = 10.0
_VARIANCE_EPSILON = 1e-4
# The variance that rounding errors alone give a constant feature.
_MAX_CONSTANT_VARIANCE = 1e-12


def _convert_to_float(observations: Tensor) -> Tensor:
    return observations / 255 if observations.dtype == torch.uint8 else observations


class ObservationNormalizer(nn.Module):
    """Standardises each feature by the mean and variance of all observations given to `update`.

    A feature that has been constant maps to 0, because no weight was trained on its other values.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(1))
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("variance", torch.zeros(num_features))
        self.register_buffer("gain", torch.ones(num_features))
        self.register_buffer("offset", torch.zeros(num_features))

    def forward(self, observations: Tensor, columns: slice | None = None) -> Tensor:
        """With `columns`, the last axis of `observations` holds only those features."""
        offset, gain = (t if columns is None else t[columns] for t in (self.offset, self.gain))
        normalized = torch.addcmul(offset, _convert_to_float(observations), gain)
        return normalized.clamp_(-CLIP_LIMIT, CLIP_LIMIT)

    def update(self, observations: Tensor) -> None:
        observations = _convert_to_float(observations)
        mean = observations.mean(0)
        variance = (observations - mean).square_().mean(0)
        self.count += len(observations)
        fraction, delta = len(observations) / self.count, mean - self.mean
        self.variance += fraction * (variance - self.variance + (1 - fraction) * delta.square())
        self.mean += fraction * delta
        has_varied = self.variance > _MAX_CONSTANT_VARIANCE
        self.gain.copy_((self.variance + _VARIANCE_EPSILON).rsqrt() * has_varied)
        self.offset.copy_(-self.mean * self.gain)
