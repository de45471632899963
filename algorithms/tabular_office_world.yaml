# Q-learning with counterfactual experiences finds the shortest path of 15 steps. For the other tasks:
#   --set config.env_config.objective=OfficeMail   (or OfficeCoffeeAndMail, OfficePatrol)
#   --set config.env_config.objective='{reward_machine: envs/office_world/patrol.rm}'
tabular_office_world:
  run: TabularQ
  env: combatrl/OfficeWorld-v0
  stop:
    num_env_steps_sampled_lifetime: 131072
  config:
    env_config:
      objective: OfficeCoffee
    counterfactual: true
    gamma: 0.9
