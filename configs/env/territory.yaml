# Four players on the rooms map. Add `objective` to give them goals.
env_id: combatrl/Territory-v0
