# Two players in a room of random size. Add `objective` to give them goals.
env_id: combatrl/Coins-v0
