"""Times one system on someone else's env: train_external.py SECONDS CONFIG_JSON..."""

import multiprocessing
import os
from functools import partial

import external_workloads as workloads
import gymnasium
import numpy as np
import torch
from external_workloads import ENVS, SIZES, Sizes, create_env
from measuring import measure_steps_per_second, print_trainer_rates
from torch import nn
from train_combatrl import measure_algorithm

MODEL = {"fcnet_hiddens": workloads.HIDDEN_SIZES, "fcnet_activation": "tanh"}


def time_combatrl(seconds: float, env: str, sizes: Sizes) -> float:
    from combatrl.algorithms import BatchedPPOConfig

    config = BatchedPPOConfig().environment(ENVS[env]).rl_module(model_config=MODEL)
    config.env_runners(num_envs_per_env_runner=sizes.env_count)
    return measure_algorithm(config.training(**workloads.get_rllib_settings(sizes)), seconds)


def time_rllib(seconds: float, env: str, sizes: Sizes, runner_count: int) -> float:
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
    from ray.tune import register_env

    import combatrl

    combatrl.start_ray(runtime_env={"env_vars": {"OMP_NUM_THREADS": "1"}}, log_to_driver=False)
    config = PPOConfig().training(**workloads.get_rllib_settings(sizes), use_kl_loss=False)
    config.rl_module(model_config=MODEL | {"vf_share_layers": False}).env_runners(
        num_env_runners=runner_count,
        num_envs_per_env_runner=sizes.env_count // max(1, runner_count),
    )
    if ENVS[env] == workloads.SIMPLE_SPREAD:
        register_env(ENVS[env], lambda _: ParallelPettingZooEnv(workloads.create_simple_spread()))
        config.multi_agent(policies={"team"}, policy_mapping_fn=lambda *_, **__: "team")
    return measure_algorithm(config.environment(ENVS[env], disable_env_checking=True), seconds)


def time_sb3(seconds: float, env: str, sizes: Sizes, has_workers: bool) -> float:
    from stable_baselines3 import PPO
    from stable_baselines3.common import vec_env

    class AgentsAsEnvs(vec_env.VecEnvWrapper):
        def __init__(self, envs):
            self.agent_count, width = envs.observation_space.shape
            actions = gymnasium.spaces.Discrete(envs.action_space.nvec[0])
            super().__init__(envs, gymnasium.spaces.Box(-np.inf, np.inf, (width,)), actions)
            self.num_envs *= self.agent_count

        def reset(self):
            return np.concatenate(self.venv.reset())

        def step_async(self, actions):
            self.venv.step_async(actions.reshape(-1, self.agent_count))

        def step_wait(self):
            observations, rewards, dones, _ = self.venv.step_wait()
            columns = rewards.repeat(self.agent_count), dones.repeat(self.agent_count)
            return np.concatenate(observations), *columns, [{}] * self.num_envs

    creators = [partial(create_env, env)] * sizes.env_count
    envs = vec_env.SubprocVecEnv(creators, "fork") if has_workers else vec_env.DummyVecEnv(creators)
    model = PPO(
        "MlpPolicy",
        AgentsAsEnvs(envs) if ENVS[env] == workloads.SIMPLE_SPREAD else envs,
        n_steps=sizes.steps_per_env,
        batch_size=sizes.minibatch_size,
        n_epochs=sizes.epoch_count,
        gamma=workloads.GAMMA,
        gae_lambda=workloads.GAE_LAMBDA,
        learning_rate=workloads.LEARNING_RATE,
        clip_range=workloads.CLIP_PARAM,
        ent_coef=workloads.ENTROPY_COEFF,
        vf_coef=workloads.VF_LOSS_COEFF,
        max_grad_norm=workloads.GRAD_CLIP,
        policy_kwargs={"net_arch": workloads.HIDDEN_SIZES},
        device="cpu",
    )

    def run_iteration() -> int:
        model.learn(1, reset_num_timesteps=False, log_interval=None)
        return sizes.env_count * sizes.steps_per_env

    rate = measure_steps_per_second(run_iteration, seconds)
    envs.close()
    return rate


def create_mlp(input_size: int, output_size: int) -> nn.Module:
    first, second = workloads.HIDDEN_SIZES
    layers = nn.Linear(input_size, first), nn.Tanh(), nn.Linear(first, second), nn.Tanh()
    return nn.Sequential(*layers, nn.Linear(second, output_size))


def time_cleanrl(seconds: float, env: str, sizes: Sizes, has_workers: bool) -> float:
    """The operations of CleanRL's `ppo.py`, without logging. That script cannot be imported."""
    creators = [partial(create_env, env)] * sizes.env_count
    vector = gymnasium.vector
    envs = vector.AsyncVectorEnv(creators, context="fork") if has_workers else None
    envs = envs or vector.SyncVectorEnv(creators)
    width, space = envs.single_observation_space.shape[-1], envs.single_action_space
    actor, critic = create_mlp(width, getattr(space, "n", 0) or space.nvec[0]), create_mlp(width, 1)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(parameters, workloads.LEARNING_RATE, eps=1e-5)
    observation = torch.as_tensor(envs.reset(seed=0)[0])

    @torch.no_grad()
    def collect_rollout() -> list[torch.Tensor]:
        nonlocal observation
        steps, outcomes = [], []
        for _ in range(sizes.steps_per_env):
            policy = torch.distributions.Categorical(logits=actor(observation))
            action, value = policy.sample(), critic(observation).view(sizes.env_count, -1)
            steps.append((observation, action, policy.log_prob(action), value))
            next_observation, reward, terminated, truncated, _ = envs.step(action.numpy())
            observation = torch.as_tensor(next_observation)
            outcomes.append(
                torch.tensor(np.float32([reward, ~(terminated | truncated)]))[..., None]
            )
        advantages, advantage, next_value = [], 0, critic(observation).view(sizes.env_count, -1)
        for (*_, value), (reward, continues) in zip(steps[::-1], outcomes[::-1], strict=True):
            future = workloads.GAMMA * continues * (next_value + workloads.GAE_LAMBDA * advantage)
            advantage, next_value = reward + future - value, value
            advantages.append(advantage)
        inputs, *columns = map(torch.stack, (*zip(*steps, strict=True), advantages[::-1]))
        return [inputs.view(-1, width), *(column.view(-1) for column in columns)]

    def run_iteration() -> int:
        batch, limit = collect_rollout(), workloads.CLIP_PARAM
        for _ in range(sizes.epoch_count):
            for rows in torch.randperm(len(batch[0])).split(sizes.minibatch_size):
                inputs, actions, log_probs, values, advantages = (column[rows] for column in batch)
                policy = torch.distributions.Categorical(logits=actor(inputs))
                ratios = (policy.log_prob(actions) - log_probs).exp()
                errors = critic(inputs)[:, 0] - values - advantages
                weights = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
                surrogate = torch.min(
                    ratios * weights, ratios.clamp(1 - limit, 1 + limit) * weights
                )
                loss = workloads.VF_LOSS_COEFF * errors.square().mean() - surrogate.mean()
                optimizer.zero_grad()
                (loss - workloads.ENTROPY_COEFF * policy.entropy().mean()).backward()
                nn.utils.clip_grad_norm_(parameters, workloads.GRAD_CLIP)
                optimizer.step()
        return sizes.env_count * sizes.steps_per_env

    rate = measure_steps_per_second(run_iteration, seconds)
    envs.close()
    return rate


def time_random_steps(seconds: float, name: str) -> float:
    env = create_env(name)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(500)]

    def run_steps() -> int:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        return len(actions)

    return measure_steps_per_second(run_steps, seconds)


def time_env(seconds: float, env: str, sizes: Sizes) -> float:
    """Return the total rate of a bare `env.step` loop on every core."""
    core_count = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("fork").Pool(core_count) as pool:
        return sum(pool.starmap(time_random_steps, [(seconds, env)] * core_count))


def measure_rate(
    seconds: float, system: str, env: str, sizes: str, thread_count: int = 1, **layout: object
) -> float:
    if system != "combatrl":
        torch.set_num_threads(thread_count)
    return globals()[f"time_{system}"](seconds, env, SIZES[sizes], **layout)


if __name__ == "__main__":
    print_trainer_rates(measure_rate)
