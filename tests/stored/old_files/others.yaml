dqn-on-frozenlake:
    env: FrozenLake-v0
    run: DQN
    stop:
        timesteps_total: 300
    checkpoint_freq: 1
    keep_checkpoints_num: 2
    checkpoint_at_end: true
    config:
        env_config: {desc: [SF, FG], is_slippery: false}
        horizon: 5
        hiddens: [16]
        buffer_size: 1e4
        prioritized_replay: false
        learning_starts: 200
        timesteps_per_iteration: 100
        exploration_config: {final_epsilon: 0.1, epsilon_timesteps: 500}
        model: {fcnet_hiddens: [16]}

sac-on-pendulum:
    env: Pendulum-v0
    run: SAC
    stop:
        sampler_results/episode_reward_mean: -2000
    config:
        horizon: 50
        soft_horizon: false
        no_done_at_end: true
        Q_model: {fcnet_activation: relu, fcnet_hiddens: [16]}
        policy_model: {fcnet_activation: relu, fcnet_hiddens: [16]}
        target_entropy: auto
        n_step: 3
        rollout_fragment_length: 1
        train_batch_size: 16
        min_iter_time_s: 0
        replay_buffer_config: {type: MultiAgentPrioritizedReplayBuffer, learning_starts: 90}
        optimization: {actor_learning_rate: 3e-4, critic_learning_rate: 3e-4, entropy_learning_rate: 3e-4}
        num_workers: 0
        num_gpus: 0
        clip_actions: False
        evaluation_interval: 1
        evaluation_num_episodes: 1
        metrics_smoothing_episodes: 5

appo-on-frozenlake:
    env: FrozenLake-v1
    run: APPO
    stop:
        timesteps_total: 1000
    config:
        horizon: 20
        rollout_fragment_length: 10
        batch_mode: complete_episodes
        vtrace: true
        vtrace_drop_last_ts: false
        num_envs_per_worker: 5
        num_workers: 0
        num_sgd_iter: 1
        min_time_s_per_reporting: 1

impala-on-cartpole:
    env: CartPole-v1
    run: IMPALA
    stop:
        training_iteration: 2
    config:
        num_gpus: 2
        _fake_gpus: true
        num_workers: 0
        min_time_s_per_iteration: 1
