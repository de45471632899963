import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from combatrl import InputError
from combatrl.envs import CombatRLGymEnv, CombatVectorEnv
from combatrl.envs.registry import load_env_config
from combatrl.validation.paths import SHIPPED_DIRECTORY

COMBAT, MIXED = "combatrl/Combat-v0", "configs/env/gym_2v2_mixed.yaml"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "file", sorted(path.name for path in SHIPPED_DIRECTORY.glob("configs/env/gym_[12]v*"))
)
def test_builtin_env_files_pass_gymnasium_check_env(file):
    check_env(gymnasium.make(COMBAT, env_file=f"configs/env/{file}").unwrapped)


def test_spawn_offsets_match_the_published_example():
    _, info = CombatRLGymEnv("configs/env/gym_2v2_generalization_ranged.yaml").reset(seed=42)
    assert info["spawn_positions"]["team0_tank_0"] == [19.383296776895413, 24.26654127702463]
    assert info["spawn_positions"]["team1_tank_0"] == [90.73756671858212, 27.368416348712366]


def test_scattered_units_have_independent_uniform_positions_and_hit_points():
    randomization = {"scatter_probability": 0.25, "injury_probability": 0.4}
    arena = load_env_config(COMBAT, {"spawn_randomization": randomization}).create_arena(16_000, 0)
    arena.reset()
    units = arena.game.units
    is_scattered = (units["x"] != [15, 15, 85, 85]).any(1)
    assert is_scattered.mean() == pytest.approx(0.25, abs=0.02)
    assert (units["hp"][~is_scattered] == [90, 160, 90, 160]).all()

    units = units[is_scattered]
    positions = np.hstack([units["x"] / 100, units["y"] / 60])
    for quantile in (0, 0.25, 0.5, 1):
        assert np.quantile(positions, quantile, axis=0) == pytest.approx(quantile, abs=0.03)
    assert np.corrcoef(positions.T) == pytest.approx(np.eye(8), abs=0.06)
    assert (units["hp"] < units["max_hp"]).mean() == pytest.approx(0.4, abs=0.02)
    assert np.unique(units["hp"][:, ::2]).tolist() == [*range(1, 91)]
    # The first observation already describes the scattered unit.
    expected = np.stack([units["hp"] / 90, units["x"] / 100, units["y"] / 60], -1)[:, 0]
    np.testing.assert_allclose(arena.observations[is_scattered, 0, :3], expected, atol=1e-6)


def test_unseeded_reset_is_reproducible_from_its_reported_seed():
    env = CombatRLGymEnv(MIXED)
    (_, first), (second_observation, second) = env.reset(), env.reset()
    assert first["seed"] == 42 != second["seed"]
    assert first["spawn_positions"] != second["spawn_positions"]
    assert np.array_equal(env.reset(seed=second["seed"])[0], second_observation)


def test_terminal_reasons_and_done_flags(env_of):
    units = {"me": (0, "support", 5, 5), "pal": (0, "tank", 90, 50, "defensive")}
    units["foe"] = (1, "ranged_dps", 9, 5, "aggressive")

    def reason(env):
        while True:
            _, _, terminated, truncated, info = env.step(0)
            if terminated or truncated:
                return terminated, truncated, info["terminal_reason"], info["tick"]

    assert reason(env_of({"max_ticks": 10}, **units)) == (False, True, "max_ticks", 10)
    death_env = env_of(terminate_on_controlled_death=True, **units)
    assert reason(death_env) == (True, False, "controlled_agent_dead", 116)
    with pytest.raises(gymnasium.error.ResetNeeded):
        death_env.step(0)

    corrupted_env = env_of(**units)
    corrupted_env.arena.game.units["hp"] = 1000
    _, _, terminated, truncated, info = corrupted_env.step(0)
    assert (terminated, truncated, info["terminal_reason"]) == (False, True, "invariant_failure")
    assert "max_hp" in info["error"]


def test_dead_unit_has_only_the_no_op_action(env_of):
    env = env_of(
        me=(0, "support", 5, 5),
        pal=(0, "tank", 90, 50, "defensive"),
        foe=(1, "tank", 9, 5, "kiter"),
    )
    while env.step(0)[-1]["controlled_agent_alive"]:
        pass
    info = env.step(4)[-1]
    assert info["invalid_action"]
    assert info["action_mask"].tolist() == env.action_masks().tolist() == [1] + [0] * 9


def test_step_validates_its_action():
    env = CombatRLGymEnv()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    invalid = [
        env.step(action)[-1]["invalid_action"]
        for action in (np.uint8(9), np.array(3), 10, -1, 10**30)
    ]
    assert invalid == [False, False, True, True, True]
    with pytest.raises(InputError, match=r"4\.9"):
        env.step(4.9)
    with pytest.raises(InputError, match="options"):
        env.reset(options={"spawn": 1})


def test_render_draws_each_team_at_its_position():
    env = CombatRLGymEnv(render_mode="rgb_array")
    env.reset()
    image = env.render()
    assert (image.shape, image.dtype) == ((480, 800, 3), np.uint8)
    assert (image[200, 120].tolist(), image[200, 680].tolist()) == (
        [86, 164, 255],
        [255, 138, 76],
    )
    with pytest.raises(InputError, match="rgb_array"):
        CombatRLGymEnv(render_mode="human")


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_native_vector_env_equals_sync_vector_env(mode):
    settings = {"env_file": MIXED, "decision_interval_ticks": 40}
    native_env = gymnasium.make_vec(COMBAT, 5, autoreset_mode=mode, **settings)
    sync_env = gymnasium.make_vec(COMBAT, 5, "sync", {"autoreset_mode": mode}, **settings)
    assert isinstance(native_env, CombatVectorEnv)
    assert np.array_equal(native_env.reset(seed=3)[0], sync_env.reset(seed=3)[0])
    num_ended = 0
    for actions in np.random.default_rng(0).choice([4, 4, 9, 2], (100, 5)):
        (*actual, actual_infos), (*expected, expected_infos) = (
            native_env.step(actions),
            sync_env.step(actions),
        )
        assert all(map(np.array_equal, actual, expected, strict=True))
        assert np.array_equal(actual_infos["action_mask"], expected_infos["action_mask"])
        ended = actual[2] | actual[3]
        num_ended += ended.sum()
        if ended.any() and mode == AutoresetMode.SAME_STEP:
            assert all(
                map(
                    np.array_equal,
                    actual_infos["final_obs"][ended],
                    expected_infos["final_obs"][ended],
                    strict=True,
                )
            )
        if ended.any() and mode == AutoresetMode.DISABLED:
            assert np.array_equal(
                *(env.reset(options={"reset_mask": ended})[0] for env in (native_env, sync_env))
            )
    assert num_ended >= 15


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_continues_the_episode_identically(copy_env):
    env = CombatRLGymEnv(MIXED)
    env.reset(seed=1)
    env.step(4)
    env_copy = copy_env(env)
    observations = [env_copy.step(4)[0] for _ in range(30)]
    assert observations[0][1] < observations[-1][1]
    assert np.array_equal(observations, [env.step(4)[0] for _ in range(30)])


def test_controlled_death_terminates_against_saved_policies(stored_run):
    seats = {"team0_tank_0": "defensive", "team1_*": f"run:{stored_run}"}
    env = CombatRLGymEnv(
        seats=seats,
        opponent_policy_ids=None,
        teammate_policy_id=None,
        terminate_on_controlled_death=True,
    )
    _, info = env.reset(seed=0)
    while not info["terminal_reason"]:
        info = env.step(4)[-1]
    assert info["terminal_reason"] == "controlled_agent_dead"
