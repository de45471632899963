env_id: combatrl/Battle-v0
simulation_config_path: battle_scenario.yaml
scenario:
  scenario_id: battle_10v10
  team0:
    units: [knight, knight, knight, knight, archer, archer, archer, archer, medic, medic]
    spawn_areas: [{x: 6, y: 5, width: 7, height: 20}]
