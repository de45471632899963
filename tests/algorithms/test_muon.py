"""The Muon optimiser, against a singular value decomposition and torch's Adam."""

import pytest
import torch

from combatrl.algorithms import BatchedPPOConfig
from combatrl.algorithms.core.muon import FlatMuon, orthogonalize_matrix


def orthogonalize_exactly(matrix):
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right


@pytest.mark.parametrize("shape", [(20, 64), (64, 20)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e6])
def test_orthogonalisation_sets_the_singular_values_to_one(shape, scale):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    error = orthogonalize_matrix(matrix * scale) - orthogonalize_exactly(matrix)
    assert torch.linalg.matrix_norm(error, 2) < 0.05


def test_a_matrix_without_a_gradient_does_not_move():
    assert not orthogonalize_matrix(torch.zeros(20, 20)).any()


def test_matrices_take_muons_step_and_other_parameters_take_adams():
    generator, shapes = torch.Generator().manual_seed(0), [(17, 64), (16, 64), (64,)]
    actual, expected = ([torch.zeros(s, requires_grad=True) for s in shapes] for _ in range(2))
    muon, adam = FlatMuon(torch.optim.Adam(actual, 0.1)), torch.optim.Adam(expected[1:], 0.1)
    momentum = torch.zeros(shapes[0])
    for _ in range(4):
        for parameter, reference in zip(actual, expected, strict=True):
            reference.grad = torch.randn(parameter.shape, generator=generator)
            parameter.grad += reference.grad
        torch.nn.utils.clip_grad_norm_(expected, 1)
        adam.step()
        previous = actual[0].detach().clone()
        muon.apply_gradient(1)

        torch.testing.assert_close(actual[1:], expected[1:])
        momentum = 0.9 * momentum + expected[0].grad
        direction = orthogonalize_exactly(expected[0].grad + 0.9 * momentum)
        step = previous - actual[0].detach()
        assert torch.linalg.matrix_norm(step / (0.1 * 64**0.5) - direction, 2) < 0.05
        assert step.square().mean().sqrt() == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize("use_muon", [False, True])
def test_use_muon_selects_the_optimizer(use_muon):
    config = BatchedPPOConfig().debugging(seed=0).env_runners(num_envs_per_env_runner=16)
    config.training(train_batch_size_per_learner=512, minibatch_size=512, num_epochs=1)
    algorithm = config.training(lr=0.01, use_muon=use_muon).build_algo()
    weight = algorithm.get_module().actor.mlp.layers[1].weight
    previous = weight.clone()
    algorithm.train()
    # Muon's singular values are lr * sqrt(64), which five iterations overshoot by at most 14.5%.
    singular_values = torch.linalg.svdvals(weight - previous)[:4].tolist()
    assert (singular_values == pytest.approx([0.08] * 4, rel=0.15)) == use_muon
