"""Every export target must give the trainer's actions. Neither engine is run here.

`UnityAgent` and `GodotAgent` feed a model as ML-Agents 1.1 and godot-rl 0.8 document it.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple, flatten

import combatrl
from combatrl.envs.registry import BATTLE, COMBAT, COMBAT_TEAMS, load_user_config
from combatrl.policies.files import save_policy
from combatrl.policies.handicap import Handicap
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.networks.lookup_table import LookupTable, create_hash_coefficients
from combatrl.policies.onnx_table import MAX_KEY_SIZE, Int32Table
from combatrl.policies.policy import Policy, PolicyMetadata
from combatrl.policies.threads import limit_torch_threads
from combatrl.validation.errors import InputError

PURSUIT, TARGETS = "combatrl/Pursuit-v0", ("onnx", "unity", "godot")
SHIELDED = {
    "env_file": "pursuit_shield.yaml",
    "layout": {"rows": ["......g", ".#.####", "...####"], "starts": [[2, 0], [0, 2]]},
    "max_steps_per_episode": 14,
}
SHORT_EPISODES = {"decision_interval_ticks": 100}
BOTH_TEAMS = SHORT_EPISODES | {"seats": {"*": "learner"}}
SHORT_EXTERNAL = {"num_workers": 0, "max_steps_per_episode": 2}
IMAGE = Box(0, 255, (3, 8, 10), np.uint8)


@pytest.fixture(autouse=True)
def _use_one_thread():
    with limit_torch_threads():
        yield


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run_session(session, inputs):
    outputs = session.run(None, {name: np.float32(value) for name, value in inputs.items()})
    return dict(zip((port.name for port in session.get_outputs()), outputs, strict=True))


class OnnxAgent:
    def __init__(self, path):
        self.session, self.memory = open_session(path), None
        self.shapes = {port.name: port.shape for port in self.session.get_inputs()}

    def act(self, features, masks, teams=None):
        inputs = {"observations": features, "masks": masks}
        inputs |= {} if teams is None else {"team": teams[:, None]}
        return self.run_recurrent(inputs, "memory", "next_memory")["actions"][:, None]

    def run_recurrent(self, inputs, input_name, output_name):
        if shape := self.shapes.get(input_name):
            zeros = np.zeros((len(next(iter(inputs.values()))), *shape[1:]))
            inputs[input_name] = zeros if self.memory is None else self.memory
        self.outputs = run_session(self.session, inputs)
        self.memory = self.outputs.get(output_name)
        return self.outputs


class UnityAgent(OnnxAgent):
    def act(self, features, masks, teams=None, image=None, prefix="deterministic_"):
        vector = np.column_stack([features, *[teams] * (teams is not None)])
        sensors = [sensor for sensor in (image, vector) if sensor is not None and sensor.size]
        inputs = {f"obs_{index}": sensor for index, sensor in enumerate(sensors)}
        inputs |= {"action_masks": masks} if masks.size else {}
        outputs = self.run_recurrent(inputs, "recurrent_in", "recurrent_out")
        names = (f"{prefix}{kind}_actions" for kind in ("discrete", "continuous"))
        return np.hstack([outputs[name] for name in names if name in outputs])


class GodotAgent(OnnxAgent):
    def act(self, features, masks, teams=None, image=None, sizes=None):
        pixels = [] if image is None else [image.transpose(0, 2, 3, 1).reshape(len(image), -1)]
        obs = np.column_stack([*pixels, features, *[teams] * (teams is not None), masks])
        self.outputs = run_session(self.session, {"obs": obs, "state_ins": np.ones(len(obs))})
        sizes = [masks.shape[1]] if sizes is None else sizes
        *logits, values = np.split(self.outputs["output"], np.cumsum(sizes, dtype=int), 1)
        means = values[:, : values.shape[1] // 2] if sizes else values
        return np.column_stack([*(part.argmax(1) for part in logits), means.clip(-1, 1)])


def export_agent(directory, target):
    (path,) = combatrl.export_policies(directory, target=target)["files"].values()
    return {"onnx": OnnxAgent, "unity": UnityAgent, "godot": GodotAgent}[target](path)


def create_policy(env_id, env_config=None, **model_config):
    config = load_user_config(env_id, env_config or SHORT_EPISODES)
    architecture = Architecture.parse({"fcnet_hiddens": [16], **model_config})
    torch.manual_seed(0)
    layout = config.entity_layout if architecture.is_entity_network else None
    sizes = len(config.feature_names), len(config.action_names)
    network = ActorNetwork(*sizes, architecture, entity_layout=layout)
    for tensor in network.requires_grad_(False).parameters():
        tensor += 0.3 * torch.randn_like(tensor)
    metadata = PolicyMetadata(
        combatrl_version="0",
        name="default_policy",
        architecture=architecture,
        feature_names=list(config.feature_names),
        action_names=list(config.action_names),
        side_mirror=config.side_mirror if architecture.mirror_sides else None,
        entity_layout=layout,
        env_steps=0,
        seats=list(config.build_assignment().agent_ids),
        env=env_id,
        env_config=config.to_dict(),
    )
    return Policy(network, metadata)


def save_and_load(policy, directory="policy", **handicap):
    update = {"handicap": Handicap(**handicap) if handicap else None}
    save_policy(Policy(policy.network, policy.metadata.model_copy(update=update)), Path(directory))
    return combatrl.load_policy(directory)


def collect_steps(policy, agent_count=1):
    """Return 10 steps of 100 rows each from random play, as (observations, masks)."""
    metadata, rng = policy.metadata, np.random.default_rng(0)
    arena = load_user_config(metadata.env, metadata.env_config).create_arena(100 // agent_count, 0)
    steps, (observations, masks) = [], arena.reset()
    for _ in range(10):
        steps.append([array.reshape(100, -1).copy() for array in (observations, masks)])
        observations, masks = arena.step((rng.random(masks.shape) * masks).argmax(-1))[:2]
    return steps


def compute_keys(observations):
    """The table's hash, in Python's unbounded integers."""
    values = np.rint(observations * 2.0**20).astype(np.int64).astype(object)
    high, low = (values @ create_hash_coefficients(values.shape[1]).astype(object) % (2**31 - 1)).T
    return np.int64(high << 31 | low)


def assert_same_actions(policy, targets, agent_count=1, uses_teams=False, hides_masks=False):
    agents = {target: export_agent(policy.directory, target) for target in targets}
    teams = np.arange(100) % agent_count // 2 if uses_teams else None
    rng, memory, all_actions = np.random.default_rng(0), policy.new_memory(100), []
    for observations, masks in collect_steps(policy, agent_count):
        if not hides_masks:
            masks[::2, 1:] &= rng.random(masks[::2, 1:].shape) < 0.5
        expected = policy.act(observations, masks, memory=memory, team=teams).tolist()
        for target, agent in agents.items():
            actual = agent.act(observations, masks | hides_masks, teams)[:, 0].tolist()
            assert actual == expected, target
        all_actions += expected
    assert (len(all_actions), len(set(all_actions)) > 2) == (1000, True)


@pytest.mark.parametrize(
    "model_config",
    [
        {},
        {"outputs_q_values": True, "fcnet_use_layernorm": True},
        {"network": "lstm", "lstm_cell_size": 8},
        {"network": "gru", "lstm_cell_size": 8},
    ],
    ids=["mlp", "q_values", "lstm", "gru"],
)
def test_a_combat_model_selects_the_trainers_actions(model_config):
    policy = save_and_load(create_policy(COMBAT, **model_config))
    if is_recurrent := "network" in model_config:
        with pytest.raises(InputError, match="keeps no hidden state"):
            combatrl.export_policies("policy", target="godot")
        assert not Path("policy/godot").exists()
    assert_same_actions(policy, ("onnx", "unity") if is_recurrent else TARGETS)


@pytest.mark.parametrize(
    ("env_id", "agent_count", "network"),
    [(COMBAT_TEAMS, 4, "deep_sets"), (BATTLE, 10, "entity_attention")],
)
def test_a_mirrored_entity_network_plays_both_sides(env_id, agent_count, network):
    policy = save_and_load(create_policy(env_id, BOTH_TEAMS, network=network, mirror_sides=True))
    assert_same_actions(policy, TARGETS, agent_count, uses_teams=env_id == COMBAT_TEAMS)
    for target in ("unity", "godot"):
        features = json.loads(Path(f"policy/{target}/default_policy.json").read_text())["features"]
        assert all(feature["definition"] for feature in features)


def test_no_test_vector_is_of_an_absent_or_dead_unit():
    save_and_load(create_policy(BATTLE, SHORT_EPISODES | {"env_file": "battle_random.yaml"}))
    combatrl.export_policies("policy", target="unity")
    content = json.loads(Path("policy/unity/default_policy.test_vectors.json").read_text())
    assert {vector["inputs"]["obs_0"][0][0] for vector in content["vectors"]} == {1}


def test_a_model_applies_its_shield_when_the_game_masks_nothing():
    policy = save_and_load(create_policy(PURSUIT, SHIELDED))
    assert not all(masks.all() for _, masks in collect_steps(policy))
    assert_same_actions(policy, TARGETS, hides_masks=True)
    for target in TARGETS:
        model = onnx.shape_inference.infer_shapes(onnx.load(f"policy/{target}/default_policy.onnx"))
        types = {value.type.tensor_type.elem_type for value in model.graph.value_info}
        assert onnx.TensorProto.DOUBLE not in types


def test_a_tables_model_selects_the_trainers_actions():
    policy = create_policy(COMBAT)
    keys = np.unique(compute_keys(np.vstack([rows[:70] for rows, _ in collect_steps(policy)])))
    logits = np.random.default_rng(0).normal(size=(len(keys), 10))
    policy.network = LookupTable.from_rows(keys, logits, 49)
    policy.metadata.table = policy.network.shape
    assert_same_actions(save_and_load(policy), TARGETS)
    graph = onnx.load("policy/unity/default_policy.onnx").graph
    attributes = (attribute for node in graph.node for attribute in node.attribute)
    tensors = [*graph.initializer, *(item.t for item in attributes if item.name == "value")]
    arrays = [array for array in map(onnx.numpy_helper.to_array, tensors) if array.size > 1]
    assert max(np.abs(array).max() for array in arrays if array.dtype.kind == "i") < 2**31


def test_the_32_bit_hash_is_exact_at_its_limits():
    rng = np.random.default_rng(0)
    observations = np.float32(rng.normal(size=(6, MAX_KEY_SIZE)) * 1e5 ** rng.random((6, 1)))
    observations[:2] = [[16 - 2.0**-20], [2.0**-20 - 16]]
    table = LookupTable.from_rows(compute_keys(observations), np.eye(6), MAX_KEY_SIZE)
    assert Int32Table(table)(torch.tensor(observations)).tolist() == np.eye(6).tolist()
    with pytest.raises(InputError, match="32-bit integers"):
        Int32Table(LookupTable.from_rows(np.arange(1), np.eye(1), MAX_KEY_SIZE + 1))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "sizes"),
    [
        (Dict(z=IMAGE), MultiDiscrete([2, 3]), [2, 3]),
        (Tuple([Discrete(3), Box(-3, 3, (4,))]), Box(0, 10, (2,)), []),
        (Dict(a=Box(-3, 3, (4,)), z=IMAGE), Dict(fire=Discrete(3), turn=Box(0, 10, (2,))), [3]),
    ],
    ids=["image", "continuous", "hybrid"],
)
def test_an_external_envs_model_selects_the_trainers_actions(
    create_external_policy, create_env_factory, open_model, observation_space, action_space, sizes
):
    has_image = isinstance(observation_space, Dict)
    factory = create_env_factory(observation_space, action_space)
    model_config = {"conv_filters": [[4, 3, 2]]} if has_image else {}
    policy = create_external_policy(factory, "policy", model_config, **SHORT_EXTERNAL)
    observation_space.seed(0)
    observations = [observation_space.sample() for _ in range(1000)]
    actions = policy.act(observations)
    expected = np.column_stack(list(actions.values()) if isinstance(actions, dict) else [actions])
    assert len(np.unique(expected, axis=0)) > 1

    rows = map(open_model(*combatrl.export_policies("policy")["files"].values()), observations)
    actual = [np.hstack([*row.values()]) if isinstance(row, dict) else row for row in rows]
    np.testing.assert_allclose(actual, expected, atol=1e-3)

    features = [
        item.get("a", []) if has_image else flatten(observation_space, item)
        for item in observations
    ]
    image = np.array([item["z"] for item in observations]) / 255 if has_image else None
    for target, keywords in (("unity", {}), ("godot", {"sizes": sizes})):
        agent = export_agent("policy", target)
        actual = agent.act(np.array(features), np.ones((1000, sum(sizes))), image=image, **keywords)
        description = json.loads(Path(f"policy/{target}/default_policy.json").read_text())
        assert [len(branch["choices"]) for branch in description["discrete_branches"]] == sizes
        for column, action in enumerate(description["continuous_actions"], len(sizes)):
            actual[:, column] = action["offset"] + action["scale"] * actual[:, column]
        np.testing.assert_allclose(actual, expected, atol=1e-3, err_msg=target)


def test_godot_refuses_unbounded_actions(create_external_policy, create_env_factory):
    factory = create_env_factory(Box(-1, 1, (2,)), Box(-np.inf, np.inf, (1,)))
    create_external_policy(factory, "policy", **SHORT_EXTERNAL)
    with pytest.raises(InputError, match="unbounded"):
        combatrl.export_policies("policy", target="godot")


def test_the_tensors_are_those_of_the_engines_own_exporters(
    create_external_policy, create_env_factory
):
    action_space = Tuple([MultiDiscrete([2, 3]), Box(-1, 1, (4,))])
    factory = create_env_factory(Dict(a=Box(-3, 3, (5,)), z=IMAGE), action_space)
    create_external_policy(
        factory, "lstm", {"use_lstm": True, "lstm_cell_size": 6}, **SHORT_EXTERNAL
    )
    create_external_policy(factory, "mlp", **SHORT_EXTERNAL)
    unity, godot = export_agent("lstm", "unity"), export_agent("mlp", "godot")

    def list_tensors(agent):
        ports = *agent.session.get_inputs(), *agent.session.get_outputs()
        return {port.name: (port.type[7:-1], *port.shape) for port in ports}

    assert list_tensors(unity) == {
        "obs_0": ("float", "batch", 3, 8, 10),
        "obs_1": ("float", "batch", 5),
        "action_masks": ("float", "batch", 5),
        "recurrent_in": ("float", "batch", 1, 12),
        "version_number": ("float", 1),
        "memory_size": ("float", 1),
        "continuous_actions": ("float", "batch", 4),
        "continuous_action_output_shape": ("float", 1),
        "deterministic_continuous_actions": ("float", "batch", 4),
        "discrete_actions": ("int64", "batch", 2),
        "discrete_action_output_shape": ("float", 1, 2),
        "deterministic_discrete_actions": ("int64", "batch", 2),
        "recurrent_out": ("float", "batch", 1, 12),
    }
    unity.act(np.zeros((1, 5)), np.ones((1, 5)), image=np.zeros((1, 3, 8, 10)))
    names = "version_number", "memory_size", "continuous_action_output_shape"
    assert [unity.outputs[name].item() for name in names] == [3, 12, 4]
    assert unity.outputs["discrete_action_output_shape"].tolist() == [[2, 3]]
    assert list_tensors(godot) == {
        "obs": ("float", "batch", 240 + 5 + 5),
        "state_ins": ("float", "batch"),
        "output": ("float", "batch", 5 + 4 + 4),
        "state_outs": ("float", "batch"),
    }
    for path in Path().glob("*/*/*.onnx"):
        assert [(entry.domain, entry.version) for entry in onnx.load(path).opset_import] == [
            ("", 15)
        ]


def count_frequencies(actions):
    return np.bincount(actions.ravel().astype(int), minlength=10) / actions.size


def repeat_one_decision(policy, count=6000):
    observations, _ = collect_steps(policy)[0]
    return np.tile(observations[0], (count, 1)), np.tile(np.arange(10) % 3 > 0, (count, 1))


def test_unitys_sampled_output_follows_the_policy():
    policy = save_and_load(create_policy(COMBAT))
    observations, masks = repeat_one_decision(policy)
    actions = export_agent("policy", "unity").act(observations, masks, prefix="")
    expected = policy.probabilities(observations[0], masks[0])
    assert expected.max() < 0.9
    assert count_frequencies(actions) == pytest.approx(expected, abs=0.035)


@pytest.mark.parametrize(("samples", "has_q_values"), [(False, True), (True, False)])
def test_a_tier_keeps_its_random_actions_in_every_deterministic_output(samples, has_q_values):
    policy = create_policy(COMBAT, outputs_q_values=has_q_values)
    observations, masks = repeat_one_decision(policy)
    probs = policy.probabilities(observations[0], masks[0])
    expected = 0.6 * (probs if samples else probs == probs.max()) + 0.4 * masks[0] / 6
    tier = save_and_load(policy, random_action_rate=0.4, samples=samples)
    assert tier.probabilities(observations[0], masks[0]) == pytest.approx(expected, abs=1e-6)
    agents = {target: export_agent("policy", target) for target in TARGETS}
    for actor in (tier, *agents.values()):
        actions = actor.act(observations, masks)
        assert count_frequencies(actions) == pytest.approx(expected, abs=0.035)
        assert (actions % 3 > 0).all()
        assert (actions != actor.act(observations, masks)).any()
    assert agents["onnx"].outputs["probabilities"][0] == pytest.approx(expected, abs=1e-5)
    unity_outputs = agents["unity"].outputs
    assert (
        unity_outputs["discrete_actions"] == unity_outputs["deterministic_discrete_actions"]
    ).all()
    assert (torch.tensor(agents["godot"].outputs["output"]).softmax(1).amax(1) == 1).all()


def test_a_tiers_random_actions_respect_the_shield():
    tier = save_and_load(create_policy(PURSUIT, SHIELDED), random_action_rate=1, samples=False)
    observations, masks = map(np.vstack, zip(*collect_steps(tier), strict=True))
    actions = export_agent("policy", "godot").act(observations, np.ones_like(masks))
    assert np.take_along_axis(masks, actions.astype(int), 1).all()


def test_a_tier_replaces_continuous_actions(create_external_policy, create_env_factory):
    factory = create_env_factory(Box(-1, 1, (2,)), Box(-1, 1, (2,)))
    policy = create_external_policy(factory, **SHORT_EXTERNAL)
    observations, masks = np.zeros((6000, 2), np.float32), np.zeros((6000, 0))
    tier = save_and_load(policy, random_action_rate=0.3, samples=False)
    for actions in (
        tier.act(observations),
        export_agent("policy", "unity").act(observations, masks),
        export_agent("policy", "godot").act(observations, masks, sizes=[]),
    ):
        is_random = (abs(actions - policy.act(observations[0])) > 1e-4).any(1)
        assert is_random.mean() == pytest.approx(0.3, abs=0.035)
        quartiles = np.quantile(actions[is_random], [0.25, 0.5, 0.75])
        assert quartiles == pytest.approx([-0.5, 0, 0.5], abs=0.11)


@pytest.mark.parametrize(("target", "network"), [("unity", "lstm"), ("godot", "mlp")])
def test_the_description_and_the_test_vectors_agree_with_the_model(run, target, network):
    policy = save_and_load(
        create_policy(COMBAT_TEAMS, BOTH_TEAMS, network=network, mirror_sides=True)
    )
    result = run("export", "policy", "--target", target.title(), "--out", "game/ai.onnx", "--json")
    paths = {
        kind: Path(path) for kind, path in result.json["companion_files"]["default_policy"].items()
    }
    description = json.loads(paths["description_json"].read_text())
    features = description["features"]
    assert [feature["name"] for feature in features] == [*policy.metadata.feature_names, "team"]
    assert features[11]["definition"] == "(its x - own x) / 100"
    assert description["decision_interval"] == {"env_steps": 1, "ticks": 100, "seconds": 5}
    assert (description["memory"] or {}).get("size") == {"lstm": 128, "mlp": None}[network]
    assert "| action | 9 | ATTACK_NEAREST |" in paths["description"].read_text()

    session, content = open_session("game/ai.onnx"), json.loads(paths["test_vectors"].read_text())
    teams, mask = set(), description["mask"]
    assert 8 <= len(content["vectors"]) <= 40
    for vector in content["vectors"]:
        inputs, outputs = vector["inputs"], run_session(session, vector["inputs"])
        for name, expected in vector["outputs"].items():
            np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-4)
        *observation, team = (inputs[feature["input"]][0][feature["index"]] for feature in features)
        memory = np.float32(inputs["recurrent_in"][0][0]) if target == "unity" else None
        action = policy.act(
            observation, inputs[mask["input"]][0][mask["start"] :], None, memory, team=team
        )
        if target == "unity":
            assert vector["outputs"]["deterministic_discrete_actions"] == [[action]]
            assert np.any(inputs["recurrent_in"]) == (vector["step"] > 0)
        else:
            assert np.argmax(vector["outputs"]["output"]) == action
        teams.add((vector["agent_id"][:5], team))
    assert teams == {("team0", 0), ("team1", 1)}


def test_export_replaces_no_file_and_names_the_nearest_target(run, stored_run):
    Path("ai.md").write_text("notes")
    assert (
        "ai.md already exists" in run("export", stored_run, "--target=unity", "--out=ai.onnx").err
    )
    assert [path.name for path in Path().iterdir()] == ["ai.md"]
    assert "godot" in run("export", stored_run, "--target", "godo").err
