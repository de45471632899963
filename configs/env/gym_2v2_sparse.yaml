# The default match with no shaping.
env_id: CombatRL-2v2-Sparse-v0
simulation_config_path: mvp_2v2_elimination.yaml
controlled_agent_id: team0_ranged_dps_0
teammate_policy_id: protector
opponent_policy_ids: [aggressive, random]  # in id order: the ranged unit, then the tank
decision_interval_ticks: 4
terminate_on_controlled_death: false
seed: 42
observation_schema_version: "1.0"
action_schema_version: "1.0"
