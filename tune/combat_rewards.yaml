# Which reward teaches a fighter to win and survive? Eight of them, three seeds each.
combat_rewards:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 5e6
  config:
    env_config:
      env_file: configs/env/gym_2v2_mixed.yaml
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.985
    lr: [[0, 2e-3], [5e6, 4e-5]]
    entropy_coeff: [[0, 0.01], [5e6, 0]]
    min_sample_timesteps_per_iteration: 131072
  sweep:
    metric: win_alive_rate
    seeds: 3
    space:
      reward:
        options:
          shaping_0: {}
          shaping_1/4:
            reward_config:
              {approach_reward: 0.0025, attack_range_bonus: 0.00125, attack_landed_bonus: 0.0125, edge_penalty: 0.00125}
          shaping_1/2:
            reward_config:
              {approach_reward: 0.005, attack_range_bonus: 0.0025, attack_landed_bonus: 0.025, edge_penalty: 0.0025}
          shaping_1:
            reward_config:
              {approach_reward: 0.01, attack_range_bonus: 0.005, attack_landed_bonus: 0.05, edge_penalty: 0.005}
          result_only:
            reward_config:
              {damage_dealt: 0, damage_taken_penalty: 0, death_penalty: 0, ally_death_penalty: 0, time_penalty: 0}
          cautious:
            reward_config: {damage_taken_penalty: 3, death_penalty: 3}
          reckless:
            reward_config: {damage_taken_penalty: 0, death_penalty: 0}
          # It pays for the wrong thing, and pays the most: a match that drags on near the enemy.
          loitering:
            reward_config: {attack_range_bonus: 0.5}
