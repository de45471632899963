# Two hunters, each with a policy of its own, learn to satisfy a formula together. For the others:
#   --set config.env_config.objective=SHSustainedStagConstraint   (or SHBothModesConstraint)
stag_hunt:
  run: BatchedPPO
  env: combatrl/StagHunt-v0
  stop:
    num_env_steps_sampled_lifetime: 1e6
  config:
    env_config:
      objective: SHHandshakeConstraint
      stop_when_decided: true
      shaping: true
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 4096
    minibatch_size: 1024
    # Undiscounted, the shaping cancels, and some seeds settle for hunting hares.
    gamma: 0.95
    lr: [[0, 2e-3], [1e6, 5e-4]]
    entropy_coeff: [[0, 0.01], [5e5, 0]]
    min_sample_timesteps_per_iteration: 65536
