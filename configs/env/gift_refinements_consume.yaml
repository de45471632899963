# Each player must collect a token and consume it, in a short episode.
env_id: combatrl/GiftRefinements-v0
objective: GiftConsumeConstraint
regrow_rate: 0.01
max_steps_per_episode: 200
stop_when_decided: true
shaping: true
seats: {"*": "learner:player"}  # all players share one policy
