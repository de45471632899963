"""The convolutional encoder of `planes` and `rgb` observations."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from combatrl.policies.networks.architecture import ConvFilter, ImageShape
from combatrl.policies.networks.mlp import initialize_layer

#: Input values in one pass. More would not fit in the CPU's cache as floats.
_CHUNK_SIZE = 1 << 19


class ConvEncoder(nn.Module):
    """ReLU follows each layer. Inputs and outputs are flattened with channels last."""

    def __init__(self, image_shape: ImageShape, conv_filters: Sequence[ConvFilter]) -> None:
        super().__init__()
        self.layers, shape = nn.ModuleList(), image_shape
        #: The outputs of all layers together, for one image.
        self.activation_count = 0
        for spec in conv_filters:
            stride = 1 if spec.kernel == 1 else spec.stride
            layer = nn.Conv2d(shape[2], spec.channels, spec.kernel, stride, spec.padding)
            self.layers.append(initialize_layer(layer))
            shape = spec.compute_output_shape(shape)
            self.activation_count += math.prod(shape)
        self.image_shape, self.conv_filters = image_shape, conv_filters
        self.input_size, self.output_size = math.prod(image_shape), math.prod(shape)

    def forward(self, images: Tensor) -> Tensor:
        """Map `[rows, input_size]` to `[rows, output_size]`. uint8 values are divided by 255."""
        if not images.is_cpu or torch.jit.is_tracing():
            return self._encode_chunk(images)
        chunks = images.split(max(1, _CHUNK_SIZE // self.input_size))
        return torch.cat([self._encode_chunk(chunk) for chunk in chunks])

    def _encode_chunk(self, images: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            images = images.float().mul_(1 / 255)
        planes = images.reshape(-1, *self.image_shape).permute(0, 3, 1, 2)
        for layer, spec in zip(self.layers, self.conv_filters, strict=True):
            # oneDNN's weight gradient of a strided 1 x 1 kernel is wrong with under 8 channels.
            if spec.kernel == 1 and spec.stride > 1:
                planes = planes[:, :, :: spec.stride, :: spec.stride]
            planes = layer(planes).relu_()
        return planes.permute(0, 2, 3, 1).flatten(1)
