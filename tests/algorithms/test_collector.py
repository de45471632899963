import numpy as np
import pytest
import torch

import combatrl
from combatrl.algorithms.core.collector import Collector
from combatrl.algorithms.core.rollout import NO_POLICY, Rollout
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture

X, START_X = 1, np.float32(0.15)


def collect_rollout(num_envs, steps, exploring_starts=0):
    """Episodes that time out after 10 steps, with a unit that always moves left."""
    arena = combatrl.make_batch(
        "combatrl/Combat-v0",
        num_envs,
        opponent_policy_ids=["defensive"],
        decision_interval_ticks=120,
    )
    actor = ActorNetwork(49, 10, Architecture())
    actor.mlp.layers[-1].bias.detach().copy_(torch.eye(10)[3] * 100)
    return Collector(arena, [actor], exploring_starts).collect_rollout(
        steps, np.random.default_rng(0)
    )


def test_first_episodes_are_staggered_and_not_counted():
    rollout, episodes = collect_rollout(5, 20)
    truncation_steps = [np.flatnonzero(column).tolist() for column in rollout.truncated.T]
    assert truncation_steps == [[9, 19], [7, 17], [5, 15], [3, 13], [1, 11]]
    assert episodes.lengths.tolist() == [10] * 6


def test_exploring_starts_are_random_and_neither_trained_on_nor_counted():
    rollout, episodes = collect_rollout(400, 30, exploring_starts=0.5)
    is_exploring = rollout.policy_indices[10:] == NO_POLICY
    # Half of the episodes start with 0 to 9 random steps out of 10.
    assert is_exploring.mean() == pytest.approx(0.5 * 0.45, abs=0.03)
    assert set(rollout.actions[10:][is_exploring]) == set(range(10))
    assert set(rollout.actions[10:][~is_exploring]) <= {0, 3}
    assert len(episodes.lengths) == pytest.approx(
        0.55 * len(collect_rollout(400, 30)[1].lengths), rel=0.1
    )


def test_each_truncation_has_its_last_observation_also_across_runners():
    rollout = Rollout.concatenate([collect_rollout(5, 20)[0], collect_rollout(2, 20)[0]])
    assert sorted(map(tuple, rollout.final_indices)) == sorted(
        map(tuple, np.argwhere(rollout.truncated))
    )
    steps, env_indices = rollout.final_indices.T
    assert (rollout.final_observations[:, 0, X] == 0).all()
    assert (rollout.observations[steps + 1, env_indices, 0, X] == START_X).all()
