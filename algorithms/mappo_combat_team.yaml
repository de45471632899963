# A team of two learns to beat any pair of the five bots. Both fighters share one policy,
# and its critic sees what both of them see (MAPPO).
mappo_combat_team:
  run: BatchedPPO
  env: combatrl/CombatTeams-v0
  seats:
    team0_*: learner:team
    team1_*: [aggressive, defensive, kiter, protector, random]
  stop:
    num_env_steps_sampled_lifetime: 8e6
  checkpoint_config:
    checkpoint_frequency: 20
    num_to_keep: 2
  config:
    centralised_critic: true
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.985
    lr: [[0, 2e-3], [8e6, 4e-5]]
    entropy_coeff: [[0, 0.01], [8e6, 0]]
    min_sample_timesteps_per_iteration: 131072
