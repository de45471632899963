# yaml-language-server: $schema=schemas/sweep.schema.json
# Do counterfactual experiences help on a small budget?
counterfactual:
  run: TabularQ
  env: combatrl/OfficeWorld-v0
  stop:
    num_env_steps_sampled_lifetime: 4e4
  config:
    env_config:
      env_file: env.yaml
    gamma: 0.9
  sweep:
    metric: satisfied_rate
    seeds: 3
    space:
      counterfactual: [false, true]
