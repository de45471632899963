# A team of two learns to beat any pair of the five bots, with one team value (QMIX).
qmix_combat_team:
  run: BatchedPQN
  env: combatrl/CombatTeams-v0
  stop:
    num_env_steps_sampled_lifetime: 4e6
  config:
    env_config:
      env_file: configs/env/teams_2v2_mixed.yaml
    mixer: qmix
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    gamma: 0.98
    lr: [[0, 3e-3], [4e6, 0]]
    epsilon: [[0, 1], [3e5, 0.1], [4e6, 0.01]]
    min_sample_timesteps_per_iteration: 131072
