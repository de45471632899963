"""The plugin of docs/how-to/own-game.md. `test_installed.py` trains on it."""

import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import combatrl
from combatrl.envs.config.base import PLUGIN_POLICIES
from combatrl.envs.config.objective_config import PLUGIN_REWARDS
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.extend import NamedObservations, Turn, add_game, add_policy, add_reward
from combatrl.validation.errors import InputError

BRIDGE, COMBAT = "demo/Bridge-v0", "combatrl/Combat-v0"
GUIDE_PATH = Path(__file__).parents[1] / "docs/how-to/own-game.md"


@pytest.fixture(autouse=True)
def plugin(_outside_the_checkout):
    Path("plugin.py").write_text(re.search(r"```python\n(.*?)```", GUIDE_PATH.read_text(), re.S)[1])
    builtin_configs = dict(ENV_CONFIGS)
    combatrl.load_plugin("plugin.py")
    yield
    del os.environ["COMBATRL_PLUGINS"]
    for registry in (ENV_CONFIGS, PLUGIN_POLICIES, PLUGIN_REWARDS):
        registry.clear()
    ENV_CONFIGS.update(builtin_configs)


def test_reward_sums_native_plugin_and_verdict_components():
    keys = {
        "length": 2,
        "objective": "F both_across",
        "reward_config": {"progress": 4, "native": 10},
    }
    batch = combatrl.make_batch(BRIDGE, 2, autoreset=False, **keys)
    batch.reset()
    joint_actions = [[1, 0], [1, 0], [0, 1], [0, 1], [1, 0]]
    rewards = [batch.step([actions, [0, 0]]).rewards[0].tolist() for actions in joint_actions]
    assert rewards == [[2, 0], [2, 0], [0, 2], [11, 13], [0, 0]]
    assert batch.running.tolist() == [False, True]


def test_episode_randomness_follows_its_seed_and_agent_order():
    batch = combatrl.make_batch(BRIDGE, 50, 7, seats={"player_0": "walk", "player_1": "learner"})
    batch.reset()
    observations = batch.step(np.ones(50, int)).observations[:, 0]
    expected = [np.random.default_rng(seed).random(2)[1] >= 0.8 for seed in range(7, 57)]
    assert (observations[:, 0] > 0).tolist() == expected
    assert not observations[:, 2].any()


def test_commands_accept_the_plugin_game_and_policy(run):
    flags = ["--env", BRIDGE, "--set", "objective=F both_across", "--plugin", "plugin.py", "--json"]
    assert run("check", *flags).json["ok"]
    assert run("evaluate", "polite", "--episodes", 20, *flags).json["mean_length"] == 8
    directory = run("play", "--policy", "polite", "--save-replay", *flags).json["replay"]
    assert run("replay", directory, "--gif", "--json").json["frames"] == 9
    assert "no such file" in run("list", "--plugin", "none.py").err


def test_combat_plugin_policy_accepts_a_profile_and_reward_is_in_breakdown(run):
    @add_reward(COMBAT)
    def strides(observations, actions, next_observations):
        return actions == 4

    opponents = "opponent_policy_ids=[charger, 'profiled:charger:kiter']"
    result = run("play", "--policy", "charger", "--set", opponents, "--json").json
    assert list(result["players"].values())[2:] == ["charger", "profiled:charger:kiter"]
    assert result["terminal_reason"] == "elimination"
    env = combatrl.envs.CombatRLGymEnv(reward_config={"strides": 0.5})
    env.reset(seed=0)
    assert [
        env.step(action)[-1]["reward_breakdown"]["components"]["strides"] for action in (4, 3)
    ] == [
        0.5,
        0,
    ]


def test_the_guides_thresholds_make_the_game_exactly_solvable():
    members, reference = {}, (GUIDE_PATH.parents[1] / "reference/plugins.md").read_text()
    exec(re.search(r"```python\n(is_enumerable.*?)```", reference, re.S)[1], {}, members)
    register_variant(**members)
    overrides = {"objective": "F both_across", "length": 1, "max_steps_per_episode": 2}
    result = combatrl.verify_policy("walk", env="demo/Other-v0", overrides=overrides, episodes=10)
    assert result["satisfaction"]["player_0"] == pytest.approx(1 - 0.8**2)
    assert result["best_response"]["player_0"] == pytest.approx(0.2 + 0.8 * 0.2)


def register_variant(**members):
    return add_game("demo/Other-v0")(type("Other", ENV_CONFIGS[BRIDGE].__bases__[:1], members))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (
            {
                "play": lambda _, state, actions, uniforms: Turn(
                    state + actions, 0, (state > 3).all()
                )
            },
            "ended should have the shape",
        ),
        (
            {"play": lambda _, state, actions, uniforms: Turn(state + actions + actions.sum())},
            "other results in a batch than alone",
        ),
        ({"play": lambda _, state, actions, uniforms: state + actions}, "should give Turn"),
        (
            {"play": lambda _, state, actions, uniforms: Turn(state + 0.5)},
            "cannot hold its later values",
        ),
        (
            {"label": lambda _, state: {"both_across": np.random.rand(len(state)) < 0.5}},
            "use any random source but",
        ),
        ({"legal": lambda _, state: np.zeros((len(state), 2, 2))}, "allows a player no action"),
        ({"draw": lambda _, state: np.zeros((4, 4))}, "draw should give uint8"),
        ({"step_limit": 0}, "step_limit: should be from 1"),
    ],
)
def test_check_reports_invalid_rules(run, members, message):
    register_variant(**members, **{"step_limit": 40} if "label" in members else {})
    result = run("check", "--env", "demo/Other-v0")
    assert (result.code > 0, message in result.err) == (True, True), result.err


def test_the_step_limit_can_be_a_key_and_an_env_can_be_pickled():
    register_variant(__annotations__={"step_limit": int}, step_limit=8)
    assert combatrl.make_batch("demo/Other-v0", 1, step_limit=3).max_steps == 3
    env = combatrl.make_parallel(BRIDGE)
    env.reset(seed=0)
    actions = {"player_0": 1, "player_1": 0}
    assert pickle.loads(pickle.dumps(env)).step(actions)[0]["player_0"].tolist() == [0.25, 0, 1]
    with pytest.raises(InputError, match="'resolve_horizon' is already in use"):
        add_game("demo/Third-v0")(
            type(
                "T",
                (ENV_CONFIGS[BRIDGE].__bases__[0],),
                {"__annotations__": {"resolve_horizon": int}, "resolve_horizon": 3},
            )
        )


def test_uint8_features_are_scaled_to_unit_range():
    observations, next_observations = (
        NamedObservations(np.array([[value]], np.uint8), {"x": 0}) for value in (255, 0)
    )
    assert (next_observations["x"] - observations["x"]).tolist() == [-1]


def test_scripted_policies_respect_the_action_mask():
    @add_game("demo/Closed-v1")
    class Closed(ENV_CONFIGS[BRIDGE].__bases__[0]):
        def legal(self, state):
            return np.broadcast_to([True, False], (len(state), 2, 2))

    for policy in ("random", "walk"):
        batch = combatrl.make_batch(
            "demo/Closed-v1", 30, seats={"player_0": "learner", "*": policy}
        )
        assert batch.reset()[1][0].tolist() == [[1, 0]]
        assert not batch.step(np.zeros(30, int)).observations[..., :2].any()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda observations: observations["own_positon"], "Did you mean 'own_position'"),
        (lambda observations: np.full(len(observations), 2), "integers from 0 to 1"),
        (
            lambda observations: np.zeros(len(observations) + 1, int),
            r"should have the shape \(3,\)",
        ),
        (lambda observations: np.full((len(observations), 2), np.nan), "no NaN"),
    ],
)
def test_invalid_policy_error_names_the_policy(function, message):
    function.__name__ = "mine"
    add_policy(BRIDGE)(function)
    batch = combatrl.make_batch(BRIDGE, 3, seats={"player_0": "learner", "*": "mine"})
    batch.reset()
    with pytest.raises(InputError, match=f"the policy mine: .*{message}"):
        batch.step(np.zeros(3, int))
    with pytest.raises(InputError, match="'mine' is already in use"):
        add_policy(BRIDGE)(function)
