# Every rule of Battle: healing, a control zone, obstacles, collisions, sight and random teams.
env_id: combatrl/Battle-v0
simulation_config_path: battle_scenario.yaml
scenario:
  scenario_id: battle_outpost
  max_ticks: 400
  unit_types:
    knight: {sight_range: 9}
    archer: {sight_range: 12}
    medic: {sight_range: 10}
  team0:
    units: [knight, archer, medic]
    random_units: {min_count: 1, max_count: 2, weights: {knight: 1, archer: 1}}
    spawn_areas: [{x: 2, y: 6, width: 5, height: 18}]
  zone: {x: 20, y: 15, radius: 4, ticks_to_win: 80}
  obstacles:
    - {x: 11, y: 11, width: 2, height: 8}
    - {x: 27, y: 11, width: 2, height: 8}
    - {x: 17, y: 5, width: 6, height: 2}
    - {x: 17, y: 23, width: 6, height: 2}
