# On a small map, two players learn to bring the products of the two cycles together.
chemistry_xy:
  run: BatchedPPO
  env: combatrl/Chemistry-v0
  stop:
    num_env_steps_sampled_lifetime: 10e6
  config:
    env_config:
      objective: ChemistryXYConstraint
      map: bench.txt
      num_agents: 2
      max_cycles: 100
      stop_when_decided: true
      shaping: true
      seats: {"*": "learner:player"}
    num_envs_per_env_runner: 128
    train_batch_size_per_learner: 4096
    minibatch_size: 1024
    num_epochs: 1
    gamma: 0.98
    lr: [[0, 1e-3], [10e6, 1e-4]]
    entropy_coeff: [[0, 0.01], [10e6, 0.002]]
    min_sample_timesteps_per_iteration: 131072
