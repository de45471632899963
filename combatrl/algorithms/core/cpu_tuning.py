"""CPU-dependent choices, and overrides of process-wide defaults that slow a small network."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.utils.deterministic

from combatrl.jit.threads import use_threads
from combatrl.policies.networks.mlp import MLP
from combatrl.policies.threads import limit_torch_threads
from combatrl.validation.errors import InputError

#: An estimate of where bfloat16 in torch becomes faster than the fused float32 pass.
_MIN_BFLOAT16_WEIGHTS = 256 * 256
_MIN_BFLOAT16_ROWS = 256


def select_precision(
    setting: str, device: torch.device, mlp: MLP, minibatch_size: int
) -> torch.dtype:
    """`auto` selects bfloat16 only on a CPU with native instructions, and for wide layers.

    A LayerNorm has no fused bfloat16 pass, so its network stays in float32.
    """
    is_cpu = device.type == "cpu"
    if setting == "bfloat16" and is_cpu and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        raise InputError("precision: this CPU does not support bfloat16. Use auto or float32.")
    if setting != "auto":
        return getattr(torch, setting)
    is_native = is_cpu and torch.cpu.get_capabilities().get("avx512_bf16")
    weight_count = sum(parameter.numel() for parameter in mlp.layers[1:].parameters())
    is_wide = weight_count >= _MIN_BFLOAT16_WEIGHTS and minibatch_size >= _MIN_BFLOAT16_ROWS
    return torch.bfloat16 if is_native and is_wide and not mlp.has_layer_norm else torch.float32


def raise_mmap_threshold() -> None:
    """Stop glibc from unmapping each batch's arrays, whose pages would then fault in again.

    glibc raises its threshold to the size of the largest block freed so far, up to 32 MB.
    """
    np.empty(31 << 20, np.uint8)


@contextmanager
def configure_threads(count: int | None, multiplication_count: int = 0) -> Iterator[None]:
    """Give kernels `count` threads, and torch too for a pass of `multiplication_count`."""
    settings: Any = torch.utils.deterministic
    was_filling = settings.fill_uninitialized_memory
    # A seed makes RLlib turn on deterministic algorithms, which fill each new tensor with NaN.
    settings.fill_uninitialized_memory = False
    try:
        with use_threads(count), limit_torch_threads(multiplication_count, count):
            yield
    finally:
        settings.fill_uninitialized_memory = was_filling
