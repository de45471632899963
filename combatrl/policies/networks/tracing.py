"""Makes a plugin's network traceable to an ONNX model with a dynamic batch size."""

import sys
import warnings
from collections.abc import Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from combatrl.validation.errors import InputError

_CHECK_BATCH_SIZE = 5


@contextmanager
def prepare_for_tracing(network: nn.Module) -> Iterator[None]:
    """Disable the fused attention kernels, which ONNX lacks, and make `len(tensor)` traceable."""
    with ExitStack() as stack:
        mha = torch.backends.mha
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        # torch's own checks of shapes warn too, so `check_traced_model` replaces them.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for name in {type(module).__module__ for module in network.modules()}:
            namespace = getattr(sys.modules.get(name), "__dict__", {})
            if name.partition(".")[0] not in ("torch", "combatrl") and "len" not in namespace:
                namespace["len"] = _get_length
                stack.callback(namespace.pop, "len")
        yield


def check_traced_model(
    model: onnx.ModelProto, module: nn.Module, input_shapes: Mapping[str, tuple[int, ...]]
) -> None:
    """Compare `model` with `module`, on other inputs and another batch size than the trace's."""
    from onnx.reference import ReferenceEvaluator

    rng = np.random.default_rng(0)
    inputs = {
        name: rng.random((_CHECK_BATCH_SIZE, *shape), np.float32)
        for name, shape in input_shapes.items()
    }
    with torch.no_grad():
        expected = module(*map(torch.tensor, inputs.values()))
    try:
        actual = ReferenceEvaluator(model).run(None, inputs)
        for array, tensor in zip(actual, expected, strict=True):
            if tensor.is_floating_point():
                np.testing.assert_allclose(array, tensor, rtol=1e-3, atol=1e-4, strict=True)
    except (AssertionError, IndexError, TypeError, ValueError):
        raise InputError(
            "the traced model differs from the network on other inputs. Its forward must not "
            "branch on a tensor's values, or convert a tensor or the batch size to a Python number."
        ) from None


def _get_length(value: Sized) -> Any:
    """The builtin returns an int, which a trace would record as a constant."""
    return value.shape[0] if isinstance(value, Tensor) else len(value)
