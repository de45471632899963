# A duel against the aggressive bot, with shaping.
env_id: CombatRL-1v1-Shaped-vs-Aggressive-v0
simulation_config_path: mvp_1v1_ranged_elimination.yaml
controlled_agent_id: team0_ranged_dps_0
opponent_policy_ids: [aggressive]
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
