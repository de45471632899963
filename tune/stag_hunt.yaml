# Do two hunters need shaping to learn the handshake, and does discounting matter?
stag_hunt:
  run: BatchedPPO
  env: combatrl/StagHunt-v0
  stop:
    num_env_steps_sampled_lifetime: 5e5
  config:
    env_config:
      objective: SHHandshakeConstraint
      stop_when_decided: true
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 4096
    minibatch_size: 1024
    lr: [[0, 2e-3], [5e5, 5e-4]]
    entropy_coeff: [[0, 0.01], [3e5, 0]]
    min_sample_timesteps_per_iteration: 32768
  sweep:
    metric: least_satisfied_rate
    seeds: 5
    space:
      reward_config.shaping: [0, 1]
      gamma: [0.95, 1]
