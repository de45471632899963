# With no `seats`, one learner controls team 0, and team 1 is the focus_fire bot.
env_id: combatrl/Battle-v0
simulation_config_path: battle_scenario.yaml
