# Six players in a maze. Add `objective` to give them goals.
env_id: combatrl/GiftRefinements-v0
