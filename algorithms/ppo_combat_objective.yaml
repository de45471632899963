# A fighter learns "win, and never let the ally die" against any pair of the five bots.
ppo_combat_objective:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 8e6
  checkpoint_config:
    checkpoint_frequency: 20
    num_to_keep: 2
  config:
    env_config:
      env_file: configs/env/gym_2v2_mixed.yaml
      objective: F {p}_won & G !{p}_ally_died
      shaping: true
      reward_config: {verdict: 2, shaping: 2}
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    num_epochs: 2
    gamma: 0.985
    lr: [[0, 3e-3], [8e6, 4e-5]]
    entropy_coeff: [[0, 0.015], [8e6, 0]]
    min_sample_timesteps_per_iteration: 131072
