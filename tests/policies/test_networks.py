from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.utils import prune

from combatrl.games.action_layout import ActionLayout
from combatrl.policies.distribution import ActionDistribution
from combatrl.policies.fused import network
from combatrl.policies.fused.layout import Layout
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.networks.mlp import MLP
from combatrl.policies.networks.normalizer import ObservationNormalizer


def randomize_parameters(network, std):
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=std)


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="needs a newer CPU")
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("row_count", "output_size"), [(256, 10), (300, 1)])
def test_bfloat16_approximates_float32_outputs_and_gradients(activation, row_count, output_size):
    torch.manual_seed(0)
    mlp = MLP(7, output_size, Architecture(fcnet_activation=activation), 1)
    randomize_parameters(mlp, 0.2)
    inputs, output_grads = torch.randn(row_count, 7).bfloat16(), torch.randn(row_count, output_size)
    actual, expected = mlp(inputs), mlp(inputs.float())
    assert 0 < (actual - expected).norm() < 0.02 * expected.norm()
    actual, expected = (
        nn.utils.parameters_to_vector(torch.autograd.grad(y, [*mlp.parameters()], output_grads))
        for y in (actual, expected)
    )
    assert 0 < (actual - expected).norm() < 0.1 * expected.norm()


def test_mlp_runs_on_other_devices():
    mlp = MLP(7, 3, Architecture(), 1).to("meta")
    mlp(torch.zeros(5, 7, device="meta")).sum().backward()
    shapes = [parameter.grad.shape for parameter in mlp.parameters()]
    assert shapes == [(64, 7), (64,), (64, 64), (64,), (3, 64), (3,)]


def test_normalizer_standardises_by_all_updates_and_zeroes_constants():
    torch.manual_seed(0)
    data = torch.randn(3000, 3) * torch.tensor([2, 0.5, 0]) + torch.tensor([5, -1, 0.7])
    data[:1000, 0] += 3
    normalizer = ObservationNormalizer(3)
    for batch in data.split([1000, 1500, 500]):
        normalizer.update(batch)
    assert normalizer(data).mean(0).tolist() == pytest.approx([0, 0, 0], abs=1e-4)
    assert normalizer(data).std(0).tolist() == pytest.approx([1, 1, 0], abs=1e-3)
    assert normalizer(torch.tensor([[1e6, -1e6, 0.0]])).tolist() == [[10, -10, 0]]


def test_acting_follows_changes_to_the_module():
    torch.manual_seed(0)
    actor, observations = ActorNetwork(100, 3, Architecture()), torch.randn(50, 100)
    observations[:, 5:90] = 0.5

    def replace_layer(layer):
        actor.mlp.layers[1] = layer

    for change in (
        lambda: randomize_parameters(actor, 0.2),
        lambda: actor.scaler.update(observations),
        lambda: actor.mlp.layers[0].weight.data.neg_(),
        lambda: actor.scaler.update(observations.add_(torch.randn(50, 100))),
        lambda: replace_layer(nn.Linear(64, 64)),
        lambda: replace_layer(nn.Sequential(nn.Linear(64, 64), nn.Sigmoid())),
    ):
        change()
        actual = actor.probabilities(observations.numpy(), np.ones((50, 3), np.int8))
        assert actual == pytest.approx(actor(observations)[0].softmax(1).detach().numpy(), abs=1e-5)


@pytest.mark.parametrize(
    "modify",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        lambda layer: layer.register_forward_hook(lambda _, inputs, outputs: -outputs),
        lambda layer: layer.register_parameter("bias", None),
    ],
)
def test_acting_follows_hooks_and_a_removed_bias(modify):
    actor, observations = ActorNetwork(10, 3, Architecture()), torch.randn(5, 10)
    actor.probabilities(observations.numpy(), np.ones((5, 3), np.int8))
    modify(actor.mlp.layers[1])
    actual = actor.probabilities(observations.numpy(), np.ones((5, 3), np.int8))
    assert actual == pytest.approx(actor(observations)[0].softmax(1).detach().numpy(), abs=1e-6)


def test_a_backward_hook_disables_the_fused_pass():
    actor = ActorNetwork(10, 3, Architecture())
    assert network.is_fusable(actor.get_modules())
    actor.mlp.register_full_backward_hook(lambda *_: None)
    assert not network.is_fusable(actor.get_modules())


@pytest.mark.parametrize(("channels", "expected"), [(4, True), (16, False)])
def test_large_feature_maps_disable_the_fused_pass(channels, expected):
    architecture = Architecture(conv_filters=[[channels, 3, 1], [4, 8, 8]])
    actor = ActorNetwork(88 * 88 * 3, 3, architecture, (88, 88, 3))
    assert network.is_fusable(actor.get_modules()) == expected


def test_a_thread_can_act_while_another_builds_the_layout(monkeypatch):
    actor, results = ActorNetwork(10, 3, Architecture()), []
    inputs = np.ones((5, 10), np.float32), np.ones((5, 3), np.int8)

    def build_layout(*arguments):
        monkeypatch.setattr(network, "Layout", Layout)
        with ThreadPoolExecutor(1) as executor:
            results.append(executor.submit(actor.probabilities, *inputs).result())
        return Layout(*arguments)

    monkeypatch.setattr(network, "Layout", build_layout)
    assert np.array_equal(actor.probabilities(*inputs), *results)


def test_sampling_follows_the_masked_softmax():
    uniforms = (np.arange(1000) + 0.5) / 1000
    logits = np.tile(np.log(np.float32([1, 900, 3, 6, 50])), (1000, 1))
    distribution = ActionDistribution.from_logits(
        logits, np.tile(np.int8([1, 0, 1, 1, 0]), (1000, 1))
    )
    actions, log_probs = distribution.sample(uniforms)
    assert np.bincount(actions, minlength=5).tolist() == [100, 0, 300, 600, 0]
    assert np.exp(log_probs) == pytest.approx(np.array([0.1, 0, 0.3, 0.6])[actions])
    assert set(distribution.select_actions(None)) == {3}


def test_components_are_independent_and_continuous_ones_are_normal():
    count, layout = 20_000, ActionLayout((2, 3), 3)
    logits = np.float32([*np.log([1, 3, 1, 5, 1]), 0.5, -2, 7, *np.log([2, 0.1, 1])])
    masks = np.tile(np.int8([1, 1, 1, 0, 1, 1, 1, 0]), (count, 1))
    distribution = ActionDistribution.from_logits(np.tile(logits, (count, 1)), masks, layout)
    actions, log_probs = distribution.sample(np.random.default_rng(0).random(count))
    assert set(actions[:, 1]) == {0, 2}
    assert not actions[:, 4].any()
    assert actions[:, :2].mean(0) == pytest.approx([0.75, 1], abs=0.02)
    assert abs(np.corrcoef(actions[:, :4].T) - np.eye(4)).max() < 0.03
    normal = stats.norm([0.5, -2], [2, 0.1])
    assert stats.kstest(normal.cdf(actions[:, 2:4]).ravel(), "uniform").pvalue > 0.01
    choice_probs = np.where(actions[:, 0], 0.75, 0.25) / 2
    expected = np.log(choice_probs) + normal.logpdf(actions[:, 2:4]).sum(1)
    assert log_probs == pytest.approx(expected, abs=1e-4)
    assert distribution.select_actions(None)[0].tolist() == [1, 0, 0.5, -2, 0]


def test_extreme_uniforms_and_logits_sample_no_illegal_action():
    logits = np.tile(np.float32([1e30, -1e30, -1e30, 1e30]), (2, 1))
    distribution = ActionDistribution.from_logits(logits, np.int8([[0, 1, 1, 0]] * 2))
    assert distribution.sample(np.array([0, np.nextafter(1, 0)]))[0].tolist() == [1, 2]
