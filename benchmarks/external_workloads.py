"""Other people's envs, and the PPO settings with which every system trains on them."""

from typing import NamedTuple

import gymnasium
import numpy as np

SIMPLE_SPREAD = "mpe2.simple_spread_v4.parallel_env"
ENVS = {"cartpole": "CartPole-v1", "lunar_lander": "LunarLander-v3", "simple_spread": SIMPLE_SPREAD}
HIDDEN_SIZES = [64, 64]
GAMMA, GAE_LAMBDA, LEARNING_RATE = 0.99, 0.95, 2.5e-4
CLIP_PARAM, ENTROPY_COEFF, VF_LOSS_COEFF, GRAD_CLIP = 0.2, 0.01, 0.5, 0.5


class Sizes(NamedTuple):
    env_count: int
    steps_per_env: int
    #: In agent steps.
    minibatch_size: int
    epoch_count: int


#: CleanRL's defaults for classic control, and a batch that spends less of the time on learning.
SIZES = {"small": Sizes(4, 128, 128, 4), "large": Sizes(32, 128, 1024, 4)}


def get_rllib_settings(sizes: Sizes) -> dict:
    return {
        "train_batch_size_per_learner": sizes.env_count * sizes.steps_per_env,
        "minibatch_size": sizes.minibatch_size,
        "num_epochs": sizes.epoch_count,
        "gamma": GAMMA,
        "lambda_": GAE_LAMBDA,
        "lr": LEARNING_RATE,
        "clip_param": CLIP_PARAM,
        "entropy_coeff": ENTROPY_COEFF,
        "vf_loss_coeff": VF_LOSS_COEFF,
        "grad_clip": GRAD_CLIP,
    }


def create_simple_spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


class StackedAgents(gymnasium.Env):
    """simple_spread for single-agent libraries: a row for each agent, and the team's reward."""

    def __init__(self) -> None:
        self.env = env = create_simple_spread()
        self.agents, agent = env.possible_agents, env.possible_agents[0]
        shape = len(self.agents), *env.observation_space(agent).shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = gymnasium.spaces.MultiDiscrete([env.action_space(agent).n] * shape[0])

    def reset(self, *, seed=None, options=None):
        return np.array([*self.env.reset(seed=seed)[0].values()]), {}

    def step(self, actions):
        observations, rewards, *_ = self.env.step(dict(zip(self.agents, actions, strict=True)))
        truncated = not self.env.agents
        return np.array([*observations.values()]), sum(rewards.values()), False, truncated, {}


def create_env(name: str) -> gymnasium.Env:
    return StackedAgents() if ENVS[name] == SIMPLE_SPREAD else gymnasium.make(ENVS[name])
