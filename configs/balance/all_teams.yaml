# Is a unit type overpowered? All 21 teams of five knights, archers and medics play each other.
env_config: battle_5v5.yaml
all_teams: {size: 5, unit_types: [knight, archer, medic]}
policies: [focus_fire]
episodes: 400
