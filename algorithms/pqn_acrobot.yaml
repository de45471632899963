# Q-learning on Acrobot, with default settings.
pqn_acrobot:
  run: BatchedPQN
  env: Acrobot-v1
  stop:
    num_env_steps_sampled_lifetime: 5e5
