# yaml-language-server: $schema=schemas/env.schema.json
# The learner controls one ranged fighter in a 2v2 match. Bots control the other three units.
env_id: combatrl/Combat-v0
simulation_config_path: mvp_2v2_elimination.yaml  # a scenario that ships with CombatRL
controlled_agent_id: team0_ranged_dps_0
teammate_policy_id: protector
opponent_policy_ids:
  # Each enemy is one of these, sampled for each episode.
  - [aggressive, defensive, kiter, protector, random]
spawn_randomization: {max_offset_x: 8, max_offset_y: 6}
reward_config:
  death_penalty: 3
observation_schema_version: "1.0"
action_schema_version: "1.0"
