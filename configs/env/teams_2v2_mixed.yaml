# A learning team. Each enemy is any of the five bots, drawn afresh for every match.
env_id: CombatRL-Teams-2v2-Mixed-v0
simulation_config_path: mvp_2v2_elimination.yaml
seats:
  team0_*: learner:team
  team1_*: [aggressive, defensive, kiter, protector, random]
spawn_randomization:
  max_offset_x: 8
  max_offset_y: 6
