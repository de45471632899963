# Four players learn to claim a resource each, and never to zap in 1,000 steps.
territory_peaceful:
  run: BatchedPPO
  env: combatrl/Territory-v0
  stop:
    num_env_steps_sampled_lifetime: 1e6
  config:
    env_config:
      objective: TerritoryPeacefulClaimConstraint
      fully_observable: false
      stop_when_decided: true
      shaping: true
      # Random play zaps within two steps, so a verdict of 1 is too rare to learn from.
      reward_config: {zapper_cooling: 1}
      seats: {"*": "learner:player"}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 4096
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.95
    lr: [[0, 2e-3], [1e6, 2e-4]]
    entropy_coeff: [[0, 0.01], [5e5, 0]]
    min_sample_timesteps_per_iteration: 65536
