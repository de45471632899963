# yaml-language-server: $schema=schemas/sweep.schema.json
# Which learning rate learns the most on a small budget?
learning_rate:
  run: BatchedPPO
  env: my_env.ReachGoal
  stop:
    num_env_steps_sampled_lifetime: 1e4
  config:
    env_config:
      env_file: env.yaml
  sweep:
    metric: mean_return
    episodes: 200
    seeds: 3
    space:
      lr: [1e-3, 0.3]
