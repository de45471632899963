config_schema_version: "1.0"
scenario_id: mvp_2v2_elimination
tick_rate_hz: 20
max_ticks: 1200
arena_width: 100
arena_height: 60
win_condition: elimination
teams:
  - team_id: 0
    agents:
      - agent_id: team0_tank_0
        team_id: 0
        role: tank
        spawn_position: [15, 25]
      - agent_id: team0_ranged_dps_0
        team_id: 0
        role: ranged_dps
        spawn_position: [15, 35]
  - team_id: 1
    agents:
      - agent_id: team1_tank_0
        team_id: 1
        role: tank
        spawn_position: [85, 25]
      - agent_id: team1_ranged_dps_0
        team_id: 1
        role: ranged_dps
        spawn_position: [85, 35]
obstacles: []
