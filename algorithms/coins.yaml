# Two players learn to take a coin of their own colour before any of the other's, from one-hot planes.
coins:
  run: BatchedPPO
  env: combatrl/Coins-v0
  stop:
    num_env_steps_sampled_lifetime: 3e6
  config:
    env_config:
      objective: CoinsOwnCoinFirstConstraint
      fully_observable: false
      observation: planes
      # A verdict comes once a match. Every coin has the same lesson.
      reward_config: {own_coin: 1, other_coin: 1}
      seats: {"*": "learner:player"}
    curriculum:
      - env_config: {regrow_rate: 0.01, reward_config: {other_coin: 0.8}}
        until: {steps: 1.5e6}
      - {}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 2048
    minibatch_size: 512
    num_epochs: 1
    gamma: 0.9
    lambda_: 0.8
    lr: [[0, 2e-3], [3e6, 1e-4]]
    entropy_coeff: [[0, 0.01], [3e6, 0.002]]
    min_sample_timesteps_per_iteration: 131072
