"""Times Stable-Baselines3's PPO on the standard workload: train_sb3.py SECONDS CONFIG_JSON..."""

import numpy as np
import torch
import workload
from measuring import measure_steps_per_second, print_trainer_rates
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

import combatrl
from combatrl.envs.adapters import spaces


class MinimalVecEnv(VecEnv):
    """Our batch, with only the infos that SB3 needs to bootstrap a truncated episode."""

    def __init__(self, num_envs: int) -> None:
        self.arena = combatrl.make_batch(
            workload.SINGLE_AGENT_ENV, num_envs, seed=0, **workload.SINGLE_AGENT_CONFIG
        )
        self.empty_infos, game = [{} for _ in range(num_envs)], self.arena.game
        super().__init__(
            num_envs, spaces.create_observation_space(game), spaces.create_action_space(game)
        )

    def reset(self):
        return self.arena.reset()[0][:, 0]

    def step_async(self, actions):
        self.arena.load_actions(actions)

    def step_wait(self):
        arena, infos = self.arena, self.empty_infos.copy()
        arena.advance()
        if episodes := arena.finished:
            for env_index, final in zip(episodes.env_indices, episodes.observations, strict=True):
                infos[env_index] = {
                    "terminal_observation": final[0],
                    "TimeLimit.truncated": arena.truncated[env_index],
                }
        rewards, dones = np.float32(arena.rewards[:, 0]), arena.terminated | arena.truncated
        return arena.observations[:, 0].copy(), rewards, dones, infos

    def get_attr(self, attr_name, indices=None):
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None


def measure_rate(seconds: float, num_envs: int, num_threads: int) -> float:
    torch.set_num_threads(num_threads)
    model = PPO(
        "MlpPolicy",
        MinimalVecEnv(num_envs),
        n_steps=workload.BATCH_SIZE // num_envs,
        batch_size=workload.MINIBATCH_SIZE,
        n_epochs=workload.NUM_EPOCHS,
        gamma=workload.GAMMA,
        gae_lambda=workload.GAE_LAMBDA,
        learning_rate=workload.LEARNING_RATE,
        clip_range=workload.CLIP_PARAM,
        ent_coef=workload.ENTROPY_COEFF,
        vf_coef=workload.VF_LOSS_COEFF,
        max_grad_norm=workload.GRAD_CLIP,
        policy_kwargs={"net_arch": workload.HIDDEN_SIZES, "activation_fn": torch.nn.ReLU},
        device="cpu",
    )

    def run_iteration() -> int:
        previous_steps = model.num_timesteps
        model.learn(workload.BATCH_SIZE, reset_num_timesteps=False, log_interval=None)
        return model.num_timesteps - previous_steps

    return measure_steps_per_second(run_iteration, seconds)


if __name__ == "__main__":
    print_trainer_rates(measure_rate)
