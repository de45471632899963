"""`deep_sets` and `entity_attention`: their symmetries, and one policy for any team size."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import combatrl
from combatrl.algorithms import BatchedPPOConfig, BatchedPQNConfig
from combatrl.algorithms.core.module import ActorCritic
from combatrl.envs.registry import BATTLE, COMBAT_TEAMS, load_env_config
from combatrl.games.battle.observations import build_entity_layout
from combatrl.policies.files import save_policy
from combatrl.policies.tensor_layout import export_arrays
from combatrl.validation.errors import InputError

NETWORKS = ("deep_sets", "entity_attention")
EGO_SIZE, SLOT_SIZE, MOVE_COUNT = 20, 12, 9


def create_layout(ally_slots, enemy_slots):
    feature_count = EGO_SIZE + SLOT_SIZE * (ally_slots + enemy_slots)
    return build_entity_layout(ally_slots, enemy_slots, feature_count)


def create_module(network):
    """Return a module for 2 ally and 3 enemy slots, and its inputs: ego features and slots."""
    torch.manual_seed(0)
    layout = create_layout(2, 3)
    module = ActorCritic(
        observation_space=Box(-1, 1, (layout.feature_count,)),
        action_space=Discrete(layout.action_count),
        model_config={"network": network, "entity_layout": layout.to_tuple()},
    )
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    ego, slots = torch.randn(6, EGO_SIZE), torch.randn(6, 5, SLOT_SIZE)
    slots[..., 0] = 1
    module.update_normalizer(torch.cat([ego, slots.flatten(1)], 1))
    return module, ego, slots


def compute_outputs(module, ego, slots):
    """Return the moves' logits with the value, and the targets' logits."""
    batch = {"obs": torch.cat([ego, slots.flatten(1)], 1)}
    logits = module.forward_train(batch)["action_dist_inputs"]
    values = module.compute_values(batch)[:, None]
    return torch.cat([logits[:, :MOVE_COUNT], values], 1), logits[:, MOVE_COUNT:]


def build_algorithm(model_config, config_class=BatchedPPOConfig, **settings):
    defaults = {"env": BATTLE, "env_config": {"env_file": "battle_3v3.yaml"}, "seed": 0}
    defaults |= {"num_envs_per_env_runner": 4, "train_batch_size_per_learner": 64}
    defaults |= {"minibatch_size": 64, "model_config": model_config}
    return config_class.from_dict(defaults | settings).build_algo()


def save_trained_policy(network, **settings):
    algorithm = build_algorithm({"network": network, "mirror_sides": True}, lr=0.02, **settings)
    algorithm.train()
    save_policy(algorithm.get_trained_policy(), Path("policy"))
    return combatrl.load_policy("policy")


@pytest.mark.parametrize("network", NETWORKS)
def test_shuffling_slots_shuffles_only_the_target_logits(network):
    module, ego, slots = create_module(network)
    moves, targets = compute_outputs(module, ego, slots)
    order = [1, 0, 4, 2, 3]
    actual = compute_outputs(module, ego, slots[:, order])
    torch.testing.assert_close(actual, (moves, targets[:, order]))
    # An ally is not an enemy.
    assert not torch.allclose(compute_outputs(module, ego, slots[:, [2, 1, 0, 3, 4]])[0], moves)


@pytest.mark.parametrize("network", NETWORKS)
def test_padding_changes_nothing(network):
    module, ego, slots = create_module(network)
    expected = compute_outputs(module, ego, slots)
    padded, columns = torch.randn(6, 9, SLOT_SIZE), [0, 2, 4, 5, 8]
    padded[..., 0] = 0
    padded[:, columns] = slots
    module.actor.set_entity_layout(create_layout(4, 5))
    moves, targets = compute_outputs(module, ego, padded)
    torch.testing.assert_close((moves, targets[:, columns]), expected)


@pytest.mark.parametrize("network", NETWORKS)
def test_empty_sets_have_finite_gradients_and_equal_having_no_slots(network):
    module, ego, slots = create_module(network)
    slots[..., 0] = 0
    moves, targets = compute_outputs(module, ego, slots)
    (moves.sum() + targets.sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())
    module.actor.set_entity_layout(create_layout(0, 1))
    torch.testing.assert_close(compute_outputs(module, ego, slots[:, :1])[0], moves)


@pytest.mark.parametrize(
    ("network", "env_id", "training_file", "env_file", "team_size"),
    [
        ("deep_sets", BATTLE, "battle_3v3.yaml", "battle_10v10.yaml", 10),
        ("entity_attention", BATTLE, "battle_5v5.yaml", "battle_3v3.yaml", 3),
        ("deep_sets", COMBAT_TEAMS, "teams_2v2.yaml", "teams_5v5.yaml", 5),
    ],
)
def test_seats_act_and_onnx_agree_on_another_team_size(
    network, env_id, training_file, env_file, team_size
):
    shared = {"seats": {"*": "learner:player"}, "objective": "F {p}_won"}
    policy = save_trained_policy(
        network, env=env_id, env_config={"env_file": training_file, **shared}
    )
    combatrl.export_policies("policy", env_config=env_file, output_path="model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    config = load_env_config(env_id, shared | {"env_file": env_file, "seats": {"*": "run:policy"}})
    batch = config.create_arena(1, 0)
    batch.reset()
    with pytest.raises(InputError, match=r"Use policy.resize\(team_size\)"):
        policy.act(batch.game.observations)
    policy, teams = policy.resize(team_size), np.repeat([0, 1], team_size)
    assert tuple(policy.metadata.feature_names) == config.feature_names
    for _ in range(6):
        observations, masks = batch.game.observations[0].copy(), batch.game.masks[0].copy()
        batch.advance()
        actions = policy.act(observations, masks, team=teams)
        np.testing.assert_array_equal(actions, batch.game.actions[0])
        inputs = {"observations": observations, "masks": masks, "team": teams[:, None]}
        inputs = {port.name: np.float32(inputs[port.name]) for port in session.get_inputs()}
        expected = policy.probabilities(observations, masks, team=teams)
        np.testing.assert_allclose(session.run(["probabilities"], inputs)[0], expected, atol=1e-5)


@pytest.mark.parametrize("config_class", [BatchedPPOConfig, BatchedPQNConfig])
def test_curriculum_and_evaluation_change_the_team_size(config_class):
    algorithm = build_algorithm(
        {"network": "deep_sets"},
        config_class,
        curriculum=[{"until": {"steps": 64}}, {"env_config": {"env_file": "battle_5v5.yaml"}}],
        evaluation_interval=1,
        evaluation_duration=2,
        evaluation_config={"env_config": {"env_file": "battle_10v10.yaml"}},
    )
    results = [algorithm.train() for _ in range(2)]
    row_counts = [r["learners"]["default_policy"]["module_train_batch_size_mean"] for r in results]
    assert row_counts == [3 * 64, 5 * 64]
    assert results[1]["evaluation"]["env_runners"]["num_episodes"] == 2
    assert algorithm.get_trained_policy().metadata.entity_layout.slot_counts == (4, 5)


def test_initial_weights_and_tournaments_accept_another_team_size():
    expected = export_arrays(save_trained_policy("deep_sets").network)
    algorithm = build_algorithm(
        {"network": "deep_sets", "mirror_sides": True},
        env_config={"env_file": "battle_5v5.yaml"},
        initial_weights="policy",
    )
    np.testing.assert_equal(export_arrays(algorithm.get_trained_policy().network), expected)
    result = combatrl.run_tournament(
        ["policy", "focus_fire"], env_config="battle_5v5.yaml", episodes=2
    )
    assert [standing["name"] for standing in result["standings"]] == ["focus_fire", "policy"]


def test_engine_export_has_test_vectors_of_the_chosen_team_size():
    save_trained_policy("deep_sets")
    combatrl.export_policies("policy", target="unity", env_config="battle_5v5.yaml")
    session = onnxruntime.InferenceSession("policy/unity/default_policy.onnx")
    content = json.loads(Path("policy/unity/default_policy.test_vectors.json").read_text())
    assert "team0_unit_4" in {vector["agent_id"] for vector in content["vectors"]}
    for vector in content["vectors"]:
        inputs = {name: np.float32(values) for name, values in vector["inputs"].items()}
        assert inputs["obs_0"].shape == (1, EGO_SIZE + 9 * SLOT_SIZE)
        (actual,) = session.run([name := "deterministic_discrete_actions"], inputs)
        assert actual.tolist() == vector["outputs"][name]


def test_absent_units_are_not_trained_on():
    random_units = {"min_count": 0, "max_count": 4, "weights": {"archer": 1}}
    team = {"units": ["archer"], "random_units": random_units}
    algorithm = build_algorithm({"network": "deep_sets"}, env_config={"scenario": {"team0": team}})
    rollouts, collect = [], algorithm.env_runner.collect_rollout
    algorithm.env_runner.collect_rollout = lambda *args: (
        rollouts.append(collect(*args)) or rollouts[0]
    )
    metrics = algorithm.train()["learners"]["default_policy"]
    expected = rollouts[0].rollout.observations[:-1].any(-1).sum()
    assert metrics["module_train_batch_size_mean"] == expected < 5 * 64


def test_incompatible_uses_are_refused():
    save_trained_policy("deep_sets")
    with pytest.raises(InputError, match="does not fit: it trained with"):
        combatrl.make_batch(COMBAT_TEAMS, 1, seats={"*": "run:policy"})
    with pytest.raises(InputError, match=r"length_scale was 16\.0"):
        combatrl.make_batch(BATTLE, 1, seats={"*": "run:policy"}, length_scale=8)
    with pytest.raises(InputError, match="team_size: must be from 1 to 128"):
        combatrl.load_policy("policy").resize(129)
    with pytest.raises(InputError, match="fits only the team size that it trained with"):
        build_algorithm({}).get_trained_policy().resize(5)
    path = Path("policy/policy.json")
    content = json.loads(path.read_text())
    content["entity_layout"][1][0][1] += 1
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match="entity_layout: does not fit"):
        combatrl.load_policy("policy")


@pytest.mark.parametrize(
    ("model_config", "message"),
    [
        ({"network": "deep_sets"}, "deep_sets needs the unit slots of combat or Battle"),
        ({"entity_hiddens": [8]}, "entity_hiddens: has no effect"),
        ({"network": "deep_sets", "attention_num_heads": 2}, "attention_num_heads: has no effect"),
        ({"network": "entity_attention", "attention_num_heads": 5}, "must divide 32"),
    ],
)
def test_invalid_settings_are_refused(model_config, message):
    with pytest.raises(InputError, match=message):
        build_algorithm(model_config, env="combatrl/StagHunt-v0", env_config={})
