# On a small map, each of two players must metabolize XY.
env_id: combatrl/Chemistry-v0
map: bench.txt  # copy it from envs/chemistry/ to draw your own
num_agents: 2
max_cycles: 100
objective: ChemistryXYConstraint
stop_when_decided: true
shaping: true
seats: {"*": "learner:player"}  # all players share one policy
