ppo-on-cartpole:
    env: CartPole-v0
    run: PPO
    stop:
        episode_reward_mean: 40
        timesteps_total: 60000
    config:
        framework: tf
        lr_schedule: [[0, 0.001], [60000, 0.0005]]
        num_workers: 1
        observation_filter: MeanStdFilter
        train_batch_size: 1e3
        num_sgd_iter: 4
        sgd_minibatch_size: 250
        lambda: 0.95
        vf_loss_coeff: 0.01
        model:
            fcnet_hiddens: [32]
            fcnet_activation: linear
            vf_share_layers: true
        enable_connectors: true
