# With no `seats`, each team is one learner: team0 and team1.
env_id: CombatRL-Teams-5v5-v0
simulation_config_path: mvp_5v5_elimination.yaml
spawn_randomization:
  max_offset_x: 8
  max_offset_y: 6
