# Six players learn to hold their tokens until a gift has refined some.
gift_before_consume:
  run: BatchedPPO
  env: combatrl/GiftRefinements-v0
  stop:
    num_env_steps_sampled_lifetime: 2e6
  config:
    env_config:
      objective: GiftBeforeConsumeConstraint
      stop_when_decided: true
      shaping: true
      # A player's own verdict gives it no reason to give. Pay for every gift, and they never stop.
      extra_rewards:
        first_gift: {pays: 0.5, when: "!{p}_gift_given U ({p}_gift_given & last)"}
      seats: {"*": "learner:player"}
    num_envs_per_env_runner: 64
    train_batch_size_per_learner: 2048
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.98
    lr: [[0, 1e-3], [2e6, 1e-4]]
    entropy_coeff: 0.01
    min_sample_timesteps_per_iteration: 65536
