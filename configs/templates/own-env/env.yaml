# yaml-language-server: $schema=schemas/env.schema.json
# The class ReachGoal in my_env.py.
env_id: my_env.ReachGoal
env_kwargs:  # the arguments of the class
  size: 7
  step_cost: 0.02
max_steps_per_episode: 50
