# Each player must claim a resource, in a short episode.
env_id: combatrl/Territory-v0
map: rooms.txt  # copy it from envs/territory/ to draw your own
objective: TerritoryClaimConstraint
fully_observable: false
max_steps_per_episode: 150
stop_when_decided: true
seats: {"*": "learner:player"}  # all players share one policy
