# Learns to bring coffee to the office, and never touches a plant while it learns.
office_world_shielded:
  run: BatchedPPO
  env: combatrl/OfficeWorld-v0
  stop:
    num_env_steps_sampled_lifetime: 1e6
  config:
    env_config:
      env_file: office_world_shield.yaml
      observation: one_hot
    num_envs_per_env_runner: 64
    train_batch_size_per_learner: 8192
    minibatch_size: 512
    lr: 1e-3
