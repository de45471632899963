"""Times PufferLib's trainer on the standard workload: train_pufferlib.py SECONDS CONFIG_JSON...

Runs in PufferLib's own environment. Its dashboard and its checkpoints are turned off.
"""

import contextlib
import sys
import tempfile
from itertools import pairwise
from unittest import mock

import torch
import workload
from measuring import measure_steps_per_second, print_trainer_rates
from torch import nn

import combatrl
from combatrl.envs.adapters import spaces

# Importing PufferLib creates a symbolic link in the working directory.
with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
    from pufferlib import PufferEnv, pufferl


class NativeEnv(PufferEnv):
    """Our batch, which writes into PufferLib's buffers."""

    def __init__(self, num_envs: int) -> None:
        self.arena = combatrl.make_batch(
            workload.SINGLE_AGENT_ENV, num_envs, seed=0, **workload.SINGLE_AGENT_CONFIG
        )
        self.single_observation_space = spaces.create_observation_space(self.arena.game)
        self.single_action_space = spaces.create_action_space(self.arena.game)
        self.num_agents = num_envs
        super().__init__()

    def reset(self, seed=None):
        self.observations[:] = self.arena.reset(seed)[0][:, 0]
        return self.observations, []

    def step(self, actions):
        arena = self.arena
        arena.actions[:, 0] = actions
        arena.advance()
        self.observations[:], self.rewards[:] = arena.observations[:, 0], arena.rewards[:, 0]
        self.terminals[:], self.truncations[:] = arena.terminated, arena.truncated
        return self.observations, self.rewards, self.terminals, self.truncations, []


def build_mlp(input_size: int, output_size: int) -> nn.Module:
    sizes = [input_size, *workload.HIDDEN_SIZES]
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU(True))]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], output_size))


class ActorCritic(nn.Module):
    def __init__(self, env: NativeEnv) -> None:
        super().__init__()
        (num_features,) = env.single_observation_space.shape
        self.actor = build_mlp(num_features, env.single_action_space.n)
        self.critic = build_mlp(num_features, 1)

    def forward(self, observations, state=None):
        return self.actor(observations), self.critic(observations)

    forward_eval = forward


class QuietTrainer(pufferl.PuffeRL):
    def print_dashboard(self, clear=False) -> None:
        pass

    def save_checkpoint(self) -> None:
        pass


def measure_rate(seconds: float, num_envs: int, num_threads: int) -> float:
    torch.set_num_threads(num_threads)
    # `load_config` parses the command line.
    with mock.patch.object(sys, "argv", sys.argv[:1]):
        config = pufferl.load_config("default")["train"]
    config |= {
        "device": "cpu",
        # Its default, Muon, takes longer for each step.
        "optimizer": "adam",
        "anneal_lr": False,
        "batch_size": workload.BATCH_SIZE,
        "bptt_horizon": workload.BATCH_SIZE // num_envs,
        "minibatch_size": workload.MINIBATCH_SIZE,
        "update_epochs": workload.NUM_EPOCHS,
        "gamma": workload.GAMMA,
        "gae_lambda": workload.GAE_LAMBDA,
        "learning_rate": workload.LEARNING_RATE,
        "clip_coef": workload.CLIP_PARAM,
        "ent_coef": workload.ENTROPY_COEFF,
        "vf_coef": workload.VF_LOSS_COEFF,
        "max_grad_norm": workload.GRAD_CLIP,
    }
    env = NativeEnv(num_envs)
    trainer = QuietTrainer(config, env, ActorCritic(env))

    def run_iteration() -> int:
        previous_steps = trainer.global_step
        trainer.evaluate()
        trainer.train()
        return trainer.global_step - previous_steps

    try:
        return measure_steps_per_second(run_iteration, seconds)
    finally:
        trainer.utilization.stop()


if __name__ == "__main__":
    print_trainer_rates(measure_rate)
