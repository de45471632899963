"""The fused pass against torch's modules and autograd, on random networks and rollouts."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from combatrl.algorithms import BatchedPPOConfig
from combatrl.algorithms.core.adam import FlatAdam
from combatrl.algorithms.core.autograd_pass import AutogradPass
from combatrl.algorithms.core.fused_pass import FusedPass
from combatrl.algorithms.core.module import ActorCritic
from combatrl.algorithms.core.plan import StageLayout
from combatrl.algorithms.core.rollout import Rollout
from combatrl.algorithms.core.rollout_buffer import NO_ROW, RecurrentRolloutBuffer, RolloutBuffer
from combatrl.algorithms.ppo.algorithm import BatchedPPOLearner, Targets
from combatrl.algorithms.q_learning import pqn
from combatrl.games.battle import observations as battle
from combatrl.games.combat import entities as combat
from combatrl.jit.threads import use_threads

NUM_AGENTS = 2


def create_module(rng, has_image, rnn, view_count, **overrides):
    settings = {
        "fcnet_hiddens": rng.integers(1, 45, rng.integers(0, 4)).tolist(),
        "fcnet_activation": str(rng.choice(["relu", "tanh"])),
        "fcnet_use_layernorm": bool(rng.integers(2)),
        "critic_views": view_count,
    }
    num_features = int(rng.choice([1, 5, 8, 13, 70]))
    if has_image:
        shape = (*rng.integers(5, 9, 2).tolist(), int(rng.integers(1, 4)))
        filters = [rng.integers(1, (9, 4, 3)).tolist() for _ in range(rng.integers(1, 3))]
        settings |= {"image_shape": shape, "conv_filters": filters}
        num_features = int(np.prod(shape) + rng.choice([0, 3]))
    if rnn:
        settings |= {"network": rnn, "lstm_cell_size": int(rng.integers(1, 20))}
    module = ActorCritic(
        observation_space=Box(0, 1, (num_features,)),
        action_space=Discrete(rng.integers(2, 12)),
        model_config=settings | overrides,
    )
    randomize_parameters(module)
    return module


def randomize_parameters(module):
    for parameter in module.get_modules().list_parameters():
        torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)


def create_rollout(rng, module, has_image, agent_count=NUM_AGENTS):
    shape = (*rng.integers(2, (12, 60)), agent_count)
    observations = rng.normal(size=(shape[0] + 1, *shape[1:], *module.observation_space.shape))
    observations[..., 1::3] = 0.5
    observations = np.uint8(observations % 1 * 256) if has_image else np.float32(observations)
    vectors = observations.reshape(-1, observations.shape[-1])[:, module.actor.image_size :]
    if entities := module.actor.entity_encoder:
        flags = entities.list_scaler_columns() < 0
        vectors[:, flags] = rng.random((len(vectors), flags.sum())) < 0.6
        entities.update_normalizer(module.actor.scaler, torch.from_numpy(vectors))
    else:
        module.actor.scaler.update(torch.from_numpy(vectors))
    actions = rng.integers(module.action_space.n, size=shape)
    masks = rng.random((*shape, module.action_space.n)) < rng.choice([0, 0.6], (*shape, 1))
    np.put_along_axis(masks, actions[..., None], True, -1)
    truncated = rng.random(shape[:2]) < 0.1
    return Rollout(
        observations=observations,
        masks=np.int8(masks),
        policy_indices=np.int16(rng.choice([0, -1], shape, p=[0.9, 0.1])),
        is_decision=masks.sum(-1) > 1,
        actions=actions,
        action_log_probs=np.log(np.float32(rng.uniform(0.1, 0.6, shape))),
        rewards=np.zeros(shape, np.float32),
        terminated=np.zeros_like(truncated),
        truncated=truncated,
        hidden_states=np.float32(rng.normal(size=(*shape[1:], module.actor.memory_size))),
        final_observations=observations[1:][truncated],
        final_indices=np.argwhere(truncated),
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_centralised", [False, True])
@pytest.mark.parametrize("rnn", [None, "lstm", "gru"])
@pytest.mark.parametrize("has_image", [False, True])
def test_outputs_and_gradients_equal_torchs(has_image, rnn, is_centralised, seed):
    rng = np.random.default_rng([has_image, len(rnn or ""), is_centralised, seed])
    torch.manual_seed(seed)
    module = create_module(rng, has_image, rnn, NUM_AGENTS if is_centralised else 1)
    assert_passes_are_equal(rng, module, create_rollout(rng, module, has_image), is_centralised)


@pytest.mark.parametrize(
    ("build_layout", "slot_counts", "rnn", "is_centralised"),
    [
        (battle.build_entity_layout, (4, 5), None, False),
        (battle.build_entity_layout, (0, 1), None, False),
        (battle.build_entity_layout, (2, 3), "use_gru", True),
        (combat.build_entity_layout, (1, 2), None, True),
    ],
)
def test_deep_sets_equal_torchs(build_layout, slot_counts, rnn, is_centralised):
    rng = np.random.default_rng(slot_counts)
    torch.manual_seed(0)
    layout = build_layout(*slot_counts, 23 + 12 * sum(slot_counts))
    settings = {"network": "deep_sets", "entity_layout": layout.to_tuple(), "fcnet_hiddens": [9]}
    settings |= {"entity_hiddens": [7, 5][: slot_counts[1]], "critic_views": 1 + is_centralised}
    module = ActorCritic(
        observation_space=Box(0, 1, (layout.feature_count,)),
        action_space=Discrete(layout.action_count),
        model_config=settings | ({rnn: True} if rnn else {}),
    )
    randomize_parameters(module)
    assert_passes_are_equal(rng, module, create_rollout(rng, module, False), is_centralised)


def assert_passes_are_equal(rng, module, rollout, is_centralised):
    views = np.array([[0, 1], [1, 0]]) if is_centralised else None
    rnn, loss = module.actor.rnn, BatchedPPOLearner.row_loss
    optimizer = FlatAdam(torch.optim.Adam(module.get_modules().list_parameters()))
    action_layout = module.actor.action_layout
    fused = FusedPass(module.get_modules(), optimizer, loss, action_layout)
    autograd = AutogradPass(module, views)
    fused.load_module(views)

    layout = StageLayout({"policy": [0, 1]}, views, 100)
    buffer, expected_buffer = (
        RecurrentRolloutBuffer(rollout, 0, layout, network.estimate_values, 5)
        if rnn
        else RolloutBuffer(rollout, 0, layout, network.estimate_values)
        for network in (fused, autograd)
    )
    assert buffer.values == pytest.approx(expected_buffer.values, abs=1e-4)
    assert buffer.final_values == pytest.approx(expected_buffer.final_values, abs=1e-4)

    observations = torch.from_numpy(rollout.observations[0, :, 1])  # Its rows have gaps.
    hidden_states = rollout.hidden_states[:, 0].copy()
    logits, next_states = module.actor(observations, torch.tensor(hidden_states))
    rows = np.arange(len(observations))
    actual = module.actor.create_logits_function()(observations.numpy(), rows, hidden_states)
    assert actual == pytest.approx(logits.detach().numpy(), abs=1e-4)
    assert hidden_states == pytest.approx(next_states.detach().numpy(), abs=1e-4)

    advantages, returns = np.float32(rng.normal(size=(2, len(buffer.actions))))
    coefficients = np.float32([0.2, 0.1, 0.5])
    targets = Targets(
        buffer.actions[:, None], buffer.action_log_probs, advantages, returns, *coefficients
    )
    selection = next(buffer.iterate_minibatches(rng.integers(1, 1500), rng))
    total, expected_metrics = loss.compute_loss(
        *autograd.compute_outputs(buffer, selection), targets, action_layout
    )
    total.backward()
    expected, gradients = optimizer.gradient.clone(), []
    for thread_count in (1, 3):
        optimizer.gradient.zero_()
        with use_threads(thread_count):
            metrics = fused.compute_gradient(buffer, selection, targets)
        gradients.append(optimizer.gradient.clone())
    assert torch.equal(*gradients)
    assert expected.any()
    torch.testing.assert_close(gradients[0], expected, atol=2e-5 * expected.abs().max(), rtol=1e-4)
    assert metrics == pytest.approx(expected_metrics | {"total_loss": total.item()}, abs=1e-4)


def compute_td_loss_in_torch(minibatch, outputs, returns):
    """The published formulas, with one team at a time."""
    chosen = outputs.logits.gather(1, torch.from_numpy(minibatch.actions)[:, None])[:, 0]
    sizes, total = (minibatch.groups != NO_ROW).sum(1).tolist(), 0
    columns = chosen, outputs.values, torch.from_numpy(returns[minibatch.rows])
    for q, weights, targets in zip(*(column.split(sizes) for column in columns), strict=True):
        value = q.sum()
        if weights.numel():
            w1, b1, w2 = weights[:, :-1].chunk(3, 1)
            hidden = torch.nn.functional.elu(q @ w1.abs() + b1.sum(0))
            value = hidden @ w2.sum(0).abs() + weights[:, -1].sum()
        total += (value - targets).square().sum() / 2
    return total / len(chosen)


@pytest.mark.parametrize("teams", [[[0, 1], [2, 3]], [[3, 0, 2], [1]]])
@pytest.mark.parametrize("rnn", [None, "gru"])
@pytest.mark.parametrize("mixer", ["none", "vdn", "qmix"])
def test_q_gradients_equal_those_of_the_formulas(mixer, rnn, teams):
    rng = np.random.default_rng([len(mixer), ord(mixer[0]), len(rnn or ""), len(teams[0])])
    torch.manual_seed(0)
    views = (np.arange(4) + np.arange(4)[:, None]) % 4 if mixer == "qmix" else None
    sizes, has_image = [7, 3 * 4 + 1] * (mixer == "qmix"), len(teams[0]) == 3
    view_count = 4 if sizes else 1
    module = create_module(
        rng, has_image, rnn, view_count, outputs_q_values=True, critic_sizes=sizes
    )
    rollout, loss = create_rollout(rng, module, has_image, 4), pqn.BatchedPQNLearner.row_loss
    optimizer = FlatAdam(torch.optim.Adam(module.get_modules().list_parameters()))
    action_layout = module.actor.action_layout
    fused = FusedPass(module.get_modules(), optimizer, loss, action_layout)
    autograd = AutogradPass(module, views)
    fused.load_module(views)

    layout = StageLayout({"policy": [0, 1, 2, 3]}, views, 100, teams=teams * (mixer != "none"))
    options = {"output_size": module.action_space.n + sum(sizes[1:]), "trains_forced_rows": True}
    buffer, expected_buffer = (
        RecurrentRolloutBuffer(rollout, 0, layout, network.estimate_values, 5, **options)
        if rnn
        else RolloutBuffer(rollout, 0, layout, network.estimate_values, **options)
        for network in (fused, autograd)
    )
    np.testing.assert_allclose(buffer.outputs, expected_buffer.outputs, atol=2e-4)
    np.testing.assert_allclose(buffer.final_outputs, expected_buffer.final_outputs, atol=2e-4)

    returns = np.float32(rng.normal(size=rollout.rewards.shape))[..., buffer.team_indices].ravel()
    targets, selections = pqn.Targets(buffer.actions, returns), buffer.iterate_minibatches(300, rng)
    selection, *other_selections = selections
    rows = np.concatenate([part.rows for part in (selection, *other_selections)], None)
    assert sorted(rows[rows != NO_ROW]) == buffer.rows.tolist()
    minibatch, outputs = autograd.compute_outputs(buffer, selection)
    expected_loss = compute_td_loss_in_torch(minibatch, outputs, returns)
    expected_loss.backward(retain_graph=True)
    expected = optimizer.gradient.clone()
    tolerances = {"atol": 5e-5 * expected.abs().max(), "rtol": 1e-4}
    assert expected.any()

    optimizer.gradient.zero_()
    loss.compute_loss(minibatch, outputs, targets, action_layout)[0].backward()
    torch.testing.assert_close(optimizer.gradient, expected, **tolerances)
    optimizer.gradient.zero_()
    metrics = fused.compute_gradient(buffer, selection, targets)
    torch.testing.assert_close(optimizer.gradient, expected, **tolerances)
    assert metrics["total_loss"] == pytest.approx(expected_loss.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("env", "env_config", "model_config"),
    [
        ("combatrl/Combat-v0", {"decision_interval_ticks": 30}, {}),
        ("combatrl/Coins-v0", {"observation": "planes", "max_cycles": 9}, {"use_lstm": True}),
    ],
)
def test_trained_weights_are_equal_for_any_number_of_threads(env, env_config, model_config):
    weights = []
    for thread_count in (1, 2, 3):
        algorithm = (
            BatchedPPOConfig()
            .environment(env, env_config=env_config)
            .env_runners(num_envs_per_env_runner=320)
            .training(train_batch_size_per_learner=1280, minibatch_size=640)
            .rl_module(model_config=model_config)
            .resources(num_cpus_for_main_process=thread_count)
            .debugging(seed=0)
            .build_algo()
        )
        for _ in range(3):
            algorithm.train()
        module, *_ = algorithm.env_runner.module.values()
        weights.append(torch.nn.utils.parameters_to_vector(module.parameters()))
    assert torch.equal(weights[0], weights[1])
    assert torch.equal(weights[0], weights[2])
