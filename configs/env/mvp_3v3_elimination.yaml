config_schema_version: "1.0"
scenario_id: mvp_3v3_elimination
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
        spawn_position: [18, 30]
      - agent_id: team0_ranged_dps_0
        team_id: 0
        role: ranged_dps
        spawn_position: [12, 36]
      - agent_id: team0_support_0
        team_id: 0
        role: support
        spawn_position: [12, 24]
  - team_id: 1
    agents:
      - agent_id: team1_tank_0
        team_id: 1
        role: tank
        spawn_position: [82, 30]
      - agent_id: team1_ranged_dps_0
        team_id: 1
        role: ranged_dps
        spawn_position: [88, 36]
      - agent_id: team1_support_0
        team_id: 1
        role: support
        spawn_position: [88, 24]
obstacles: []
