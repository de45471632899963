# For training: both teams get the same 3 to 5 units, sampled for each episode.
env_id: combatrl/Battle-v0
simulation_config_path: battle_scenario.yaml
scenario:
  scenario_id: battle_random
  team0:
    units: [archer]
    random_units:
      min_count: 2
      max_count: 4
      weights: {knight: 0.5, archer: 0.3, medic: 0.2}
