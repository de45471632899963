# yaml-language-server: $schema=schemas/experiment.schema.json
courier:
  run: TabularQ
  env: combatrl/OfficeWorld-v0
  stop:
    num_env_steps_sampled_lifetime: 2e5
  config:
    env_config:
      env_file: env.yaml
    gamma: 0.9
    counterfactual: true  # learn every stage of the formula from each step
