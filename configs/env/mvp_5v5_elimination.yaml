config_schema_version: "1.0"
scenario_id: mvp_5v5_elimination
tick_rate_hz: 20
max_ticks: 1600
arena_width: 100
arena_height: 60
win_condition: elimination
teams:
  - team_id: 0
    agents:
      - agent_id: team0_tank_0
        team_id: 0
        role: tank
        spawn_position: [18, 25]
      - agent_id: team0_tank_1
        team_id: 0
        role: tank
        spawn_position: [18, 35]
      - agent_id: team0_ranged_dps_0
        team_id: 0
        role: ranged_dps
        spawn_position: [12, 20]
      - agent_id: team0_ranged_dps_1
        team_id: 0
        role: ranged_dps
        spawn_position: [12, 40]
      - agent_id: team0_support_0
        team_id: 0
        role: support
        spawn_position: [10, 30]
  - team_id: 1
    agents:
      - agent_id: team1_tank_0
        team_id: 1
        role: tank
        spawn_position: [82, 25]
      - agent_id: team1_tank_1
        team_id: 1
        role: tank
        spawn_position: [82, 35]
      - agent_id: team1_ranged_dps_0
        team_id: 1
        role: ranged_dps
        spawn_position: [88, 20]
      - agent_id: team1_ranged_dps_1
        team_id: 1
        role: ranged_dps
        spawn_position: [88, 40]
      - agent_id: team1_support_0
        team_id: 1
        role: support
        spawn_position: [90, 30]
obstacles: []
