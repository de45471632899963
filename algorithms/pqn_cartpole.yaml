# Q-learning on CartPole, with default settings.
pqn_cartpole:
  run: BatchedPQN
  env: CartPole-v1
  stop:
    num_env_steps_sampled_lifetime: 5e5
