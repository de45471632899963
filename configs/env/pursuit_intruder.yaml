# An intruder must reach the goal without a collision, and the guard must prevent it.
env_id: combatrl/Pursuit-v0
num_agents: 2
layout: two_gaps.yaml  # copy it from envs/pursuit/ to draw your own
objective: PEClassicConstraint
