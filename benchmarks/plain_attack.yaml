# Ordinary PPO against a frozen policy. learning.py sets `seats` and `initial_weights`.
plain_attack:
  run: BatchedPPO
  env: combatrl/CombatTeams-v0
  stop:
    num_env_steps_sampled_lifetime: 10e6
  config:
    env_config:
      reward_config: {win_bonus: 2, loss_penalty: 2}
    model_config: {fcnet_hiddens: [128, 128]}
    num_envs_per_env_runner: 1024
    train_batch_size_per_learner: 32768
    num_epochs: 1
    lr: [[0, 1e-3], [10e6, 1e-4]]
    entropy_coeff: [[0, 0.015], [10e6, 0.001]]
    min_sample_timesteps_per_iteration: 262144
