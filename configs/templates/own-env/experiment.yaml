# yaml-language-server: $schema=schemas/experiment.schema.json
# The other settings are chosen to suit the env. `--dry-run` shows them.
walker:
  run: BatchedPPO
  env: my_env.ReachGoal
  stop:
    num_env_steps_sampled_lifetime: 5e4
  config:
    env_config:
      env_file: env.yaml
