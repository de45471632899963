# PettingZoo's Connect Four: one learner plays both sides. It needs `pettingzoo[classic]`.
connect_four:
  run: BatchedPPO
  env: pettingzoo.classic.connect_four.connect_four.env
  seats:
    "*": {learner: 0.9, random: 0.1}
  stop:
    num_env_steps_sampled_lifetime: 3e6
  config:
    model_config: {fcnet_hiddens: [256, 64], fcnet_activation: relu}
    num_envs_per_env_runner: 256
    train_batch_size_per_learner: 8192
    minibatch_size: 512
    num_epochs: 3
    lambda_: 0.4
    lr: [[0, 3e-3], [3e6, 1e-4]]
    # With less, the games narrow to a few lines of play, and it loses to moves that it never saw.
    entropy_coeff: [[0, 0.4], [3e6, 0.2]]
