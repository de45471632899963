# Four players on the partnership map. Add `objective` to give them goals.
env_id: combatrl/Harvest-v0
