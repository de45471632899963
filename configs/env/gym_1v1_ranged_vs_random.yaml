# A duel against the random bot.
env_id: CombatRL-1v1-Ranged-v0
simulation_config_path: mvp_1v1_ranged_elimination.yaml
controlled_agent_id: team0_ranged_dps_0
opponent_policy_ids: [random]
decision_interval_ticks: 4
terminate_on_controlled_death: false
seed: 42
observation_schema_version: "1.0"
action_schema_version: "1.0"
