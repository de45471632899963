# Each player must collect an apple, in a short episode.
env_id: combatrl/Harvest-v0
map: open.txt  # copy it from envs/harvest/ to draw your own
objective: F {p}_apple_collected
fully_observable: false
max_steps_per_episode: 150
stop_when_decided: true
seats: {"*": "learner:player"}  # all players share one policy
