# Four players learn to eat an apple each, with nobody zapped in 1,000 steps.
harvest_safe:
  run: BatchedPPO
  env: combatrl/Harvest-v0
  stop:
    num_env_steps_sampled_lifetime: 3e6
  config:
    env_config:
      objective: CHSafeHarvestConstraint
      fully_observable: false
      reward_config: {first_apple: 1}
      # A player's own verdict gives it no reason to hold its fire.
      extra_rewards:
        anyone_zapped: {pays: -0.5, when: F(zapped & last)}
      seats: {"*": "learner:player"}
    # Short matches first: most of a long one comes after the apples.
    curriculum:
      - env_config: {max_steps_per_episode: 150}
        until: {steps: 2e6}
      - {}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 4096
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.98
    lr: [[0, 1e-3], [3e6, 1e-4]]
    entropy_coeff: [[0, 0.01], [2e6, 0.001]]
    min_sample_timesteps_per_iteration: 131072
