import pytest
import torch

from combatrl.algorithms.core.cpu_tuning import select_precision
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.networks.mlp import MLP


@pytest.mark.parametrize(
    ("setting", "has_instructions", "width", "minibatch_size", "expected"),
    [
        ("auto", True, 256, 2048, torch.bfloat16),
        ("auto", True, 64, 2048, torch.float32),
        ("auto", True, 256, 64, torch.float32),
        ("auto", False, 256, 2048, torch.float32),
        ("float32", True, 256, 2048, torch.float32),
    ],
)
def test_bfloat16_is_selected_only_if_native_and_faster(
    monkeypatch, setting, has_instructions, width, minibatch_size, expected
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_instructions})
    mlp = MLP(49, 10, Architecture(fcnet_hiddens=[width, width]), 1)
    assert select_precision(setting, torch.device("cpu"), mlp, minibatch_size) == expected
