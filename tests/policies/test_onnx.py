import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import combatrl
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.onnx_export import export_onnx
from combatrl.policies.policy import Policy


def test_an_exported_run_selects_the_same_actions(run, stored_run):
    files = run("export", stored_run, "--out", "été/fighter.onnx", "--json").json["files"]
    session = onnxruntime.InferenceSession(files["default_policy"])
    policy, batch = combatrl.load_policy(stored_run), combatrl.make_batch("combatrl/Combat-v0", 10)
    steps, rng = [batch.reset()], np.random.default_rng(0)
    for _ in range(99):
        steps.append(batch.step(policy.act(*steps[-1], rng))[:2])
    observations, masks = (np.concatenate(part)[:, 0] for part in zip(*steps, strict=True))
    masks[::3] = rng.random(masks[::3].shape) < 0.5
    masks[:, 0] = 1

    inputs = {"observations": observations, "masks": np.float32(masks)}
    actions, probs = session.run(["actions", "probabilities"], inputs)
    assert (len(actions), len(set(actions)) > 3) == (1000, True)
    assert actions.tolist() == policy.act(observations, masks).tolist()
    assert probs == pytest.approx(policy.probabilities(observations, masks), abs=1e-5)
    names = session.get_modelmeta().custom_metadata_map["action_names"]
    model = onnx.load(files["default_policy"])
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 15)]
    assert b"actor.py" not in model.SerializeToString()
    assert json.loads(names)[9] == "ATTACK_NEAREST"
    assert "already exists" in run("export", stored_run, "--out", "été/fighter.onnx").err
    assert [path.name for path in Path("été").iterdir()] == ["fighter.onnx"]


@pytest.mark.parametrize(
    ("settings", "image", "num_features"),
    [
        ({"fcnet_hiddens": [], "use_lstm": True}, None, 7),
        ({"network": "gru"}, None, 7),
        ({"fcnet_activation": "tanh"}, (5, 4, 3), 63),
        ({"conv_filters": [[4, 3, 1], [6, 3, 2]]}, (5, 4, 3), 60),
        ({"conv_filters": [[4, 2, 2]], "use_lstm": True}, (6, 4, 3), 75),
    ],
)
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_convolutions_and_lstm_are_exported(stored_run, settings, image, num_features):
    torch.manual_seed(0)
    architecture, rng = Architecture.parse(settings), np.random.default_rng(0)
    network = ActorNetwork(num_features, 10, architecture, image).requires_grad_(False)
    for tensor in network.state_dict().values():
        tensor += 0.2 * torch.randn_like(tensor)
    overrides = {
        "architecture": architecture,
        "image_shape": image,
        "feature_names": ["x"] * num_features,
    }
    policy = Policy(network, combatrl.load_policy(stored_run).metadata.model_copy(update=overrides))
    session = onnxruntime.InferenceSession(export_onnx(policy))
    ports = [port.name for port in (*session.get_inputs(), *session.get_outputs())]
    assert ports == (
        ["observations", "masks", "memory", "actions", "probabilities", "next_memory"]
        if architecture.rnn_output_size
        else ["observations", "masks", "actions", "probabilities"]
    )
    memory, masks = policy.new_memory(250), np.ones((250, 10), np.float32)
    state = {"memory": memory.copy()} if memory.size else {}
    for _ in range(4):
        observations = rng.integers(0, 256, (250, num_features)).astype(np.uint8 if image else "f4")
        inputs = {"observations": np.float32(observations), "masks": masks, **state}
        _, probs, *next_state = session.run(None, inputs)
        state = dict(zip(state, next_state, strict=True))
        assert probs == pytest.approx(policy.probabilities(observations, None, memory), abs=1e-4)
