# combatrl train configs/plugins/attention.yaml --plugin configs/plugins/attention.py
attention:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 1e6
  config:
    model_config:
      network: attention
      network_config: {width: 32}
    extra_losses: {reward_prediction: 0.1}
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    gamma: 0.975
    lr: [[0, 5e-3], [1e6, 5e-4]]
