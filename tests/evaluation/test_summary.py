import numpy as np
import pytest
from scipy import stats

from combatrl.arena.assignment import Player
from combatrl.envs import CombatRLGymEnv
from combatrl.evaluation.policy_selection import assign_evaluated_policy
from combatrl.evaluation.stats.intervals import compute_mean_interval, compute_rate_interval
from combatrl.evaluation.summary import evaluate_assignment

MIXED_ENV_FILE = "configs/env/gym_2v2_mixed.yaml"


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (3, 10), (10, 10), (990, 1000)])
def test_rate_intervals_agree_with_scipy(successes, trials):
    assert compute_rate_interval(successes, trials) == pytest.approx(
        stats.binomtest(successes, trials).proportion_ci()
    )


def test_mean_intervals_agree_with_scipy():
    values = np.array([1.0, 4.0, 2.5, 7.0])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert compute_mean_interval(values.mean(), values.std(ddof=1), 4) == pytest.approx(expected)
    assert compute_mean_interval(1.0, 0.0, 1) is None


@pytest.mark.parametrize("policy", ["aggressive", "kiter"])
def test_a_charging_bot_wins_the_default_scenario_but_never_survives(policy):
    assigned_env = assign_evaluated_policy(policy, None, None, {}, None)
    result = evaluate_assignment(
        assigned_env.config, assigned_env.assignment, np.arange(1000, 1100)
    )
    assert (result["episodes"], result["win_rate"], result["win_alive_rate"]) == (100, 1, 0)


def test_a_batched_summary_equals_sequential_episodes(monkeypatch):
    class ChargingActor:
        memory_size = 0

        def select_actions(self, observations, masks, uniforms, memory=None):
            return np.where(masks[:, 4] == 0, 0, np.where(observations[:, 27] == 1, 9, 4))

    env, returns, winners = CombatRLGymEnv(MIXED_ENV_FILE), [], []
    for seed in range(30):
        observation, info = env.reset(seed=seed)
        returns.append(0)
        while not info["terminal_reason"]:
            (action,) = ChargingActor().select_actions(
                observation[None], info["action_mask"][None], None
            )
            observation, reward, _, _, info = env.step(action)
            returns[-1] += reward
        winners.append(info["winner_team_id"])

    monkeypatch.setattr("combatrl.envs.config.base._MAX_AGENTS_PER_BATCH", 4 * 7)
    player = Player("charger", actor=ChargingActor())
    assignment = env.config.build_assignment().replace_learners(
        lambda *_: player, env.arena.agent_ids
    )
    result = evaluate_assignment(env.config, assignment, np.arange(30))
    assert result["mean_return"] == pytest.approx(np.mean(returns))
    assert 0 < result["win_rate"] == winners.count(0) / 30
    assert 0 < result["loss_rate"] == winners.count(1) / 30
    assert result["draw_rate"] + result["timeout_rate"] == pytest.approx(winners.count(None) / 30)
