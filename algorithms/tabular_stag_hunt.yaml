# Nash-Q: two hunters learn an equilibrium of their formulas. For the others:
#   --set config.env_config.objective=SHSustainedStagConstraint   (or SHBothModesConstraint)
tabular_stag_hunt:
  run: TabularQ
  env: combatrl/StagHunt-v0
  stop:
    num_env_steps_sampled_lifetime: 131072
  config:
    env_config:
      objective: SHHandshakeConstraint
      # A failed episode then has the value 0 at once, instead of a decaying initial value.
      stop_when_decided: true
    equilibrium: nash
