# One policy for any unit, either side and any team size. It trains on random teams of 3 to 5
# against the focus_fire bot, and also wins battle_10v10.yaml, which it never sees.
battle:
  run: BatchedPPO
  env: combatrl/Battle-v0
  stop:
    num_env_steps_sampled_lifetime: 8e6
  checkpoint_config:
    checkpoint_frequency: 10
    num_to_keep: 2
  config:
    env_config:
      env_file: battle_random.yaml
    model_config:
      network: deep_sets
      mirror_sides: true
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 2048
    num_epochs: 1
    gamma: 0.98
    lambda_: 0.9
    lr: [[0, 2e-3], [8e6, 1e-4]]
    entropy_coeff: [[0, 0.02], [8e6, 0]]
    min_sample_timesteps_per_iteration: 131072
