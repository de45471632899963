# yaml-language-server: $schema=schemas/experiment.schema.json
fighter:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 2e6
  config:
    env_config:
      env_file: env.yaml
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    gamma: 0.975
    lr: [[0, 5e-3], [2e6, 5e-4]]  # a schedule of [env steps, value]
