# The scenario of battle_3v3.yaml, battle_5v5.yaml, battle_10v10.yaml and battle_random.yaml.
scenario_id: battle_5v5
tick_rate_hz: 8
max_ticks: 320
arena_width: 40
arena_height: 30
unit_types:
  knight: {max_hp: 120, speed: 2, range: 2.5, damage: 24, cooldown_ticks: 11, radius: 0.6, role: tank}
  archer: {max_hp: 60, speed: 4, range: 7, damage: 18, cooldown_ticks: 11, radius: 0.5}
  medic: {max_hp: 60, speed: 4, range: 6, healing: 8, cooldown_ticks: 11, radius: 0.5, role: support}
# With no `team1`, that team has the same units and spawns in the reflected area.
team0:
  units: [knight, knight, archer, archer, medic]
  spawn_areas: [{x: 7, y: 8, width: 6, height: 14}]
