# One ranged fighter learns to win and survive against any pair of the five bots.
ppo_combat:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 6e6
  checkpoint_config:
    checkpoint_frequency: 20
    num_to_keep: 2
  config:
    env_config:
      env_file: configs/env/gym_2v2_mixed.yaml
      reward_config: {death_penalty: 3}
    model_config:
      fcnet_hiddens: [64, 64]
      fcnet_activation: relu
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    num_epochs: 2  # with 1, some seeds converge to dying while the teammate wins
    gamma: 0.975  # nearer 1, some seeds never learn to seek out enemies that hold back
    lambda_: 0.95
    lr: [[0, 5e-3], [1.5e6, 2.5e-3], [4e6, 8e-4], [6e6, 4e-5]]
    entropy_coeff: [[0, 0.015], [1.5e6, 0.006], [5e6, 0]]
    min_sample_timesteps_per_iteration: 131072  # report every 16th batch
