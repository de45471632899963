"""Array operations that NumPy and torch spell differently, so that one rollout code serves both.

A rollout holds NumPy arrays on the CPU, and torch tensors on a device. Checking an experiment file
imports this module, and so it must not import torch.
"""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from combatrl.jit.devices import Array

if TYPE_CHECKING:
    import torch


def get_namespace(array: Array) -> Any:
    """Return `numpy` or `torch`, for the functions that both have, such as `where`."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def convert_like(tensor: "torch.Tensor", template: Array) -> Array:
    """Return `tensor` without its gradient, as a NumPy array if `template` is one."""
    return tensor.numpy(force=True) if isinstance(template, np.ndarray) else tensor.detach()


def take(array: Array, indices: Array, axis: int = 0) -> Array:
    """`indices` is one-dimensional, and not negative."""
    if isinstance(array, np.ndarray):
        return array.take(indices, axis)
    return array.index_select(axis, get_namespace(array).as_tensor(indices, device=array.device))


def flatnonzero(mask: Array) -> Array:
    return get_namespace(mask).where(mask.ravel())[0]


def create_generator(rng: np.random.Generator, device: "torch.device") -> "torch.Generator":
    """Return a generator on `device`, seeded from `rng`."""
    import torch

    return torch.Generator(device).manual_seed(int(rng.integers(1 << 63)))
