# The default match with shaping.
env_id: CombatRL-2v2-Shaped-v0
simulation_config_path: mvp_2v2_elimination.yaml
controlled_agent_id: team0_ranged_dps_0
teammate_policy_id: protector
opponent_policy_ids: [aggressive, random]  # in id order: the ranged unit, then the tank
reward_config:
  approach_reward: 0.01
  attack_range_bonus: 0.005
  attack_landed_bonus: 0.05
  edge_penalty: 0.005
decision_interval_ticks: 4
terminate_on_controlled_death: false
seed: 42
observation_schema_version: "1.0"
action_schema_version: "1.0"
