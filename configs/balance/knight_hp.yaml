# How much hp does a knight need, for five knights to be even with five archers?
env_config: battle_5v5.yaml
teams:
  knights: [knight, knight, knight, knight, knight]
  archers: [archer, archer, archer, archer, archer]
sweep:
  key: unit_types.knight.max_hp
  values: [60, 70, 80, 90, 100, 110, 120, 130, 140, 150, 160]
policies: [focus_fire]
episodes: 400
