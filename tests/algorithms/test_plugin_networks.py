"""Training, storing and exporting with the networks and losses of plugins."""

import importlib
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from torch import nn

import combatrl
from combatrl.algorithms import BatchedPPO, BatchedPPOConfig, BatchedPQNConfig
from combatrl.extend import add_loss, add_network
from combatrl.jit.testing import emulate_cuda
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.onnx_export import export_onnx
from combatrl.policies.plugin_registry import PLUGIN_LOSSES, PLUGIN_NETWORKS
from combatrl.policies.spaces.descriptions import describe_space
from combatrl.policies.spaces.observations import ObservationCodec
from combatrl.policies.tensor_layout import export_arrays
from combatrl.storage import plugins
from combatrl.validation.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "configs/plugins/attention.py"
PLUGIN = Path(__file__).with_name("network_plugin.py")
SHORT_EPISODES = {"decision_interval_ticks": 120}
SETTINGS = {
    "env_config": SHORT_EPISODES,
    "model_config": {"network": "mixed"},
    "num_envs_per_env_runner": 8,
    "train_batch_size_per_learner": 128,
    "minibatch_size": 64,
    "num_cpus_for_main_process": 1,
    "seed": 0,
}
SELF_PLAY = {
    "env": "combatrl/CombatTeams-v0",
    "env_config": SHORT_EPISODES | {"seats": {"*": "learner:player"}},
    "self_play": {"snapshot_every": 128},
    "centralised_critic": True,
}
CASES = {
    "separate": {},
    "shared_lstm": {
        "model_config": {"network": "mixed", "vf_share_layers": True, "use_lstm": True}
    },
    "centralised_gru": SELF_PLAY | {"model_config": {"network": "mixed", "use_gru": True}},
}


@pytest.fixture(autouse=True)
def _load_plugins(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    for path in (PLUGIN, EXAMPLE):
        combatrl.load_plugin(path)
    yield
    os.environ.pop(plugins.PLUGINS_VARIABLE, None)
    PLUGIN_LOSSES.clear()
    PLUGIN_NETWORKS.clear()
    for path in (PLUGIN, EXAMPLE):
        sys.modules.pop(path.stem, None)


def build_algorithm(**settings):
    return BatchedPPOConfig.from_dict(SETTINGS | settings).build_algo()


def get_module(algorithm):
    (module,) = algorithm.env_runner.module.values()
    return module


def get_metrics(result):
    return next(values for name, values in result["learners"].items() if name[0] != "_")


def assert_export_matches(policy):
    session = onnxruntime.InferenceSession(export_onnx(policy))
    rng = np.random.default_rng(0)
    for count in (1, 7):
        observations = rng.uniform(-1, 1, (count, len(policy.metadata.feature_names)))
        inputs = {"observations": np.float32(observations), "masks": np.ones((count, 10), "f")}
        memory = policy.new_memory(count)
        if memory.size:
            inputs["memory"] = memory.copy()
        expected = policy.probabilities(observations, memory=memory)
        np.testing.assert_allclose(session.run(None, inputs)[1], expected, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_network_trains_resumes_loads_and_exports(case, tmp_path):
    settings = CASES[case] | {"extra_losses": {"head_error": 1}, "lr": 0.02}
    algorithm = build_algorithm(**settings)
    network = get_module(algorithm).network
    frozen_weight = network.frozen.weight.clone()
    errors = [get_metrics(algorithm.train())["head_error"] for _ in range(4)]
    assert errors[-1] < 0.5 * errors[0]
    assert torch.equal(network.frozen.weight, frozen_weight)
    assert network.batch_norm.running_mean.any()
    # Only gradient steps run in training mode, and the replaced buffer reaches the env runner.
    assert network.call_count == network.batch_norm.num_batches_tracked > 0
    assert (get_module(algorithm).critic_encoder is None) == (case == "shared_lstm")

    checkpoint = algorithm.save_to_path(tmp_path / "checkpoint")
    policy = combatrl.load_policy(checkpoint)
    np.testing.assert_equal(
        export_arrays(policy.network), export_arrays(get_module(algorithm).actor)
    )
    assert_export_matches(policy)

    restored = BatchedPPO.from_checkpoint(checkpoint)
    algorithm.restore_from_path(checkpoint)
    for instance in (algorithm, restored):
        instance.train()
    np.testing.assert_equal(get_module(restored).get_state(), get_module(algorithm).get_state())


def test_policy_serves_as_initial_weights_and_frozen_opponent(tmp_path):
    algorithm = build_algorithm()
    algorithm.train()
    checkpoint = algorithm.save_to_path(tmp_path / "checkpoint")
    seats = {"team0_*": "learner:default_policy", "team1_*": f"run:{checkpoint}"}
    second = build_algorithm(
        env="combatrl/CombatTeams-v0",
        env_config=SHORT_EPISODES | {"seats": seats},
        initial_weights=checkpoint,
        seed=1,
    )
    np.testing.assert_equal(get_module(second).get_state(), get_module(algorithm).get_state())
    assert np.isfinite(get_metrics(second.train())["total_loss"])
    assert combatrl.evaluate_policies(checkpoint, episodes=2, progress=False).to_dict()

    PLUGIN_NETWORKS.clear()
    with pytest.raises(InputError, match=r"'mixed' is defined by the plugin 'network_plugin.py'"):
        combatrl.load_policy(checkpoint)


def test_network_and_loss_train_with_pqn():
    settings = SETTINGS | {"extra_losses": {"head_error": 1}, "lr": 0.02}
    algorithm = BatchedPQNConfig.from_dict(settings).build_algo()
    errors = [get_metrics(algorithm.train())["head_error"] for _ in range(4)]
    assert errors[-1] < 0.5 * errors[0]
    assert_export_matches(algorithm.get_trained_policy())


def test_network_trains_on_the_device():
    @add_loss("next_feature")
    def compute_next_feature(module, minibatch, outputs):
        return (outputs.values - minibatch.next_observations[:, 0]).square().mean()

    with nullcontext() if torch.cuda.is_available() else emulate_cuda():
        algorithm = build_algorithm(
            device="cuda", extra_losses={"head_error": 1, "next_feature": 1}
        )
        errors = [get_metrics(algorithm.train())["head_error"] for _ in range(3)]
    assert algorithm.env_runner.samples_on_device
    assert errors[-1] < errors[0]


def test_example_learns_and_exports():
    assert len(EXAMPLE.read_text().splitlines()) < 50
    guide = (EXAMPLE.parents[2] / "docs/how-to/network-and-loss.md").read_text()
    assert EXAMPLE.read_text().split("\n", 2)[2] in guide
    overrides = {
        "stop.num_env_steps_sampled_lifetime": 90_000,
        "config.num_cpus_for_main_process": 1,
        "config.env_config.decision_interval_ticks": 20,
    }
    run = combatrl.run_experiment(EXAMPLE.with_suffix(".yaml"), seed=0, overrides=overrides)
    returns = run.metrics["env_runners/episode_return_mean"].dropna()
    assert returns.iloc[-1] > returns.iloc[0] + 0.3
    assert_export_matches(run.load_policy())


def test_loss_inputs_are_the_transitions_of_the_rollout():
    recorded = []

    @add_loss("recorder")
    def record_inputs(module, minibatch, outputs):
        recorded.append((minibatch, outputs))
        return outputs.embeddings.mean()

    # Both players observe the previous round's actions, and the fraction of time left.
    algorithm = build_algorithm(
        env="combatrl/StagHunt-v0",
        env_config={"max_moves": 3, "seats": {"player_0": "learner", "player_1": "hare"}},
        model_config={},
        extra_losses={"recorder": [[0, 0], [1000, 1]]},
        minibatch_size=128,
        gamma=0,
    )
    algorithm.train()
    minibatch, outputs = recorded[0]
    is_stag = minibatch.actions == 1
    assert torch.equal(minibatch.rewards, torch.where(is_stag, 0.0, 3.0))
    torch.testing.assert_close(minibatch.returns, minibatch.rewards)
    assert torch.equal(minibatch.advantages < 0, is_stag)
    assert minibatch.truncated.any()
    is_observed = ~minibatch.terminated
    assert torch.equal(minibatch.next_observations[is_observed, 1] == 1, is_stag[is_observed])
    assert not minibatch.dones.all()
    log_probs = outputs.logits.log_softmax(1).gather(1, minibatch.actions[:, None])[:, 0]
    torch.testing.assert_close(log_probs, minibatch.action_log_probs)
    assert (outputs.values.shape, minibatch.masks.shape) == ((128,), (128, 2))
    assert "observations" not in vars(minibatch)
    with pytest.raises(InputError, match=r"unknown field 'reward'. Did you mean 'rewards'"):
        _ = minibatch.reward


def test_network_receives_the_structure_of_the_space():
    @add_network("recorder")
    class Recorder(nn.Module):
        output_dim = 1

        def __init__(self, observation_space):
            super().__init__()
            self.space = observation_space

        def forward(self, observations):
            self.inputs = observations
            return observations["units"][:, 0, :1]

    leaves = {
        "units": spaces.Box(-1, 1, (5, 4)),
        "image": spaces.Box(0, 255, (3, 9, 12), np.uint8),
        "speed": spaces.Box(-100, 100, (1,)),
        "pair": spaces.Tuple([spaces.Discrete(4, start=2), spaces.MultiDiscrete([2, 5])]),
    }
    space = spaces.Dict(list(leaves.items()), seed=0)
    codec, samples = ObservationCodec(space), [space.sample() for _ in range(6)]
    # Two further columns stand for monitors.
    rows = torch.from_numpy(np.hstack([codec.encode(samples), np.full((6, 2), 0.5, "f")]))
    architecture = Architecture.parse({"network": "recorder"})
    actor = ActorNetwork(
        codec.size + 2, 2, architecture, codec.image_shape, None, describe_space(space)
    )
    actor.scaler.update(rows[:, actor.image_size :])
    assert actor.encode(rows)[:, 1:].tolist() == [[0.5, 0.5]] * 6
    assert actor.encoder.space == space
    inputs = actor.encoder.inputs
    expected = {name: [sample[name] for sample in samples] for name in leaves}
    np.testing.assert_array_equal(inputs["units"], expected["units"])
    np.testing.assert_allclose(inputs["image"] * 255, expected["image"], atol=1e-4)
    for actual, values in zip(inputs["pair"], zip(*expected["pair"], strict=True), strict=True):
        np.testing.assert_array_equal(actual.numpy(), np.array(values), strict=True)
    speeds = np.array(expected["speed"])
    np.testing.assert_allclose(inputs["speed"], (speeds - speeds.mean()) / speeds.std(), atol=1e-4)


def test_copy_of_a_plugin_in_a_run_replaces_the_original(monkeypatch):
    source = "from combatrl.extend import add_loss\nadd_loss('shared')(print)\n"
    copy = Path("run/dependencies/plugin-0/env_and_loss.py")
    copy.parent.mkdir(parents=True)
    for path in (copy, Path(copy.name)):
        path.write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    combatrl.load_plugin(copy)
    assert importlib.import_module(copy.stem).__file__ == str(copy.resolve())
    del sys.modules[copy.stem]


def register_network(forward=lambda observations: observations[:, :4], **attributes):
    @add_network("faulty")
    class Faulty(nn.Module):
        def __init__(self, observation_space, width=4):
            super().__init__()
            for name, value in ({"output_dim": width} | attributes).items():
                setattr(self, name, value)

        def forward(self, observations):
            return forward(observations)


@pytest.mark.parametrize(
    ("definition", "model_config", "message"),
    [
        ({"output_dim": None}, {}, "must set self.output_dim"),
        ({}, {"network_config": {"width": 5}}, r"\[23, 5\]; got torch.float32 \[23, 4\]"),
        ({}, {"network_config": {"widht": 5}}, "network_config: unknown key 'widht'.*'width'"),
        ({}, {"network": "fauly"}, "unknown network 'fauly'. Did you mean 'faulty'.*--plugin"),
        ({}, {"conv_filters": [[1, 1, 1]]}, "conv_filters: has no effect"),
        ({"forward": nn.Linear(3, 4)}, {}, r"forward raised RuntimeError at .*networks.py:\d+"),
        ({"head": nn.LazyLinear(1)}, {}, "does not use the lazy tensor head.weight"),
        ({}, {"network": "cnn"}, "network: cnn needs an image"),
        ({}, {"network": "gru", "use_lstm": True}, "use_lstm: True contradicts"),
        ({}, {"network": "mlp", "vf_share_layers": True}, "vf_share_layers: has no effect"),
    ],
)
def test_invalid_network_is_rejected_before_training(definition, model_config, message):
    register_network(**definition)
    config = BatchedPPOConfig.from_dict({"model_config": {"network": "faulty"} | model_config})
    with pytest.raises(InputError, match=message):
        config.copy_resolved()


def test_invalid_loss_is_rejected():
    add_loss("vector")(lambda module, minibatch, outputs: outputs.values)
    with pytest.raises(InputError, match=r"extra_losses: unknown loss 'vectr'. Did you mean"):
        build_algorithm(extra_losses={"vectr": 1})
    with pytest.raises(InputError, match=r"vector: must return a scalar.*shape \[64\]"):
        build_algorithm(extra_losses={"vector": 1}).train()


def test_export_rejects_a_network_that_branches_on_values():
    register_network(lambda rows: rows[:, :4] * (100 if rows.any() else 0))
    policy = build_algorithm(model_config={"network": "faulty"}).get_trained_policy()
    with pytest.raises(InputError, match="must not branch"):
        export_onnx(policy)
