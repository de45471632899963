# Each player must collect its own coin before it takes the other's.
env_id: combatrl/Coins-v0
objective: CoinsOwnCoinFirstConstraint
fully_observable: false
observation: planes
regrow_rate: 0.01
stop_when_decided: true
seats: {"*": "learner:player"}  # all players share one policy
