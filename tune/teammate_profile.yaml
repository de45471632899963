# Which teammate does a learner win with? Optuna searches three leanings of the teammate's profile,
# and ASHA stops the candidates that fall behind.
teammate_profile:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 2e6
  config:
    env_config:
      env_file: configs/env/gym_2v2_mixed.yaml
      teammate_profile_id: mate
      profiles:
        mate:
          profile_schema_version: "1.0"
          profile_id: mate
          aggression: 0.5
          caution: 0.5
          cohesion: 0.5
          protectiveness: 0.5
          focus_fire: 0.5
          greed: 0.5
          spacing: 0.5
          objective_bias: 0
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.985
    lr: [[0, 2e-3], [2e6, 1e-4]]
    entropy_coeff: [[0, 0.01], [2e6, 0]]
    min_sample_timesteps_per_iteration: 131072
  sweep:
    search: optuna
    samples: 12
    scheduler: asha
    metric: win_rate
    space:
      profiles.mate.aggression: {uniform: [0, 1]}
      profiles.mate.caution: {uniform: [0, 1]}
      profiles.mate.protectiveness: {uniform: [0, 1]}
