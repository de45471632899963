"""Builds a plugin's network, and checks that it can be trained and stored."""

import inspect
import os
import traceback
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch
from gymnasium.spaces import Space
from torch import Tensor, nn

from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.plugin_registry import PLUGIN_NETWORKS, resolve_network_name
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors

MAX_OUTPUT_DIM = 1 << 16
#: The batch size of the trial forward pass. It is unlikely to equal the size of another axis.
TRIAL_BATCH_SIZE = 23
_TORCH_DIRECTORY = os.path.dirname(torch.__file__) + os.sep


def build_plugin_network(architecture: Architecture, space: Space[Any], inputs: Any) -> nn.Module:
    """Return the network in evaluation mode. Running it on `inputs` initialises lazy layers."""
    assert architecture.network
    name = resolve_network_name(architecture.network)
    network_class = PLUGIN_NETWORKS[name]
    with prefix_errors("network_config"):
        _check_arguments(network_class, architecture.network_config)
    with prefix_errors(f"the network {name}"):
        network = _call(network_class, "__init__", space, **architecture.network_config)
        network.eval()
        with torch.no_grad():
            outputs = _call(network, "forward", inputs)
        _check_outputs(network, outputs)
        _check_tensors(network)
    return network


def _call(function: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Report an exception in the user's code with the innermost line that is not torch's."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frame for frame in frames if not frame.filename.startswith(_TORCH_DIRECTORY)][-1]
        location = f" at {frame.filename}:{frame.lineno}" * (frame.filename != __file__)
        raise InputError(f"{name} raised {type(error).__name__}{location}: {error}") from error


def _check_arguments(network_class: type, config: Mapping[str, Any]) -> None:
    parameters = list(inspect.signature(network_class).parameters.values())[1:]
    keywords = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    names = [parameter.name for parameter in keywords]
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        for key in (key for key in config if key not in names):
            raise make_unknown_name_error("key", key, names)
    for parameter in keywords:
        if parameter.default is parameter.empty and parameter.name not in config:
            raise InputError(f"{parameter.name}: is required.")


def _check_outputs(network: nn.Module, outputs: Any) -> None:
    size = getattr(network, "output_dim", None)
    if not (isinstance(size, Integral) and 1 <= int(size) <= MAX_OUTPUT_DIM):
        raise InputError(
            f"must set self.output_dim to an integer from 1 to {MAX_OUTPUT_DIM:,}; got {size!r}."
        )
    if not isinstance(outputs, Tensor):
        raise InputError(f"forward must return one tensor; got a {type(outputs).__name__}.")
    if outputs.shape != (TRIAL_BATCH_SIZE, size) or outputs.dtype != torch.float32:
        raise InputError(
            f"forward must return float32 [batch, output_dim] = [{TRIAL_BATCH_SIZE}, {size}]; "
            f"got {outputs.dtype} {list(outputs.shape)}."
        )


def _check_tensors(network: nn.Module) -> None:
    for name, tensor in network.state_dict(keep_vars=True).items():
        if not isinstance(tensor, Tensor):
            raise InputError(f"its state_dict may hold only tensors; {name} is {tensor!r}.")
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"forward does not use the lazy tensor {name}. Give its input size.")
        if tensor.is_floating_point() and tensor.dtype != torch.float32:
            raise InputError(f"{name} must be float32; got {tensor.dtype}.")
