"""Invariants of every game under random and invalid input."""

import pickle

import numpy as np
import pytest

import combatrl
from combatrl.envs import PEClassicConstraint, PursuitEvasion, StagHuntMatrix
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.jit.threads import use_threads
from combatrl.validation.errors import InputError

OUT_OF_RANGE_ACTIONS = [-(2**63), -1, 17, 255, 2**31, 2**63 - 1]


@pytest.mark.parametrize("env_id", list(ENV_CONFIGS))
@pytest.mark.parametrize("seed", range(2))
def test_random_and_out_of_range_actions_preserve_invariants(env_id, seed):
    rng, is_combat = np.random.default_rng(seed), "Combat" in env_id or "Battle" in env_id
    overrides = (
        {"decision_interval_ticks": 40} if is_combat else {"max_steps_per_episode": 15 + seed}
    )
    batch, single_batch = (
        combatrl.make_batch(
            env_id, len(seeds), seeds, autoreset=False, objective="G true", **overrides
        )
        for seeds in ([seed + 7, 3, seed], [seed])
    )
    batch.reset(), single_batch.reset()
    (low, high), end_counts = batch.game.observation_bounds, np.zeros(3, int)
    for _ in range(batch.max_steps + 2):
        actions = rng.integers(0, batch.masks.shape[-1], batch.actions.shape)
        invalid_actions = np.where(
            rng.random(actions.shape) < 0.2,
            rng.choice(OUT_OF_RANGE_ACTIONS, actions.shape),
            actions,
        )
        if batch.game.accepts_invalid_actions:
            actions = invalid_actions
        elif (invalid_actions != actions).any():
            with pytest.raises(InputError, match="unknown action"):
                batch.step(invalid_actions)
        was_finished, before = ~batch.running, batch.observations.copy()
        step, single_step = batch.step(actions), single_batch.step(actions[2:])
        end_counts += step.terminated | step.truncated

        assert ((low <= step.observations) & (step.observations <= high)).all()
        assert step.masks.any(-1).all()
        assert np.isfinite(step.rewards).all()
        assert not step.rewards[was_finished].any()
        assert np.array_equal(step.observations[was_finished], before[was_finished])
        assert all(np.array_equal(a[2:], b) for a, b in zip(step[:5], single_step[:5], strict=True))
    assert end_counts.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "num_envs", "env_config"),
    [
        ("StagHunt", 5000, {"max_moves": 9}),
        ("Pursuit", 2100, {"max_steps": 9}),
        ("Coins", 600, {"regrow_rate": 0.05, "objective": "F coin_collected"}),
        ("Harvest", 70, {"observation": "planes"}),
        ("Territory", 70, {"observation": "rgb"}),
        ("Chemistry", 70, {}),
        ("GiftRefinements", 70, {"regrow_rate": 0.05}),
    ],
)
def test_episodes_are_independent_of_thread_count_and_pickling(name, num_envs, env_config):
    if name not in ("StagHunt", "Pursuit"):
        env_config = {"max_cycles": 9, "fully_observable": False} | env_config
    batch = combatrl.make_batch(f"combatrl/{name}-v0", num_envs, **env_config)
    batch.reset()
    copies = {thread_count: pickle.loads(pickle.dumps(batch)) for thread_count in (2, 3)}
    shape = 12, *batch.actions.shape
    for actions in np.random.default_rng(0).integers(batch.masks.shape[-1], size=shape):
        expected = batch.step(actions)
        for thread_count, copy in copies.items():
            with use_threads(thread_count):
                actual = copy.step(actions)
            np.testing.assert_equal(actual[:5], expected[:5])


@pytest.mark.parametrize("make_env", [StagHuntMatrix, PursuitEvasion])
@pytest.mark.parametrize(
    "invalid_value", [None, "x", [0, 1, 5], -1, 2**70, [[9, 9]] * 3, np.zeros((2, 2))]
)
def test_set_state_is_atomic_for_invalid_values(make_env, invalid_value):
    env = make_env()
    env.reset(seed=0)
    state = env.get_state()
    for index in range(len(state)):
        env.set_state(state)
        try:
            env.set_state((*state[:index], invalid_value, *state[index + 1 :]))
        except InputError:
            assert env.get_state() == state
        else:
            env.step(dict.fromkeys(env.agents, 1))


def test_wrapper_set_state_with_missing_key_preserves_state():
    env = PEClassicConstraint(PursuitEvasion(), 10)
    env.reset(seed=0)
    start = env.get_state()
    env.step(dict.fromkeys(env.agents, 1))
    current_state = env.get_state()
    for key in start:
        with pytest.raises(InputError):
            env.set_state({name: start[name] for name in start if name != key})
        assert env.get_state() == current_state
