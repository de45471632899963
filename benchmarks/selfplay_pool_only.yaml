# The self-play settings of version 0.2: bots and snapshots only. Its policy is easy to exploit.
selfplay_pool_only:
  run: BatchedPPO
  env: combatrl/CombatTeams-v0
  seats:
    "*": learner:main
  stop:
    num_env_steps_sampled_lifetime: 34e6
  checkpoint_config:
    checkpoint_frequency: 20
    num_to_keep: 2
  config:
    env_config:
      reward_config: {win_bonus: 2, loss_penalty: 3, ally_death_penalty: 2}
    curriculum:
      # Starting anywhere teaches it to beat formations that no opponent in its pool takes up.
      - env_config: {spawn_randomization: {max_offset_x: 30, max_offset_y: 22}}
        until: {steps: 26e6}
      - {}
    model_config:
      fcnet_hiddens: [128, 128]
    self_play:
      bots:
        - aggressive
        - defensive
        - kiter
        - random
        - profiled:aggressive
        - profiled:balanced
        - profiled:defensive
        - profiled:kiter
        - profiled:defensive:aggressive
        - profiled:defensive:balanced
        - profiled:defensive:kiter
        - profiled:kiter:aggressive
        - profiled:kiter:defensive
        - profiled:random:aggressive
        - profiled:random:balanced
      snapshot_every: 5e6
      max_snapshots: 6
      bot_share: 0.6
      focus: 1
    num_envs_per_env_runner: 1024
    train_batch_size_per_learner: 32768
    minibatch_size: 2048
    num_epochs: 1
    gamma: 0.99
    lr: [[0, 2e-3], [34e6, 2e-5]]
    entropy_coeff: [[0, 0.015], [34e6, 0.001]]
    min_sample_timesteps_per_iteration: 262144
