import numpy as np

from combatrl.algorithms.core.rollout import NO_POLICY, Rollout
from combatrl.algorithms.core.trajectories import split_trajectories


def split_one_env(events, rewards, is_active, terminated_step=None, truncated_step=None):
    """`events` has a string per agent: a acts, . waits, x terminates and t is truncated after
    acting. The observation of an agent at a step is `10 * step + agent`, and a final one negative.
    """
    events = np.array([list(text) for text in events]).T[:, None]
    steps = np.arange(len(events))[:, None]
    observations = np.float32(10 * np.arange(len(events) + 1)[:, None] + [0, 1])[:, None, :, None]
    truncated = steps == truncated_step
    rollout = Rollout(
        observations=observations,
        masks=np.int8(observations),
        policy_indices=np.int16(np.where(events == ".", NO_POLICY, 0)),
        is_decision=events != ".",
        actions=np.zeros(events.shape, int),
        action_log_probs=np.zeros(events.shape, np.float32),
        rewards=np.float32(rewards).T[:, None].copy(),
        terminated=steps == terminated_step,
        truncated=truncated,
        hidden_states=np.ones((1, 2, 1), np.float32),
        final_observations=-observations[1:][truncated],
        final_indices=np.argwhere(truncated),
        final_masks=np.int8(-observations[1:][truncated]),
    )
    result = split_trajectories(rollout, events == "x", events == "t", np.array([is_active]))
    assert result.env_steps() == len(events)
    assert np.array_equal(result.masks, result.observations)
    assert np.array_equal(result.final_masks, result.final_observations)
    ends = dict(zip(map(tuple, result.final_indices), result.final_observations.flat, strict=True))
    ends |= dict.fromkeys(map(tuple, np.argwhere(result.terminated)), "end")
    trajectories = [
        [
            (result.observations[step, agent].item(), result.rewards[step, agent].item())
            + ((ends[step, agent],) if (step, agent) in ends else ())
            for step in np.flatnonzero(result.policy_indices[:, agent] == 0)
        ]
        for agent in range(2)
    ]
    return trajectories, result.hidden_states.ravel().tolist()


def test_the_loser_of_a_turn_based_game_is_credited_for_its_last_move():
    rewards = [[1, 2, 4, 0, 0, 0], [8, 0, -4, 0, 3, 0]]
    trajectories, _ = split_one_env(["a.xa.a", ".a..a."], rewards, [False, True], terminated_step=2)
    # The first agent's last move has no known outcome, so it only serves to bootstrap.
    assert trajectories[0] == [(0, 3), (20, 4, "end"), (30, 0, 50)]
    assert trajectories[1] == [(11, -4, "end"), (41, 3, 61)]


def test_agents_that_leave_rejoin_or_are_truncated():
    rewards = np.ones((2, 5))
    trajectories, _ = split_one_env(["x.ata", "t.axa"], rewards, [True, True], truncated_step=3)
    assert trajectories[0] == [(0, 1, "end"), (20, 1), (30, 1, -40), (40, 1, 50)]
    assert trajectories[1] == [(1, 1, 11), (21, 1), (31, 1, "end"), (41, 1, 51)]


def test_a_hidden_state_does_not_outlast_its_episode():
    _, hidden_states = split_one_env(["xa", ".a"], np.ones((2, 2)), [True, True], terminated_step=0)
    assert hidden_states == [1, 0]
