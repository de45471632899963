# An intruder learns to pass a random guard, and is never caught while it learns.
pursuit_shielded:
  run: BatchedPPO
  env: combatrl/Pursuit-v0
  stop:
    num_env_steps_sampled_lifetime: 1e6
  config:
    env_config:
      env_file: pursuit_shield.yaml
    train_batch_size_per_learner: 8192
    minibatch_size: 512
    lr: 1e-3
