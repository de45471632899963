# Each enemy is any of the five bots, drawn afresh for every match, from random spawns.
env_id: CombatRL-2v2-Mixed-v0
simulation_config_path: mvp_2v2_elimination.yaml
controlled_agent_id: team0_ranged_dps_0
teammate_policy_id: protector
opponent_policy_ids:
  - [aggressive, defensive, kiter, protector, random]
spawn_randomization:
  max_offset_x: 8
  max_offset_y: 6
decision_interval_ticks: 4
terminate_on_controlled_death: false
seed: 42
observation_schema_version: "1.0"
action_schema_version: "1.0"
