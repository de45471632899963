# With no `seats`, each team is one learner: team0 and team1.
env_id: CombatRL-Teams-3v3-v0
simulation_config_path: mvp_3v3_elimination.yaml
spawn_randomization:
  max_offset_x: 8
  max_offset_y: 6
