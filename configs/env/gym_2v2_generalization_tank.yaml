# The learner is the tank, from random spawns.
env_id: CombatRL-2v2-Generalization-Tank-v0
simulation_config_path: mvp_2v2_elimination.yaml
controlled_agent_id: team0_tank_0
teammate_policy_id: kiter
opponent_policy_ids: [aggressive, random]  # in id order: the ranged unit, then the tank
spawn_randomization:
  max_offset_x: 8
  max_offset_y: 6
decision_interval_ticks: 4
terminate_on_controlled_death: false
seed: 42
observation_schema_version: "1.0"
action_schema_version: "1.0"
