import hashlib
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import combatrl
from combatrl import InputError
from combatrl.envs import CombatRLGymEnv

COMBAT, MIXED = "combatrl/Combat-v0", "configs/env/gym_2v2_mixed.yaml"


def hash_trajectory(num_envs, env_index, seed=5):
    """Hash several episodes at `env_index`, while the other envs take unrelated actions."""
    batch = combatrl.make_batch(COMBAT, num_envs, env_file=MIXED)
    seeds = np.arange(num_envs) + 100
    seeds[env_index] = seed
    digest = hashlib.sha256(batch.reset(seeds)[0][env_index].tobytes())
    rng = np.random.default_rng(num_envs)
    for action in np.random.default_rng(0).choice([4, 4, 9, 6, 8, 1], 900):
        actions = rng.integers(0, 10, num_envs)
        actions[env_index] = action
        for array in batch.step(actions)[:5]:
            digest.update(array[env_index].tobytes())
    return digest.hexdigest()


def test_episode_is_independent_of_batch_size_env_index_and_process():
    expected = hash_trajectory(1, 0)
    assert (
        hash_trajectory(7, 3)
        == hash_trajectory(300, 299)
        == expected
        != hash_trajectory(1, 0, seed=6)
    )
    program = f"import runpy; print(runpy.run_path({__file__!r})['hash_trajectory'](2, 1))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == expected


def test_autoreset_reports_the_finished_episode_and_observes_the_next():
    batch, env = combatrl.make_batch(COMBAT, 3, seed=10, env_file=MIXED), CombatRLGymEnv(MIXED)
    batch.reset()
    env.reset(seed=11)
    episode_return, ended = 0.0, False
    while not ended:
        observation, reward, terminated, truncated, info = env.step(4)
        step = batch.step([4, 4, 4])
        episode_return, ended = episode_return + reward, terminated or truncated
        assert (step.rewards[1, 0], step.terminated[1], step.truncated[1]) == (
            reward,
            terminated,
            truncated,
        )

    row = step.finished.env_indices.tolist().index(1)
    assert np.array_equal(step.finished.observations[row, 0], observation)
    assert step.finished.returns[row, 0] == pytest.approx(episode_return)
    assert (step.finished.seeds[row], step.finished.lengths[row]) == (11, -(-info["tick"] // 4))
    assert np.array_equal(step.observations[1, 0], env.reset()[0])


def test_finished_env_is_inert_without_autoreset():
    batch = combatrl.make_batch(COMBAT, 2, autoreset=False, decision_interval_ticks=1000)
    batch.reset()
    final_step = [batch.step([1, 1]) for _ in range(2)][-1]
    next_step = batch.step([2, 2])
    assert final_step.truncated.all()
    assert np.array_equal(next_step.observations, final_step.observations)
    assert (next_step.rewards.any(), next_step.truncated.any(), next_step.finished) == (
        False,
        False,
        None,
    )
    batch.reset(env_indices=[1])
    assert batch.running.tolist() == [False, True]


def test_episode_seeds_are_unique():
    batch, seeds = combatrl.make_batch(COMBAT, 1000, seed=0), []
    for _ in range(50):
        batch.reset()
        seeds += batch.game.seeds.tolist()
    assert seeds[:1000] == list(range(1000))
    assert len(set(seeds)) == 50_000


def test_enemy_policies_are_sampled_uniformly_and_independently():
    batch = combatrl.make_batch(COMBAT, 10_000, env_file=MIXED)
    batch.reset()
    names = np.array([player.name for player in batch.seating.players])[batch.game.seating]
    assert set(names[:, 1]) == {"protector"}
    pairs = Counter(map(tuple, names[:, 2:]))
    assert len(pairs) == 25
    assert all(330 < count < 470 for count in pairs.values())


def test_results_are_not_overwritten_by_the_next_step():
    batch = combatrl.make_batch(COMBAT, 1)
    batch.reset()
    first, second = batch.step([4]), batch.step([4])
    assert first.observations[0, 0, 1] < second.observations[0, 0, 1]


@pytest.mark.parametrize("actions", [[0.0, 1.0], [0], [[0, 1]], 3, ["a", "b"]])
def test_actions_of_invalid_dtype_or_shape_raise(actions):
    batch = combatrl.make_batch(COMBAT, 2)
    batch.reset()
    with pytest.raises(InputError, match=r"integer array of shape \(2, 1\)"):
        batch.step(actions)


@pytest.mark.parametrize(
    ("num_envs", "seed"), [(0, 0), (10**12, 0), (2.5, 0), (2, -1), (2, 1.5), (2, [1, 2, 3])]
)
def test_invalid_num_envs_or_seed_raises(num_envs, seed):
    with pytest.raises(InputError):
        combatrl.make_batch(COMBAT, num_envs, seed)


@pytest.mark.parametrize("seed", range(8))
def test_random_teams_and_actions_preserve_invariants(scenario_of, seed):
    rng = np.random.default_rng(seed)
    width, height = rng.choice([0.5, 12, 40], 2).tolist()
    units = {
        f"u{team}_{index}": (
            team,
            str(rng.choice(["tank", "ranged_dps", "support"])),
            *(rng.random(2) * [width, height]),
        )
        for team in (0, 1)
        for index in range(rng.integers(1, 9))
    }
    policy_ids = ["aggressive", "defensive", "kiter", "protector", "random", "profiled:protective"]
    batch = combatrl.make_batch(
        COMBAT,
        32,
        scenario=scenario_of(**units, arena_width=width, arena_height=height, max_ticks=300),
        controlled_agent_id="u1_0",
        opponent_policy_ids=[policy_ids],
        teammate_policy_id=policy_ids,
        spawn_randomization={"max_offset_x": 50, "max_offset_y": 50},
    )
    batch.reset()
    outcome_counts = np.zeros(7)
    for _ in range(200):
        step = batch.step(rng.choice([*range(-1, 11), 2**40, -(2**63)], 32))
        assert np.abs(step.observations).max() <= 1
        if step.finished:
            outcome_counts += step.finished.outcomes.sum((0, 1))
    counts = dict(zip(batch.game.outcome_names, outcome_counts, strict=True))
    assert counts["unfinished"] == 0
    assert counts["win"] + counts["loss"] + counts["draw"] + counts["timeout"] >= 64


def test_threaded_batch_equals_a_serial_one(monkeypatch):
    seats = {"team0_*": "learner", "team1_*": ["kiter", "random"]}
    options = {"seats": seats, "objective": "WinUnhurt", "decision_interval_ticks": 40}
    batches = []
    for thread_count in (1, 2):
        monkeypatch.setattr("combatrl.jit.threads._thread_limit", thread_count)
        batches.append(combatrl.make_batch("combatrl/CombatTeams-v0", 1100, **options))
        batches[-1].reset()
    assert [batch.is_threaded for batch in batches] == [False, True]
    for actions in np.random.default_rng(0).integers(10, size=(32, 1100, 2)):
        serial, threaded = (batch.step(actions) for batch in batches)
        np.testing.assert_equal(threaded, serial)
    assert batches[0].last_episodes.lengths.all()


def test_step_without_copy_returns_the_batch_arrays():
    batch = combatrl.make_batch(COMBAT, 2)
    batch.reset()
    copied, shared = batch.step([4, 4]), batch.step([4, 4], copy=False)
    assert shared.observations is batch.observations
    assert shared.rewards is batch.rewards
    assert not np.array_equal(copied.observations, batch.observations)
