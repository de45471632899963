# A guard and an intruder learn to near an equilibrium. Check it with `combatrl verify RUN`.
pursuit_classic:
  run: BatchedPPO
  env: combatrl/Pursuit-v0
  stop:
    num_env_steps_sampled_lifetime: 80e6
  checkpoint_config:
    checkpoint_frequency: 20
    num_to_keep: 2
  config:
    env_config:
      num_agents: 2
      objective: PEClassicConstraint
    # A best response leads the game to places and times that good play never reaches.
    exploring_starts: 0.5
    num_envs_per_env_runner: 512
    train_batch_size_per_learner: 16384
    minibatch_size: 1024
    num_epochs: 1
    gamma: 1
    lambda_: 0.5
    lr: [[0, 1e-3], [80e6, 1e-5]]
    # The equilibrium is mixed. With less entropy at first, the intruder never learns to wait.
    entropy_coeff: [[0, 0.3], [15e6, 0.1], [40e6, 0.04], [65e6, 0.015], [80e6, 0.007]]
    min_sample_timesteps_per_iteration: 524288
