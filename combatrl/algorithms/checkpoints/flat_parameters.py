"""Migrates the BatchedPPO checkpoints in which each network's parameters were one flat vector.

That vector, `NETWORK.weights`, concatenates the network's tensors in a policy file's layout.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from combatrl.policies.tensor_layout import iterate_layouts

#: The prefix of the current `state_dict` keys for each flat vector, in the old optimiser's order.
_PREFIXES = {
    "actor.convolutions.weights": "actor.conv_encoder.",
    "actor.lstm.weights": "actor.lstm.",
    "actor.perceptron.weights": "actor.mlp.",
    "critic.weights": "critic.",
}
_ZERO_BIAS = "actor.lstm.cell.bias_hh"


def migrate_module_state(module: Any, state: Mapping[str, Any]) -> dict[str, Any]:
    """Return `state` under the current keys of `module`. A current state is unchanged.

    So is a vector that does not fit `module`, which the caller's check of the keys then reports.
    """
    migrated = dict(state)
    if "actor.perceptron.weights" not in state or not hasattr(module, "critic"):
        return migrated
    for key, prefix in _PREFIXES.items():
        if key in state and (arrays := _split_vector(module, prefix, state[key])):
            del migrated[key]
            migrated |= arrays
    if (bias := migrated.get("actor.lstm.cell.bias_ih")) is not None:
        migrated[_ZERO_BIAS] = np.zeros_like(bias)
    return migrated


def migrate_optimizer_state(module: Any, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return Adam's `state_dict` with an entry for each trainable parameter of `module`."""
    names = [name for name, parameter in module.named_parameters() if parameter.requires_grad]
    prefixes = [p for p in _PREFIXES.values() if any(name.startswith(p) for name in names)]
    (group,) = state["param_groups"]
    # Each network now has at least a weight and a bias.
    if len(group["params"]) != len(prefixes):
        return state
    entries: dict[int, dict[str, np.ndarray]] = {}
    for index, flat_entry in state["state"].items():
        for moment in ("exp_avg", "exp_avg_sq"):
            for name, array in _split_vector(module, prefixes[index], flat_entry[moment]).items():
                entry = entries.setdefault(
                    names.index(name), {"step": np.array(flat_entry["step"])}
                )
                entry[moment] = array
    return {"state": entries, "param_groups": [group | {"params": list(range(len(names)))}]}


def _split_vector(module: Any, prefix: str, vector: np.ndarray) -> dict[str, np.ndarray]:
    """Return the tensors whose keys start with `prefix`, or nothing if `vector` does not fit."""
    network_name = prefix.partition(".")[0]
    layouts = [
        (key, [tensor.shape[axis] for axis in layout.axes or ()], layout)
        for name, tensor, layout in iterate_layouts(getattr(module, network_name))
        if (key := f"{network_name}.{name}").startswith(prefix)
    ]
    sizes = [math.prod(shape) for _, shape, _ in layouts]
    if sum(sizes) != len(vector):
        return {}
    parts = np.split(vector, np.cumsum(sizes)[:-1])
    return {
        key: layout.from_stored(part.reshape(shape))
        for (key, shape, layout), part in zip(layouts, parts, strict=True)
    }
