# One policy learns to play a whole team from either side. It first learns to fight against itself,
# then to survive an exploiter whose units hit harder than its own, and then to win where it is safe.
selfplay_combat:
  run: BatchedPPO
  env: combatrl/CombatTeams-v0
  seats:
    "*": learner:main
  stop:
    num_env_steps_sampled_lifetime: 28e6
  checkpoint_config:
    checkpoint_frequency: 20
    num_to_keep: 2
  config:
    env_config:
      reward_config:
        win_bonus: 3.5
        loss_penalty: 12
        damage_dealt: 1.5
        damage_taken_penalty: 1.5
        death_penalty: 0.25
        ally_death_penalty: 0
        time_penalty: 0
    curriculum:
      # With a cheap loss and random starts, mirror play fights instead of settling for a draw.
      - env_config:
          spawn_randomization: {max_offset_x: 40, max_offset_y: 25, scatter_probability: 0.3}
          reward_config:
            win_bonus: 2
            loss_penalty: 1
            damage_dealt: 1
            damage_taken_penalty: 0.75
            death_penalty: 0.5
            ally_death_penalty: 1
            time_penalty: 1
        until: {steps: 2.9e6}
      # Scattered starts teach both policies the positions that their own play would never reach.
      # A win is worth little at first, so the learner finds a defence before it takes risks.
      - env_config:
          spawn_randomization: &scattered
            max_offset_x: 18
            max_offset_y: 20
            scatter_probability: 0.5
            injury_probability: 0.35
          reward_config: {win_bonus: 1, damage_dealt: 0.5}
        until: {steps: 7e6}
      - env_config: {spawn_randomization: *scattered}
        until: {steps: 17e6}
      - {}
    model_config:
      fcnet_hiddens: [128, 128]
      mirror_sides: true
    self_play:
      # The bots that never advance are left out. Beating them means crossing the arena, and an
      # attacker ambushes a policy that does so.
      bots:
        - aggressive
        - kiter
        - profiled:aggressive
        - profiled:balanced
        - profiled:defensive
        - profiled:kiter
        - profiled:protective
      exploiter_share: 0.8
      exploiter_start: 3e6
      exploiter_damage: 1.8
      # The learner's own snapshots are only saved, for tournaments and difficulty tiers.
      bot_share: 1
      snapshot_every: 1e6
      max_snapshots: 12
      focus: 1
    num_envs_per_env_runner: 512
    train_batch_size_per_learner: 16384
    minibatch_size: 8192
    num_epochs: 1
    gamma: 0.992
    lambda_: 0.88
    use_muon: true
    lr: [[0, 2e-3], [18e6, 1.3e-3], [28e6, 1e-4]]
    entropy_coeff: [[0, 0.015], [3e6, 0.015], [28e6, 0.004]]
    min_sample_timesteps_per_iteration: 262144
