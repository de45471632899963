"""BatchedPPO on small external envs whose best policies are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from pettingzoo import AECEnv

import combatrl
from combatrl.algorithms import BatchedPPOConfig
from combatrl.algorithms.core.reward_normalizer import RewardNormalizer


class Aim(gymnasium.Env):
    """The best action is (300 + 50 * cue, -0.5). Rewards are large, and far from 0."""

    observation_space = Discrete(2)
    action_space = Box(np.float32([200, -1]), np.float32([400, 1]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        assert action in self.action_space
        return self.cue, 5000 - 1000 * self.measure_error(action), True, False, {}

    def measure_error(self, action):
        return abs(action[0] - 300 - 50 * self.cue) / 100 + abs(action[1] + 0.5)


class Dials(Aim):
    action_space = MultiDiscrete([3, 4], start=[5, 0])

    def measure_error(self, action):
        return int(action[0] != 5 + self.cue) + int(action[1] != 3)


class Nim(AECEnv):
    """Take 1 or 2 of the stones. Whoever takes the last wins, by leaving multiples of 3."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return Discrete(8)

    def action_space(self, agent):
        return Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.stones = int(np.random.default_rng(seed).integers(4, 8))
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.stones

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.stones = max(0, self.stones - action)
        self.agent_selection = "second" if mover == "first" else "first"
        if not self.stones:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def train(env, iteration_count, **settings):
    settings |= {"train_batch_size_per_learner": 512, "num_cpus_for_main_process": 1}
    config = BatchedPPOConfig.from_dict(settings | {"seed": 0})
    algorithm = config.environment(env, env_config={"num_workers": 0}).build_algo()
    for _ in range(iteration_count):
        algorithm.train()
    return algorithm


def resolve_config(env, **settings):
    return BatchedPPOConfig().environment(env).training(**settings).copy_resolved()


def test_continuous_actions_are_learned_in_the_envs_units_and_saved(tmp_path):
    path = train(Aim, 25).save_to_path(tmp_path / "checkpoint")
    policy = combatrl.load_policy(path)
    assert [policy.act(cue)[0] for cue in (0, 1)] == pytest.approx([300, 350], abs=12)
    assert policy.act(0)[1] == pytest.approx(-0.5, abs=0.12)
    assert (policy.network.mlp.log_std < -0.3).all()
    statistics = policy.metadata.reward_statistics
    assert (statistics["count"], statistics["gain"]) == (25 * 512, pytest.approx(0.002, rel=0.1))


def test_multi_discrete_actions_are_learned():
    policy = train(Dials, 8).get_trained_policy()
    assert [policy.act(cue).tolist() for cue in (0, 1)] == [[5, 3], [6, 3]]


@pytest.mark.parametrize("model_config", [{}, {"use_lstm": True, "lstm_cell_size": 8}])
def test_turn_based_self_play_finds_the_winning_moves(model_config):
    policy = train(Nim, 12, model_config=model_config).get_trained_policy()
    assert [policy.act(stones, memory=policy.new_memory()) for stones in (4, 5, 7)] == [1, 2, 1]


def test_rewards_are_divided_by_the_deviation_of_the_discounted_return():
    normalizer, rows = RewardNormalizer(), np.arange(3)
    rewards, dones = np.float32([4, 2, 2])[:, None, None], np.array([[False], [True], [False]])
    scaled = normalizer.scale_rewards(rewards, dones, rows, 0.5)
    assert scaled == pytest.approx(rewards / np.std([4, 4, 2]))
    # The last episode continues into the next batch.
    scaled = normalizer.scale_rewards(rewards, dones, rows, 0.5)
    assert scaled == pytest.approx(rewards / np.std([4, 4, 2, 5, 4.5, 2]))


def test_scaled_rewards_are_bounded_without_clipping():
    rewards = np.float32([100, 101])[:, None, None]
    scaled = RewardNormalizer().scale_rewards(rewards, np.ones((2, 1), bool), np.arange(2), 0.99)
    assert scaled.ravel() == pytest.approx([1000 / 101, 10])


def test_defaults_follow_the_env_and_never_replace_a_given_value():
    config = resolve_config("Pendulum-v1")
    assert (config.scale_rewards, config.entropy_coeff, config.gamma) == (True, 0, 0.988)
    assert not resolve_config("combatrl/Combat-v0").scale_rewards
    # These equal the defaults for our own games.
    given = {"lr": 1e-3, "num_epochs": 2, "scale_rewards": False, "entropy_coeff": 0.01}
    config = resolve_config("Pendulum-v1", **given)
    assert {key: getattr(config, key) for key in given} == given
    assert resolve_config("Pendulum-v1", train_batch_size_per_learner=1000).minibatch_size == 125


def test_defaults_survive_the_dict_that_tune_passes_on():
    content = BatchedPPOConfig().environment("CartPole-v1").training(lr=1e-3).to_dict()
    config = BatchedPPOConfig.from_dict(content | {"gamma": 0.5}).copy_resolved()
    assert (config.lr, config.gamma, config.num_epochs) == (1e-3, 0.5, 10)
