# Both hunt hare, then both hunt stag, and they never differ.
env_id: combatrl/StagHunt-v0
objective: SHHandshakeConstraint
stop_when_decided: true
shaping: true
