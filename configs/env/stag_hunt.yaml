# Twenty rounds of Stag Hunt for its own payoffs. Add `objective` to play for a formula.
env_id: combatrl/StagHunt-v0
