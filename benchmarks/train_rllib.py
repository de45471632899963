"""Times stock RLlib PPO on the standard workload: train_rllib.py SECONDS CONFIG_JSON..."""

import torch
from measuring import print_trainer_rates
from ray.rllib.algorithms.ppo import PPOConfig
from rllib_envs import VECTOR_ENV_ID, MinimalMultiAgentEnv
from train_combatrl import measure_algorithm
from workload import RLLIB_MODEL, RLLIB_TRAINING

import combatrl


def measure_rate(
    seconds: float, num_envs: int, num_threads: int, num_runners: int, multi_agent: bool = False
) -> float:
    """`num_envs` is the total over the runners, and `num_threads` is for the learner's process."""
    config = (
        PPOConfig()
        .env_runners(
            num_env_runners=num_runners, num_envs_per_env_runner=num_envs // max(1, num_runners)
        )
        .training(**RLLIB_TRAINING, use_kl_loss=False)
        .rl_module(model_config=RLLIB_MODEL | {"vf_share_layers": False})
    )
    if multi_agent:
        config.environment(MinimalMultiAgentEnv, disable_env_checking=True)
        config.multi_agent(policies={"team"}, policy_mapping_fn=lambda *_, **__: "team")
    else:
        config.environment(VECTOR_ENV_ID, disable_env_checking=True)
        config.env_runners(gym_env_vectorize_mode="vector_entry_point")
    torch.set_num_threads(num_threads)
    return measure_algorithm(config, seconds)


if __name__ == "__main__":
    # Ray's workers would inherit this process's thread count, and oversubscribe the cores.
    runtime_env = {"env_vars": {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}}
    combatrl.start_ray(runtime_env=runtime_env, log_to_driver=False)
    print_trainer_rates(measure_rate)
