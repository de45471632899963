"""Converts between a network's `state_dict` and the tensor names and layouts of policy files."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

StoredArrays = dict[str, np.ndarray]


class TensorLayout(NamedTuple):
    stored_name: str
    #: The order of torch's axes in the stored tensor. None keeps it.
    axes: tuple[int, ...] | None
    #: torch orders the LSTM's gates input, forget, candidate, output. Files swap the last two.
    has_gates: bool = False

    def to_stored(self, array: np.ndarray) -> np.ndarray:
        return self._swap_gates(array).transpose(self.axes or range(array.ndim)).copy()

    def from_stored(self, array: np.ndarray) -> np.ndarray:
        return self._swap_gates(array.transpose(np.argsort(self.axes or range(array.ndim)))).copy()

    def _swap_gates(self, array: np.ndarray) -> np.ndarray:
        if not self.has_gates:
            return array
        input_gate, forget_gate, third_gate, fourth_gate = np.split(array, 4)
        return np.concatenate([input_gate, forget_gate, fourth_gate, third_gate])


#: By pattern of `state_dict` keys. An RNN's `bias_hh` is always zero, and is not stored.
_LAYOUTS = {
    r"(scaler\.\w+)": TensorLayout(r"\1", (0,)),
    r"(keys|logits)": TensorLayout(r"table.\1", None),
    r"((?:entity_)?encoder\..+|gru\..+(?<!bias_hh))": TensorLayout(r"\1", None),
    r"conv_encoder\.layers\.(\d+)\.weight": TensorLayout(r"filters.\1.weight", (0, 2, 3, 1)),
    r"conv_encoder\.layers\.(\d+)\.bias": TensorLayout(r"filters.\1.bias", (0,)),
    r"lstm\.projection\.weight": TensorLayout("lstm.narrowing.weight", (1, 0)),
    r"lstm\.projection\.bias": TensorLayout("lstm.narrowing.bias", (0,)),
    r"lstm\.cell\.weight_ih": TensorLayout("lstm.input.weight", (1, 0), has_gates=True),
    r"lstm\.cell\.weight_hh": TensorLayout("lstm.output.weight", (1, 0), has_gates=True),
    r"lstm\.cell\.bias_ih": TensorLayout("lstm.bias", (0,), has_gates=True),
    r"(?:mlp\.)?(layers\.\d+\.weight)": TensorLayout(r"\1", (1, 0)),
    r"mlp\.log_std": TensorLayout("log_std", (0,)),
    r"(?:mlp\.)?(layers\.\d+\.bias)": TensorLayout(r"\1", (0,)),
}


def iterate_layouts(network: nn.Module) -> Iterator[tuple[str, Tensor, TensorLayout]]:
    """Yield the key, value and layout of each stored tensor of an `ActorNetwork` or a critic."""
    for key, value in network.state_dict().items():
        for pattern, layout in _LAYOUTS.items():
            if match := re.fullmatch(pattern, key):
                yield key, value, layout._replace(stored_name=match.expand(layout.stored_name))


def export_arrays(network: nn.Module) -> StoredArrays:
    """Return copies of the network's tensors, as a policy file stores them."""
    return {
        layout.stored_name: layout.to_stored(value.numpy(force=True))
        for _, value, layout in iterate_layouts(network)
    }


def load_arrays(network: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """The inverse of `export_arrays`."""
    for _, value, layout in iterate_layouts(network):
        value.copy_(torch.from_numpy(layout.from_stored(arrays[layout.stored_name])))
