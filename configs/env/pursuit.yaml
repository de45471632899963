# A guard and two intruders on the default board. Add `objective` to give them goals.
env_id: combatrl/Pursuit-v0
