import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.utils import BaseParallelWrapper

import combatrl
from combatrl import InputError, envs
from combatrl.envs.config.objective_definitions import load_builtin_objectives
from combatrl.envs.registry import ENV_CONFIGS

ENV_IDS = {
    config.game_name: env_id
    for env_id, config in ENV_CONFIGS.items()
    if hasattr(config, "substrates")
}
VARIANTS = [
    (game, name) for game, env_id in ENV_IDS.items() for name in ENV_CONFIGS[env_id].substrates
]
OBJECTIVES = [(game, name) for game in ENV_IDS for name in load_builtin_objectives(game)]
VIEWS = [
    {"fully_observable": False},
    {"fully_observable": True},
    {"fully_observable": True, "egocentric": True},
]


def make_grid_env(game, *arguments, **options):
    return getattr(envs, f"make_{game}_env")(*arguments, **options)


def assert_conforms(make_env):
    parallel_api_test(env := make_env(), 30)
    parallel_seed_test(make_env, 30)
    for agent, observation in env.reset()[0].items():
        assert env.observation_space(agent).contains(observation)
    assert env.state_space.contains(env.state())


def run_steps(env, count=40):
    rng = np.random.default_rng(0)
    return [env.step({agent: rng.integers(9) for agent in env.agents}) for _ in range(count)]


@pytest.mark.parametrize(("game", "substrate"), VARIANTS)
def test_every_variant_and_observation_passes_pettingzoo_tests(game, substrate):
    for view in VIEWS:
        options = {"substrate_name": substrate, "max_cycles": 20, **view}
        for observation_options in (
            {},
            {"flatten_observations": True},
            {"render_mode": "rgb_array"},
        ):
            assert_conforms(
                lambda options=options | observation_options: make_grid_env(game, **options)
            )
        assert_conforms(
            lambda options=options: envs.NativePlanesObservationWrapper(
                make_grid_env(game, **options)
            )
        )
        for observation in ("vector", "planes", "rgb"):
            keys = options | {"observation": observation}
            assert_conforms(lambda keys=keys: combatrl.make_parallel(ENV_IDS[game], **keys))


@pytest.mark.parametrize(("game", "name"), OBJECTIVES)
def test_objective_wrapper_equals_the_registered_env(game, name):
    options = {"num_agents": 2} if "Role" in name else {}
    assert_conforms(lambda: getattr(envs, name)(make_grid_env(game, **options), 20))
    wrapper = getattr(envs, name)(make_grid_env(game, **options))
    assert wrapper.max_steps_per_episode == (256 if game == "coins" else 1000)
    registered_env = combatrl.make_parallel(ENV_IDS[game], objective=name, **options)
    wrapper.reset(seed=3), registered_env.reset(seed=3)
    for actual, other in zip(run_steps(wrapper), run_steps(registered_env), strict=True):
        assert data_equivalence(actual[:4], other[:4])
        assert actual[4]["player_0"]["ltlf_true_props"] == other[4]["player_0"]["ltlf_true_props"]
    assert wrapper.export().keys() == {*wrapper.possible_agents}
    assert Path("exports/bool_rm_player_1.dot").read_text().startswith("digraph")


def test_objective_and_variant_counts():
    assert (len(OBJECTIVES), len(VARIANTS)) == (13, 12)


@pytest.mark.parametrize("game", ENV_IDS)
def test_snapshots_and_copies_continue_identically(game):
    env = getattr(envs, next(iter(load_builtin_objectives(game))))(
        make_grid_env(game, render_mode="rgb_array")
    )
    env.reset(seed=1)
    run_steps(env)
    state, copies = env.get_state(), [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = run_steps(env)
    env.reset(seed=2)
    env.set_state(state)
    for other in (env, *copies):
        assert data_equivalence(run_steps(other), expected, exact=True)


def test_foreign_or_edited_snapshot_raises():
    env = make_grid_env("harvest")
    state = env.get_state()
    edited = state._replace(arrays=(b"\xff" * len(state.arrays[0]), *state.arrays[1:]))
    for invalid_state in (make_grid_env("harvest", "open").get_state(), edited, None):
        with pytest.raises(InputError, match="must come from get_state"):
            env.set_state(invalid_state)


def test_factories_select_the_observation_wrapper():
    assert isinstance(
        make_grid_env("coins", render_mode="rgb_array"), envs.CoinsRGBObservationWrapper
    )
    assert isinstance(
        make_grid_env("coins", flatten_observations=True), envs.NativeObjectObservationWrapper
    )
    with pytest.raises(ValueError, match="Set only one"):
        make_grid_env("coins", flatten_observations=True, render_mode="rgb_array")
    with pytest.raises(InputError, match="Did you mean 'rgb_resize'"):
        make_grid_env("coins", rgb_size=17)
    with pytest.raises(InputError, match="wraps HarvestEnv, not CoinsEnv"):
        envs.HarvestRGBObservationWrapper(make_grid_env("coins"))
    with pytest.raises(InputError, match="exactly two agents"):
        envs.TerritoryRoleClaimConstraint(make_grid_env("territory"))


def test_observation_wrapper_steps_through_inner_wrappers():
    class ActionRepeatWrapper(BaseParallelWrapper):
        def step(self, actions):
            self.env.step(actions)
            return self.env.step(actions)

    env = envs.NativeObjectObservationWrapper(
        ActionRepeatWrapper(make_grid_env("gift_refinements"))
    )
    env.reset()
    infos = env.step({"player_0": 7})[-1]
    assert infos["player_0"]["gift_refinements.ready_to_shoot"] == pytest.approx(1 / 3)


def test_observation_wrapper_rejects_an_inner_objective_wrapper():
    with pytest.raises(InputError, match="Apply it before"):
        envs.NativePlanesObservationWrapper(
            envs.CoinsOwnCoinFirstConstraint(make_grid_env("coins"))
        )


def test_human_rendering_prints_the_map(capsys):
    env = make_grid_env("harvest", map=["#A#", "#P#", "###"], num_agents=1, render_mode="human")
    env.reset()
    env.step({})
    assert capsys.readouterr().out == "#a#\n#0#\n###\n\n"


def test_seats_and_extra_rewards():
    batch = combatrl.make_batch(
        ENV_IDS["territory"],
        1,
        num_agents=2,
        seats={"player_0": "zap", "player_1": "learner"},
        objective="G all_zappers_ready",
        extra_rewards={"noise": {"pays": -2, "when": "F(any_zapper_cooling_down & last)"}},
        reward_config={"noise": 0.5},
    )
    batch.reset()
    assert [batch.step([0]).rewards.item() for _ in range(6)] == [-1, -1, -1, -1, 0, -1]
    for extra, message in (
        ({"verdict": "true"}, "already the name"),
        ({"a": "F zaped"}, "extra_rewards: a: "),
    ):
        rewards = {name: {"pays": 1, "when": when} for name, when in extra.items()}
        with pytest.raises(InputError, match=message):
            combatrl.make_batch(ENV_IDS["harvest"], 1, objective="true", extra_rewards=rewards)
