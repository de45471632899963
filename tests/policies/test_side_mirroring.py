"""`mirror_sides`: in a symmetric episode, team 1 must play the reflection of team 0's game."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import combatrl
from combatrl.algorithms import BatchedPPOConfig, BatchedPQNConfig
from combatrl.envs.registry import BATTLE, COMBAT, COMBAT_TEAMS, load_env_config
from combatrl.policies.files import save_policy
from combatrl.policies.onnx_export import export_onnx
from combatrl.replays.loading import open_replay
from combatrl.validation.errors import InputError

SHARED_LEARNER = {"seats": {"*": "learner:player"}}
#: Each has two units a side, at reflected positions.
SYMMETRIC_ENVS = {
    COMBAT_TEAMS: {
        "decision_interval_ticks": 120,
        "spawn_randomization": None,
        "objective": "F {p}_won",
    },
    BATTLE: {
        "scenario": {
            "max_ticks": 40,
            "team0": {
                "units": ["archer", "knight"],
                "spawn_areas": [{"x": 3, "y": 9}, {"x": 5, "y": 20}],
            },
        }
    },
}
SWAPPED_NAMES = {"LEFT": "RIGHT", "RIGHT": "LEFT"}


def build_algorithm(env_id, env_config, config_class=BatchedPPOConfig, **settings):
    settings |= {"env": env_id, "env_config": env_config, "seed": 0, "minibatch_size": 48}
    settings |= {"num_envs_per_env_runner": 2, "train_batch_size_per_learner": 48}
    return config_class.from_dict(settings | {"model_config": {"mirror_sides": True}}).build_algo()


def favor_horizontal_moves(actor):
    layer = actor.mlp.layers[-1].requires_grad_(False)
    layer.weight.mul_(100)
    layer.bias[3:9] += 3


def save_random_policy(env_id):
    policy = build_algorithm(env_id, SYMMETRIC_ENVS[env_id] | SHARED_LEARNER).get_trained_policy()
    favor_horizontal_moves(policy.network)
    save_policy(policy, Path("policy"))
    return combatrl.load_policy("policy")


def reflect_name(name):
    return "_".join(SWAPPED_NAMES.get(word, word) for word in name.split("_"))


@pytest.mark.parametrize("env_id", SYMMETRIC_ENVS)
def test_both_teams_get_equal_rows_in_a_greedy_rollout(env_id):
    env_config = SYMMETRIC_ENVS[env_id] | SHARED_LEARNER
    algorithm = build_algorithm(env_id, env_config, BatchedPQNConfig, epsilon=0)
    favor_horizontal_moves(algorithm.get_module("player").actor)
    (rollout,) = algorithm.env_runner.sample()
    assert np.isin(rollout.actions, range(3, 9)).any(), "no action has a horizontal component"
    assert len(rollout.final_observations)
    for values in (rollout.observations, rollout.final_observations, rollout.actions[..., None]):
        np.testing.assert_allclose(values[..., :2, :], values[..., 2:, :], atol=1e-5)


@pytest.mark.parametrize("env_id", SYMMETRIC_ENVS)
def test_seats_act_and_onnx_agree_and_reflect_team_0(env_id):
    policy, teams = save_random_policy(env_id), np.array([0, 0, 1, 1])
    session = onnxruntime.InferenceSession(export_onnx(policy))
    team_inputs = {"team": teams} if env_id == COMBAT_TEAMS else {}
    config = load_env_config(env_id, policy.metadata.env_config)
    config = config.load(config, {"seats": {"*": "run:policy"}})
    batch, names, selected_names = config.create_arena(1, 0), config.action_names, set()
    batch.reset()
    for _ in range(8):
        observations, masks = batch.game.observations[0].copy(), batch.game.masks[0].copy()
        batch.advance()
        actions = batch.game.actions[0]
        selected_names |= {names[action] for action in actions}
        assert [names[a] for a in actions[2:]] == [reflect_name(names[a]) for a in actions[:2]]
        np.testing.assert_array_equal(policy.act(observations, masks, **team_inputs), actions)
        # A caller's own mask need not be symmetric.
        masks[:, names.index("MOVE_LEFT")] = 0
        inputs = {"observations": observations, "masks": masks}
        inputs |= {name: value[:, None] for name, value in team_inputs.items()}
        _, actual = session.run(None, {name: np.float32(value) for name, value in inputs.items()})
        expected = policy.probabilities(observations, masks, **team_inputs)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        assert not expected[:, names.index("MOVE_LEFT")].any()
    assert any(name != reflect_name(name) for name in selected_names)


def test_replay_names_the_actions_that_the_game_received():
    save_random_policy(BATTLE)
    seats = {"team0_*": "learner", "team1_*": "run:policy"}
    result = combatrl.play_episode("policy", save_replay=True, overrides={"seats": seats})
    decisions = next(iter(open_replay(Path(result["replay"])).read_decisions()))
    left, right = (decisions[f"team{team}_unit_0"].probabilities for team in (0, 1))
    assert sorted((reflect_name(name), *rest) for name, *rest in left) == sorted(right)


def test_act_requires_a_valid_team():
    policy = save_random_policy(COMBAT_TEAMS)
    observations = np.zeros((3, len(policy.metadata.feature_names)))
    with pytest.raises(InputError, match="team: is required"):
        policy.act(observations)
    for team in (2, [0, 1], "left"):
        with pytest.raises(InputError, match="team: must be 0, 1 or an array"):
            policy.act(observations, team=team)


def test_single_agent_combat_reflects_a_unit_of_team_1():
    rows = [
        build_algorithm(COMBAT, env_config).env_runner.sample()[0].observations[0]
        for team in (0, 1)
        for env_config in [
            {"env_file": "gym_2v2_sparse.yaml", "controlled_agent_id": f"team{team}_ranged_dps_0"}
        ]
    ]
    np.testing.assert_allclose(*rows, atol=1e-6)


@pytest.mark.parametrize(
    ("scenario", "key"),
    [
        ({"zone": {"x": 19, "y": 15, "radius": 2, "ticks_to_win": 9}}, "zone"),
        ({"obstacles": [{"x": 20, "y": 1, "width": 2, "height": 2}]}, r"obstacles\[0\]"),
    ],
)
def test_asymmetric_map_is_refused(scenario, key):
    with pytest.raises(InputError, match=f"mirror_sides: .* scenario.{key} has no reflection"):
        build_algorithm(BATTLE, {"scenario": scenario})
    save_random_policy(BATTLE)
    env_config = {"scenario": SYMMETRIC_ENVS[BATTLE]["scenario"] | scenario}
    combatrl.make_batch(
        BATTLE, 1, seats={"team0_*": "run:policy", "team1_*": "learner"}, **env_config
    )
    with pytest.raises(InputError, match=key):
        combatrl.make_batch(BATTLE, 1, seats={"*": "run:policy"}, **env_config)


def test_game_without_sides_is_refused():
    with pytest.raises(InputError, match="mirror_sides: needs the two sides"):
        build_algorithm("combatrl/StagHunt-v0", {})
