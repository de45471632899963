"""Which keys of RLlib's configs have an effect on its new API stack, for each algorithm.

The tables follow Ray's source. A test fails when Ray adds a key that none of them lists.
"""


def _parse_names(names: str) -> frozenset[str]:
    return frozenset(names.split())


CALLBACK_KEYS = frozenset(
    f"callbacks_{name}"
    for name in _parse_names("""
        class on_algorithm_init on_env_runners_recreated on_offline_eval_runners_recreated
        on_checkpoint_loaded on_environment_created on_episode_created on_episode_start
        on_episode_step on_episode_end on_evaluate_start on_evaluate_end on_evaluate_offline_start
        on_evaluate_offline_end on_sample_end on_train_result
    """)
)
#: An env runner reads these from its own config, so `evaluation_config` may change them.
RUNNER_KEYS = _parse_names("""
    env_config horizon explore seed normalize_actions clip_actions disable_env_checking
    env_runner_cls num_envs_per_env_runner gym_env_vectorize_mode episodes_to_numpy
    num_cpus_per_env_runner num_gpus_per_env_runner custom_resources_per_env_runner
    validate_env_runners_after_construction max_requests_in_flight_per_env_runner
    _module_to_env_connector add_default_connectors_to_module_to_env_pipeline
    episode_lookback_horizon metrics_num_episodes_for_smoothing policy_mapping_fn
    restart_failed_env_runners ignore_env_runner_failures max_num_env_runner_restarts
    delay_between_env_runner_restarts_s restart_failed_sub_environments
    env_runner_health_probe_timeout_s callbacks_class callbacks_on_environment_created
    callbacks_on_episode_created callbacks_on_episode_start callbacks_on_episode_step
    callbacks_on_episode_end callbacks_on_sample_end
    output output_compress_columns output_max_rows_per_file output_write_remaining_data
    output_write_method output_write_method_kwargs output_filesystem output_filesystem_kwargs
    output_write_episodes
""")
_COMMON = (
    RUNNER_KEYS
    | CALLBACK_KEYS
    | _parse_names("""
    framework placement_strategy num_cpus_for_main_process custom_resources_for_main_process
    torch_compile_learner torch_compile_learner_what_to_compile
    torch_compile_learner_dynamo_backend torch_compile_learner_dynamo_mode torch_ddp_kwargs
    observation_space action_space action_mask_key observation_filter
    num_env_runners create_local_env_runner create_env_on_local_worker
    _env_to_module_connector add_default_connectors_to_env_to_module_pipeline
    merge_env_runner_states broadcast_env_runner_states update_worker_filter_stats
    use_worker_filter_stats sync_filters_on_rollout_workers_timeout_s
    _dont_auto_sync_env_runner_states
    num_consecutive_env_runner_failures_tolerance env_runner_restore_timeout_s
    num_learners num_gpus_per_learner num_cpus_per_learner custom_resources_per_learner
    local_gpu_idx max_requests_in_flight_per_learner never_skip_update adam_epsilon
    _learner_class learner_config_dict _rl_module_spec model_config
    _torch_grad_scaler_class _torch_lr_scheduler_classes
    count_steps_by policies policies_to_train algorithm_config_overrides_per_module
    evaluation_interval evaluation_duration evaluation_duration_unit evaluation_sample_timeout_s
    evaluation_auto_duration_min_env_steps_per_sample
    evaluation_auto_duration_max_env_steps_per_sample evaluation_parallel_to_training
    evaluation_unhealthy_workers_timeout_s evaluation_error_after_n_consecutive_skips
    evaluation_force_reset_envs_before_iteration evaluation_config evaluation_num_env_runners
    custom_evaluation_function
    min_time_s_per_iteration min_train_timesteps_per_iteration min_sample_timesteps_per_iteration
    log_level log_gradients log_sys_usage stats_cls_lookup _validate_config
""")
)
#: DreamerV3 builds its own batches, and clips gradients by keys of its own.
_BATCHED = _COMMON | _parse_names("""
    train_batch_size_per_learner grad_clip grad_clip_by _learner_connector
    add_default_connectors_to_learner_pipeline
""")
_DISCOUNTED = _parse_names("gamma clip_rewards")
_ONLINE = _BATCHED | _DISCOUNTED | _parse_names("rollout_fragment_length batch_mode")
_POLICY_GRADIENT = _ONLINE | _parse_names(
    "lr num_epochs minibatch_size shuffle_batch_per_epoch vf_loss_coeff entropy_coeff"
)
_SURROGATE = _parse_names("clip_param use_kl_loss kl_coeff kl_target")
_ASYNCHRONOUS = _POLICY_GRADIENT | _parse_names("""
    vtrace vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold broadcast_interval
    timeout_s_sampler_manager num_gpu_loader_threads use_env_runner_state_server
    env_runner_state_server_max_concurrency num_aggregator_actors_per_learner
    max_requests_in_flight_per_aggregator_actor _env_runners_only _skip_learners
""")
_TARGET_NETWORK = _parse_names("tau target_network_update_freq")
_REPLAY = _parse_names("""
    sample_timeout_s replay_buffer_config n_step training_intensity
    num_steps_sampled_before_learning_starts
""")
_SOFT_ACTOR_CRITIC = _parse_names("twin_q initial_alpha target_entropy actor_lr critic_lr alpha_lr")
#: Offline evaluation reads these from `evaluation_config` too.
INPUT_KEYS = _parse_names("""
    input_ offline_data_class input_read_method input_read_method_kwargs input_read_schema
    input_read_episodes input_read_sample_batches input_read_batch_size input_filesystem
    input_filesystem_kwargs input_compress_columns materialize_data materialize_mapped_data
    map_batches_kwargs iter_batches_kwargs ignore_final_observation prelearner_class
    prelearner_buffer_class prelearner_buffer_kwargs prelearner_use_recorded_module_states
""")
_OFFLINE = (
    _BATCHED
    | INPUT_KEYS
    | _parse_names("""
    dataset_num_iters_per_learner offline_evaluation_interval num_offline_eval_runners
    offline_evaluation_type offline_eval_runner_class offline_loss_for_module_fn
    offline_evaluation_duration offline_evaluation_parallel_to_training
    offline_evaluation_timeout_s num_cpus_per_offline_eval_runner num_gpus_per_offline_eval_runner
    custom_resources_per_offline_eval_runner restart_failed_offline_eval_runners
    ignore_offline_eval_runner_failures max_num_offline_eval_runner_restarts
    offline_eval_runner_restore_timeout_s max_requests_in_flight_per_offline_eval_runner
    validate_offline_eval_runners_after_construction offline_eval_runner_health_probe_timeout_s
    offline_eval_rl_module_inference_only offline_eval_batch_size_per_runner
    dataset_num_iters_per_eval_runner
""")
)
_CLONING = _OFFLINE | _parse_names("lr bc_logstd_coeff burnin_len")

EFFECTIVE_KEYS = {
    "PPO": _POLICY_GRADIENT | _SURROGATE | _parse_names("sample_timeout_s lambda_ vf_clip_param"),
    "APPO": _ASYNCHRONOUS
    | _SURROGATE
    | _TARGET_NETWORK
    | _parse_names("""
        use_circular_buffer circular_buffer_num_batches circular_buffer_iterations_per_batch
        simple_queue_size
    """),
    "IMPALA": _ASYNCHRONOUS | {"learner_queue_size"},
    "DQN": _ONLINE
    | _REPLAY
    | _TARGET_NETWORK
    | _parse_names(
        "lr epsilon num_atoms v_min v_max dueling double_q td_error_loss_fn burn_in_len"
    ),
    "SAC": _ONLINE | _REPLAY | _TARGET_NETWORK | _SOFT_ACTOR_CRITIC,
    "DreamerV3": _COMMON
    | _parse_names("""
        gamma sample_timeout_s rollout_fragment_length batch_mode replay_buffer_config model_size
        training_ratio world_model_lr actor_lr critic_lr batch_size_B batch_length_T horizon_H
        gae_lambda entropy_scale return_normalization_decay train_actor symlog_obs
        world_model_grad_clip_by_global_norm critic_grad_clip_by_global_norm
        actor_grad_clip_by_global_norm report_individual_batch_item_stats report_dream_data
        report_images_and_videos
    """),
    "BC": _CLONING,
    "MARWIL": _CLONING
    | _DISCOUNTED
    | _parse_names("""
        beta vf_coeff lambda_ moving_average_sqd_adv_norm_update_rate
        moving_average_sqd_adv_norm_start
    """),
    "CQL": _OFFLINE
    | _DISCOUNTED
    | _TARGET_NETWORK
    | _SOFT_ACTOR_CRITIC
    | _parse_names("n_step bc_iters temperature num_actions min_q_weight deterministic_backup"),
    "IQL": _OFFLINE
    | _DISCOUNTED
    | _TARGET_NETWORK
    | _parse_names("beta expectile actor_lr critic_lr value_lr twin_q"),
}
OFFLINE_ALGORITHMS = tuple(name for name, keys in EFFECTIVE_KEYS.items() if "input_" in keys)

#: A learner reads these from each module's own config.
PER_MODULE_KEYS = (
    _SURROGATE
    | _TARGET_NETWORK
    | _parse_names("""
    lr actor_lr critic_lr alpha_lr grad_clip grad_clip_by vf_clip_param vf_loss_coeff entropy_coeff
    td_error_loss_fn initial_alpha target_entropy vtrace_clip_rho_threshold
    vtrace_clip_pg_rho_threshold
""")
)

#: Keys that RLlib's configs have, but the new API stack never reads, and what to write instead.
#: Each is accepted only at its default.
IGNORED_KEYS = {
    **dict.fromkeys(
        _parse_names("""
            decay momentum sigma0 _lr_vf sample_collector torch_compile_worker
            torch_compile_worker_dynamo_backend torch_compile_worker_dynamo_mode fake_sampler
            _disable_action_flattening _deterministic_loss _use_beta_distribution lagrangian
            lagrangian_thresh train_critic intrinsic_rewards_scale use_float16 use_curiosity
            input_spaces_jsonable prelearner_module_synch_period offline_sampling output_config
            replay_sequence_length actions_in_input_normalized _is_online
            _use_msgpack_checkpoints
        """),
        "Remove it",
    ),
    **dict.fromkeys(
        ("extra_python_environs_for_driver", "extra_python_environs_for_worker"),
        "Set the variables in the shell that starts training",
    ),
    "use_gae": "Set lambda_ to 1 for plain returns with a value baseline",
    "use_critic": "Remove it: advantages always subtract the critic's value",
    "target_worker_clipping": "Remove it: RLlib always clips at 2. clip_param bounds the update",
    "categorical_distribution_temperature": "Control exploration with epsilon",
    "in_evaluation": "Set evaluation_interval, or run `combatrl evaluate` on the run",
    "observation_fn": "Change the observations in the env, or in a connector",
    "store_buffer_in_checkpoints": "Remove it: a resumed run refills its replay buffer",
    "torch_skip_nan_gradients": "Remove it: training stops at a non-finite gradient",
    "shuffle_buffer_size": "Set iter_batches_kwargs.local_shuffle_buffer_size",
    "output_max_file_size": "Set output_max_rows_per_file",
    "input_config": "Set input_ to the data's path, and input_read_method",
    "off_policy_estimation_methods": "Set offline_evaluation_interval and offline_evaluation_type",
    "export_native_model_files": "Remove it: checkpoints hold the weights",
}

#: Keys that the new API stack never reads, and that could not change what is learned.
HARMLESS_KEYS = _parse_names("""
    enable_tf1_exec_eagerly sampler_perf_stats_ema_coef policy_map_capacity
    policy_states_are_swappable keep_per_episode_custom_metrics postprocess_inputs
    metrics_episode_collection_timeout_s checkpoint_trainable_policies_only
    ope_split_batch_by_episode broadcast_offline_eval_runner_states timeout_s_aggregator_manager
    _disable_initialize_loss_from_dummy_batch _set_off_policy_estimation_methods
""")


def _list_initializers(*parts: str) -> frozenset[str]:
    return frozenset(
        f"{part}_{tensor}_initializer{suffix}"
        for part in parts
        for tensor in ("kernel", "bias")
        for suffix in ("", "_kwargs")
    )


_ENCODER = _list_initializers("fcnet", "conv") | _parse_names("""
    fcnet_hiddens fcnet_activation fcnet_use_layernorm conv_filters conv_activation
    head_fcnet_hiddens head_fcnet_activation
""")
_LSTM = _list_initializers("lstm") | _parse_names("use_lstm max_seq_len lstm_cell_size")
_GAUSSIAN = _parse_names("free_log_std log_std_clip_param")
_ACTOR_CRITIC = (
    _ENCODER | _LSTM | _GAUSSIAN | _parse_names("vf_share_layers head_fcnet_use_layernorm")
)
_FUSION = _list_initializers("fusionnet") | _parse_names("fusionnet_hiddens fusionnet_activation")

#: The keys of `model_config` that each algorithm's default module reads.
MODEL_KEYS = {
    **dict.fromkeys(("PPO", "APPO", "IMPALA", "MARWIL"), _ACTOR_CRITIC),
    **dict.fromkeys(("SAC", "CQL", "IQL"), _ENCODER | _FUSION | {"log_std_clip_param"}),
    "DQN": _ENCODER | _LSTM | _list_initializers("head_fcnet"),
    "BC": _ENCODER | _LSTM | _GAUSSIAN,
    "DreamerV3": frozenset(),
}
BUFFER_KEYS = ("type", "capacity", "alpha", "beta")
