# Eight players and two metabolic cycles. Add `objective` to give them goals.
env_id: combatrl/Chemistry-v0
