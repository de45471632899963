from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from combatrl import InputError
from combatrl.algorithms.core.adam import FlatAdam
from combatrl.algorithms.core.autograd_pass import Minibatch, NetworkOutputs
from combatrl.algorithms.core.returns import estimate_advantages
from combatrl.algorithms.ppo.algorithm import BatchedPPOLearner, Targets
from combatrl.games.action_layout import ActionLayout


def test_advantages_bootstrap_a_truncation_but_not_a_termination():
    # Three envs with the same rewards and values. At the middle step the second terminates, and
    # the third is truncated in a state worth 20.
    rewards = np.tile(np.float32([1, 2, 3])[:, None, None], (1, 3, 1))
    values = np.tile(np.float32([4, 6, 8, 10])[:, None, None], (1, 3, 1))
    terminated, truncated = np.zeros((2, 3, 3), bool)
    terminated[1, 1] = truncated[1, 2] = True
    advantages = estimate_advantages(
        rewards, values, terminated, truncated, np.array([[1, 2]]), np.float32([[20]]), 0.5, 0.5
    )
    assert advantages[..., 0].T.tolist() == [[0, 0, 0], [-1, -4, 0], [1.5, 6, 0]]


@pytest.mark.parametrize("layout", [ActionLayout((6,)), ActionLayout((3, 4), 2)])
def test_the_loss_and_its_gradient_agree_with_autograd(layout):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    logits = torch.randn(300, layout.mask_size + layout.continuous_count, requires_grad=True)
    masks, actions, log_probs, entropy = torch.rand(300, layout.mask_size) < 0.7, [], 0, 0
    for start, stop in pairwise(layout.boundaries):
        actions.append(torch.randint(stop - start, (300,)))
        masks[range(300), start + actions[-1]] = True
        component = Categorical(logits=logits[:, start:stop] - 1e9 * ~masks[:, start:stop])
        log_probs += component.log_prob(actions[-1])
        entropy += component.entropy().mean()
    for column in range(layout.boundaries[-1], layout.mask_size):
        component = Normal(logits[:, column], logits[:, column + layout.continuous_count].exp())
        actions.append(component.sample())
        log_probs += component.log_prob(actions[-1]) * masks[:, column]
        entropy += (component.entropy() * masks[:, column]).mean()
    actions, masks = (
        torch.column_stack(actions).numpy().astype(layout.dtype),
        np.int8(masks.numpy()),
    )
    old_log_probs = np.float32(log_probs.detach().numpy() + rng.normal(0, 0.4, 300))
    advantages = np.float32(rng.normal(size=300))

    ratios = (log_probs - torch.tensor(old_log_probs)).exp()
    weights = torch.tensor(advantages)
    loss = -torch.min(ratios * weights, ratios.clamp(0.8, 1.2) * weights).mean()
    values, returns = torch.randn(300, 1, requires_grad=True), torch.randn(300)
    value_loss = (values[:, 0] - returns).square().mean()
    expected = loss + 0.7 * value_loss - 0.3 * entropy

    rows = rng.permutation(300)
    columns = masks[rows], actions[rows], old_log_probs[rows]
    minibatch = Minibatch(rows, None, None, rows, *columns, rows[:, None])
    targets = Targets(
        actions, old_log_probs, advantages, returns.numpy(), *np.float32([0.2, 0.3, 0.7])
    )
    outputs = NetworkOutputs(logits[rows], values[rows])
    actual, metrics = BatchedPPOLearner.row_loss.compute_loss(minibatch, outputs, targets, layout)
    divergence = (ratios - 1 - ratios.log()).mean()
    terms = {
        "policy_loss": loss,
        "entropy": entropy,
        "mean_kl_loss": divergence,
        "vf_loss": value_loss,
    }
    assert metrics == pytest.approx({name: term.item() for name, term in terms.items()}, rel=1e-4)
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    grads = [torch.autograd.grad(0.5 * scalar, [logits, values]) for scalar in (actual, expected)]
    torch.testing.assert_close(*grads, atol=5e-8, rtol=0)


@pytest.mark.parametrize("optimizer_class", [torch.optim.AdamW, torch.optim.SGD])
def test_flat_adam_rejects_an_optimizer_that_it_would_not_reproduce(optimizer_class):
    with pytest.raises(InputError, match="must be Adam"):
        FlatAdam(optimizer_class([torch.ones(1, requires_grad=True)]))


def test_flat_adam_equals_torchs_clipping_and_adam():
    torch.manual_seed(0)
    actual, expected = ([torch.ones(size, requires_grad=True) for size in (5, 3)] for _ in range(2))
    actual_adam, expected_adam = (
        FlatAdam(torch.optim.Adam(actual, 0.1)),
        torch.optim.Adam(expected, 0.1),
    )
    for scale in (3, 0.1, 5, 0.2):
        for parameter, reference in zip(actual, expected, strict=True):
            parameter.grad += torch.randn_like(parameter) * scale
            reference.grad = parameter.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(expected, 1)
        expected_adam.step()
        assert actual_adam.apply_gradient(1) == pytest.approx(norm.item())
        torch.testing.assert_close(actual, expected)
