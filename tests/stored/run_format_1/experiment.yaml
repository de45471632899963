ppo_combat:
  run: BatchedPPO
  env: combatrl/Combat-v0
  stop:
    num_env_steps_sampled_lifetime: 12000000.0
  checkpoint_config:
    checkpoint_frequency: 20
    num_to_keep: 2
  config:
    env_config:
      env_id: CombatRL-2v2-Mixed-v0
      reward_config: {}
      capture_replays: false
      seed: 42
      scenario:
        config_schema_version: '1.0'
        scenario_id: mvp_2v2_elimination
        tick_rate_hz: 20
        max_ticks: 1200
        arena_width: 100.0
        arena_height: 60.0
        win_condition: elimination
        teams:
        - team_id: 0
          agents:
          - agent_id: team0_tank_0
            team_id: 0
            role: tank
            spawn_position:
            - 15.0
            - 25.0
          - agent_id: team0_ranged_dps_0
            team_id: 0
            role: ranged_dps
            spawn_position:
            - 15.0
            - 35.0
        - team_id: 1
          agents:
          - agent_id: team1_tank_0
            team_id: 1
            role: tank
            spawn_position:
            - 85.0
            - 25.0
          - agent_id: team1_ranged_dps_0
            team_id: 1
            role: ranged_dps
            spawn_position:
            - 85.0
            - 35.0
        obstacles: []
      profiles: {}
      decision_interval_ticks: 4
      spawn_randomization:
        max_offset_x: 8.0
        max_offset_y: 6.0
      observation_schema_version: '1.0'
      action_schema_version: '1.0'
      controlled_agent_id: team0_ranged_dps_0
      opponent_policy_ids:
      - - aggressive
        - defensive
        - kiter
        - protector
        - random
      teammate_policy_id:
      - protector
      rerank_controlled_action_with_profile: false
      terminate_on_controlled_death: false
    seed: 0
    framework: torch
    model_config:
      fcnet_hiddens:
      - 64
      - 64
      fcnet_activation: relu
    scale_observations: true
    gamma: 0.985
    lambda_: 0.95
    lr:
    - - 0
      - 0.002
    - - 12000000
      - 4.0e-05
    entropy_coeff:
    - - 0
      - 0.01
    - - 12000000
      - 0.0
    clip_param: 0.2
    vf_loss_coeff: 0.5
    grad_clip: 0.5
    train_batch_size_per_learner: 8192
    minibatch_size: 1024
    num_epochs: 1
    num_env_runners: 0
    num_envs_per_env_runner: 256
    num_cpus_for_main_process: 1
    num_gpus_per_learner: 0.0
    min_sample_timesteps_per_iteration: 131072
    min_time_s_per_iteration: null
    metrics_num_episodes_for_smoothing: 100
    evaluation_interval: null
    evaluation_duration: 100
    evaluation_num_env_runners: 0
    evaluation_config:
      explore: false
      env_config: {}
