from corridor import Corridor
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

tune.register_env("corridor", lambda config: Corridor(config))
config = (
    PPOConfig()
    .environment("corridor", env_config={"length": 3})
    .framework("tf2", eager_tracing=True)
    .rollouts(num_rollout_workers=0, num_envs_per_worker=2)
    .resources(num_gpus=0)
    .training(lr=0.01, train_batch_size=256, sgd_minibatch_size=64, num_sgd_iter=4)
    .training(model={"fcnet_hiddens": [16]})
)
stop = {"sampler_results/episode_reward_mean": -4, "timesteps_total": 20000}
