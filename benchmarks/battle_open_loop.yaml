# The control for algorithms/battle.yaml, as in SMACv2 (Ellis et al. 2023): each seat has its own
# policy, which gets the timestep and the action mask. It trains on the scenario that it is scored on.
battle_open_loop:
  run: BatchedPPO
  env: combatrl/Battle-v0
  stop:
    num_env_steps_sampled_lifetime: 4e6
  config:
    env_config:
      env_file: battle_5v5.yaml
      # An objective adds the feature `time_left`. This one pays nothing.
      objective: "F {p}_won"
      # Without the two penalties, the policy learns to fight instead of to postpone its loss.
      reward_config: {verdict: 0, shaping: 0, loss_penalty: 0, team_damage_taken_penalty: 0}
      seats:
        team0_unit_0: learner:seat0
        team0_unit_1: learner:seat1
        team0_unit_2: learner:seat2
        team0_unit_3: learner:seat3
        team0_unit_4: learner:seat4
        team1_*: focus_fire
    model_config:
      network: timestep
      network_config: {horizon: 80}
      vf_share_layers: true
    num_envs_per_env_runner: 512
    train_batch_size_per_learner: 16384
    minibatch_size: 4096
    num_epochs: 1
    gamma: 0.99
    lambda_: 1
    lr: [[0, 5e-2], [4e6, 5e-3]]
    entropy_coeff: [[0, 0.005], [4e6, 0]]
    min_sample_timesteps_per_iteration: 262144
