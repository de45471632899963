env_id: combatrl/Battle-v0
simulation_config_path: battle_scenario.yaml
scenario:
  scenario_id: battle_3v3
  team0:
    units: [knight, archer, archer]
