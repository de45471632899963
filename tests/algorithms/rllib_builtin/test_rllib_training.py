"""Training with RLlib's built-in algorithms: translated keys, masks, seeds and NaN."""

import math

import gymnasium
import numpy as np
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec
from ray.rllib.core.columns import Columns
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from combatrl.algorithms.registration import register
from combatrl.algorithms.rllib_builtin.finite_checks import require_finite_env_outputs
from combatrl.experiments.files import ExperimentSource, plan_trials
from combatrl.validation.errors import InputError, RunError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
ASYNCHRONOUS = {"rollout_fragment_length": 8, "train_batch_size": 8, "timesteps_per_iteration": 200}
REPLAY = {"learning_starts": 16, "train_batch_size": 8, "timesteps_per_iteration": 24}
SMALL_CONFIGS = {
    "PPO": {"train_batch_size": 32, "sgd_minibatch_size": 16, "num_sgd_iter": 1},
    "APPO": ASYNCHRONOUS,
    "IMPALA": ASYNCHRONOUS,
    "DQN": REPLAY,
    "SAC": REPLAY,
}


class ProbeEnv(gymnasium.Env):
    """Episodes have 4 steps, and one legal action in each. The return counts illegal actions."""

    def __init__(self, config):
        self.source, self.key = config.get("source"), config.get("key", "action_mask")
        self.bad_output, self.step_count, self.reset_seeds = config.get("bad_output"), 0, []
        self.action_space = MultiDiscrete([3, 3]) if config.get("is_multi") else Discrete(3)
        self.observation_space = Box(-1, 1, (1,))
        if self.source == "observation":
            self.observation_space = Dict({self.key: Box(0, 1, (3,)), "x": Box(-1, 1, (1,))})
        if self.source == "method":
            self.action_masks = self.get_mask

    def get_mask(self):
        mask = np.eye(3, dtype=np.float32)[self.step_count % 3]
        return mask if isinstance(self.action_space, Discrete) else (mask, mask)

    def reset(self, *, seed=None, options=None):
        self.reset_seeds.append(seed)
        self.step_count = 0
        return self.observe()

    def step(self, action):
        reward = float(np.any(action != self.step_count % 3))
        self.step_count += 1
        observation, info = self.observe()
        reward = math.nan if self.bad_output == "reward" else reward
        observation = observation + np.inf if self.bad_output == "observation" else observation
        return observation, reward, self.step_count == 4, False, info

    def observe(self):
        features = np.float32([self.step_count / 4])
        if self.source == "observation":
            return {self.key: self.get_mask(), "x": features}, {}
        return features, {self.key: self.get_mask()} if self.source == "info" else {}


class ProbeParallelEnv(ParallelEnv):
    """Two ProbeEnvs. One agent terminates, and the other is truncated."""

    metadata, render_mode = {}, None

    def __init__(self, **config):
        self.envs = {agent: ProbeEnv(config) for agent in "ab"}
        self.possible_agents = list(self.envs)

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.envs)
        return self.transpose(env.reset(seed=seed) for env in self.envs.values())

    def step(self, actions):
        results = self.transpose(self.envs[agent].step(actions[agent]) for agent in self.agents)
        if results[2]["b"]:
            self.agents, results[2]["b"], results[3]["b"] = [], False, True
        return results

    def transpose(self, results):
        return [dict(zip("ab", values, strict=True)) for values in zip(*results, strict=True)]


def create_turn_based_env(**config):
    return parallel_to_aec(ProbeParallelEnv(**config))


def plan_experiments(run, env, config, **keys):
    base_config = {"num_workers": 0, "min_time_s_per_iteration": 0, "model": {"fcnet_hiddens": [8]}}
    content = {"run": run, "env": env, "config": base_config | SMALL_CONFIGS[run] | config} | keys
    return [
        trial.experiment
        for trial in plan_trials(ExperimentSource("f.yaml", {"x": content}), {}).trials
    ]


def build_algorithm(run, env, config):
    (experiment,) = plan_experiments(run, env, config)
    register()
    return experiment.get_trainable()(experiment.get_tune_config())


def train_once(run, env, config):
    """Return the result, and all weights as one list."""
    algorithm = build_algorithm(run, env, config)
    try:
        result = algorithm.train()
        weights = tree.flatten(algorithm.learner_group.get_weights())
        return result, np.concatenate([np.ravel(item) for item in weights]).tolist()
    finally:
        algorithm.stop()


@pytest.mark.parametrize(
    ("run", "env", "variants"),
    [
        (
            "PPO",
            "Pendulum-v1",
            [
                {"clip_rewards": True},
                {"clip_rewards": 2.0},
                {"adam_epsilon": 0.1},
                {"lambda": 0.5},
                {"num_sgd_iter": 2},
                {"sgd_minibatch_size": 8},
                {"num_sgd_iter": 2, "shuffle_sequences": False},
                {"train_batch_size": 48},
                {"lr_schedule": [[0, 0.1], [32, 0.2]]},
                {"entropy_coeff_schedule": [[0, 9], [32, 1]]},
                {"observation_filter": "MeanStdFilter"},
                {"horizon": 5},
                {"num_envs_per_worker": 2},
                {"timesteps_per_iteration": 64},
                {"vf_share_layers": True},
                {"model": {"fcnet_hiddens": [8], "post_fcnet_hiddens": [4]}},
                {"model": {"hidden_layer_sizes": [8], "hidden_activation": "relu"}},
                {"model": {"fcnet_hiddens": [8], "fcnet_weights_initializer": "orthogonal_"}},
            ],
        ),
        (
            "DQN",
            "CartPole-v1",
            [
                {"adam_epsilon": 1.5e-4},
                {"clip_rewards": 0.01},
                {"learning_starts": 20},
                {"buffer_size": 4, "horizon": 4},
                {"horizon": 4},
                {"prioritized_replay": False},
                {"prioritized_replay_alpha": 3},
                {"prioritized_replay_beta": 1},
                {"hiddens": [4]},
                {"target_update_frequency": 1},
                {"exploration_config": {"initial_epsilon": 0, "final_epsilon": 0}},
            ],
        ),
        (
            "SAC",
            "Pendulum-v1",
            [
                {"optimization": {"actor_learning_rate": 0.1}},
                {"optimization": {"critic_learning_rate": 0.1}},
                {"optimization": {"entropy_learning_rate": 0.1}},
                {"Q_model": {"fcnet_hiddens": [4]}, "policy_model": {"fcnet_hiddens": [4]}},
            ],
        ),
    ],
)
def test_each_translated_key_changes_weights(run, env, variants):
    baseline = train_once(run, env, {})[1]
    assert train_once(run, env, {})[1] == baseline
    previous_weights = [baseline]
    for overrides in variants:
        weights = train_once(run, env, overrides)[1]
        assert weights not in previous_weights, overrides
        previous_weights.append(weights)


def test_clip_rewards_leaves_reported_return_unclipped():
    returns = [
        train_once("PPO", "Pendulum-v1", {"horizon": 8, "clip_rewards": limit})[0]["env_runners"]
        for limit in (None, 0.01)
    ]
    assert returns[0]["episode_return_mean"] == returns[1]["episode_return_mean"] < -1


@pytest.mark.parametrize("run", ["IMPALA", "APPO"])
@pytest.mark.parametrize(("vtrace", "returns"), [(False, [3, 2, 1]), (True, [7 / 8, 3 / 4, 1 / 2])])
def test_value_targets_with_and_without_vtrace(run, vtrace, returns):
    """Each reward is 1, each value 0, and each importance ratio (1/3) / (2/3)."""
    config = {"vtrace": vtrace, "gamma": 1, "rollout_fragment_length": 4}
    config = plan_experiments(run, ProbeEnv, config)[0].algorithm_config
    learner = config.build_learner(env=ProbeEnv({}))
    module = learner.module["default_policy"]
    for parameter in module.parameters():
        parameter.data.zero_()
    batch = {
        Columns.OBS: torch.zeros(4, 1),
        Columns.ACTIONS: torch.zeros(4),
        Columns.ACTION_DIST_INPUTS: torch.tensor([[4.0, 1, 1]] * 4).log(),
        Columns.ACTION_LOGP: torch.full((4,), 2 / 3).log(),
        Columns.REWARDS: torch.tensor([1.0, 1, 1, 0]),
        Columns.TERMINATEDS: torch.tensor([False, False, True, True]),
        Columns.LOSS_MASK: torch.tensor([True, True, True, False]),
    }
    learner.compute_loss_for_module(
        module_id="default_policy", config=config, batch=batch, fwd_out=module.forward_train(batch)
    )
    loss = learner.metrics.peek(("default_policy", "vf_loss" if run == "APPO" else "mean_vf_loss"))
    learner.shutdown()
    assert loss.item() == pytest.approx(np.mean(np.square(returns)) / 2)


@pytest.mark.parametrize(
    ("run", "env", "config"),
    [
        ("PPO", ProbeEnv, {"env_config": {"source": "observation"}}),
        ("PPO", ProbeEnv, {"env_config": {"source": "info", "is_multi": True}}),
        ("APPO", ProbeEnv, {"env_config": {"source": "method"}, "vtrace": False}),
        (
            "IMPALA",
            ProbeEnv,
            {"env_config": {"source": "info", "key": "k"}, "action_mask_key": "k"},
        ),
        (
            "DQN",
            ProbeEnv,
            {"env_config": {"source": "info"}, "observation_filter": "MeanStdFilter"},
        ),
        ("SAC", ProbeEnv, {"env_config": {"source": "observation"}}),
        ("DQN", f"{__name__}.ProbeParallelEnv", {"env_config": {"source": "observation"}}),
        (
            "PPO",
            f"{__name__}.create_turn_based_env",
            {"env_config": {"source": "info"}, "observation_filter": "MeanStdFilter"},
        ),
    ],
)
def test_no_illegal_action_is_taken(run, env, config):
    result = train_once(run, env, config)[0]["env_runners"]
    assert result["episode_return_max"] == 0


def test_null_action_mask_key_allows_illegal_actions():
    config = {"env_config": {"source": "info"}, "action_mask_key": None}
    assert train_once("PPO", ProbeEnv, config)[0]["env_runners"]["episode_return_mean"] > 1


def test_algorithm_without_masking_rejects_masked_env():
    content = {"run": "DreamerV3", "env": ProbeEnv, "config": {"env_config": {"source": "info"}}}
    with pytest.raises(InputError, match="DreamerV3 cannot apply this env's action mask"):
        plan_trials(ExperimentSource("f.yaml", {"x": content}), {})


@pytest.mark.parametrize("is_multi_agent", [False, True])
def test_reset_seeds_are_unique(is_multi_agent):
    env = f"{__name__}.ProbeParallelEnv" if is_multi_agent else ProbeEnv
    config = {"num_envs_per_worker": 2, "seed": {"grid_search": [0, 1000, 1_000_000]}}
    seeds = []
    for experiment in plan_experiments("PPO", env, config, num_samples=2):
        training = experiment.algorithm_config
        for runner_config, worker_index in (
            *((training, 1), (training, 2)),
            (training.get_evaluation_config_object(), 1),
        ):
            runner_class = MultiAgentEnvRunner if is_multi_agent else SingleAgentEnvRunner
            runner = runner_class(config=runner_config, worker_index=worker_index)
            for _ in range(2):
                runner.sample(num_episodes=1)
            for item in runner.env.unwrapped.envs:
                probe = item.unwrapped.env.envs["a"] if is_multi_agent else item.unwrapped
                seeds += [seed for seed in probe.reset_seeds if seed is not None]
    assert len(set(seeds)) == len(seeds) == 6 * 3 * 2


@pytest.mark.parametrize(
    ("run", "config", "message"),
    [
        ("PPO", {"env_config": {"bad_output": "reward"}}, "the env returned a NaN"),
        ("DQN", {"env_config": {"bad_output": "observation"}}, "the env returned a NaN"),
        ("PPO", {"lr": 1e30}, "the weights became NaN or infinite"),
        ("PPO", {"vf_loss_coeff": math.inf}, "the loss of 'default_policy' became NaN"),
        ("IMPALA", {"lr": 1e30, "timesteps_per_iteration": 9999}, "the weights became NaN"),
    ],
)
def test_training_stops_at_non_finite_value(run, config, message):
    with pytest.raises(RunError, match=message):
        train_once(run, ProbeEnv, config)


def test_remote_runner_reports_non_finite_observation_as_metric():
    (experiment,) = plan_experiments("PPO", ProbeEnv, {"env_config": {"bad_output": "observation"}})
    runner = SingleAgentEnvRunner(config=experiment.algorithm_config, worker_index=1)
    runner.sample(num_timesteps=3)
    with pytest.raises(RunError, match="the env returned a NaN"):
        require_finite_env_outputs(result={"env_runners": runner.get_metrics()})


def test_evaluation_config_overrides_horizon():
    config = {"horizon": 8, "evaluation_interval": 1, "evaluation_duration": 2}
    result = train_once("PPO", "Pendulum-v1", config | {"evaluation_config": {"horizon": 3}})[0]
    assert result["env_runners"]["episode_len_mean"] == 8
    assert result["evaluation"]["env_runners"]["episode_len_mean"] == 3


def test_evaluation_config_overrides_env_file():
    config = {
        "env_config": {"env_file": "gym_2v2_mixed.yaml"},
        "evaluation_interval": 1,
        "evaluation_config": {"env_config": {"env_file": "gym_1v1_ranged_vs_random.yaml"}},
    }
    algorithm = build_algorithm("PPO", "combatrl/Combat-v0", config)
    try:
        runners = algorithm.env_runner, algorithm.eval_env_runner
        envs = [runner.env.unwrapped.envs[0].unwrapped for runner in runners]
        assert [len(env.arena.seating.all_agent_ids) for env in envs] == [4, 2]
    finally:
        algorithm.stop()
