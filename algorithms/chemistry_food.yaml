# Eight players learn to make food and eat it.
chemistry_food:
  run: BatchedPPO
  env: combatrl/Chemistry-v0
  stop:
    num_env_steps_sampled_lifetime: 1.5e6
  config:
    env_config:
      objective: ChemistryFoodConstraint
      stop_when_decided: true
      # A verdict comes once in 1,000 steps. The game's own reward pays for every meal.
      reward_config: {native: 1}
      seats: {"*": "learner:player"}
    num_envs_per_env_runner: 64
    train_batch_size_per_learner: 2048
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.97
    lr: [[0, 1e-3], [1.5e6, 1e-4]]
    entropy_coeff: 0.01
    min_sample_timesteps_per_iteration: 65536
