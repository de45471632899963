# yaml-language-server: $schema=schemas/sweep.schema.json
# Does a larger penalty for dying help the fighter to win and survive?
death_penalty:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 5e5
  config:
    env_config:
      env_file: env.yaml
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    gamma: 0.975
    lr: [[0, 5e-3], [5e5, 5e-4]]  # a schedule of [env steps, value]
  sweep:
    metric: win_alive_rate
    seeds: 3
    space:
      reward_config.death_penalty: [0, 3]
