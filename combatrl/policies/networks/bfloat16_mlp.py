"""An MLP's forward and backward pass in bfloat16 on the CPU, as one autograd operation.

It uses oneDNN's fused linear layer, which accumulates in float32. Only `MLP` calls it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from combatrl.jit.decorators import kernel

# oneDNN generates machine code for each matrix shape, so row counts are padded to a multiple.
_ROW_MULTIPLE = 128


def run_bfloat16_mlp(features: Tensor, parameters: Sequence[Tensor], activation: str) -> Tensor:
    """Return float32 outputs. `parameters` alternates between each layer's weight and bias."""
    return _BFloat16MLP.apply(features, activation, *parameters)


class _BFloat16MLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, activation: str, *parameters: Tensor) -> Tensor:
        converted = [parameter.bfloat16() for parameter in parameters]
        ctx.weights, ctx.activation, inputs = converted[::2], activation, [_pad_rows(features)]
        activations = [activation] * (len(ctx.weights) - 1) + ["none"]
        for layer in zip(ctx.weights, converted[1::2], activations, strict=True):
            inputs.append(torch.ops.mkldnn._linear_pointwise.default(inputs[-1], *layer, [], ""))
        *ctx.inputs, outputs = inputs
        return outputs[: len(features)].float()

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, reversed_grads = _pad_rows(output_grad.contiguous().bfloat16()), []
        for index in reversed(range(len(ctx.weights))):
            inputs = ctx.inputs[index]
            reversed_grads += [grad.sum(0).float(), (grad.T @ inputs).float()]
            if index or ctx.needs_input_grad[0]:
                grad = grad @ ctx.weights[index]
            if index and ctx.activation == "relu":
                _mask_nonpositive(grad.view(torch.int16).numpy(), inputs.view(torch.int16).numpy())
            elif index:
                torch.ops.aten.tanh_backward(grad, inputs, grad_input=grad)
        feature_grad = grad[: len(output_grad)] if ctx.needs_input_grad[0] else None
        return feature_grad, None, *reversed(reversed_grads)


def _pad_rows(rows: Tensor) -> Tensor:
    padding = -len(rows) % _ROW_MULTIPLE
    return torch.cat([rows, rows.new_zeros(padding, rows.shape[1])]) if padding else rows


@kernel
def _mask_nonpositive(grad_bits: np.ndarray, output_bits: np.ndarray) -> None:
    """A bfloat16 is positive exactly when its bits, read as an int16, are."""
    for row in range(len(grad_bits)):
        for column in range(grad_bits.shape[1]):
            grad_bits[row, column] *= output_bits[row, column] > 0
