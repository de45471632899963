# Gymnasium's CartPole on default settings. Try another env with `--set env=Acrobot-v1`.
cartpole:
  run: BatchedPPO
  env: CartPole-v1
  stop:
    num_env_steps_sampled_lifetime: 2e5
