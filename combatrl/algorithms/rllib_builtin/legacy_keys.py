"""The current equivalents of the keys in RLlib's legacy experiment files. Imports no Ray.

Without translation, current RLlib silently ignores about half of them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from combatrl.storage.run_layout import ENV_STEPS


class DroppedKey(NamedTuple):
    """A key with no equivalent. A value outside `accepted_values`, if set, is an error."""

    reason: str
    accepted_values: tuple[Any, ...] | None = None


def _drop_if_disabled(feature: str, *other_values: Any) -> DroppedKey:
    return DroppedKey(f"RLlib no longer has {feature}", (None, False, {}, [], *other_values))


_TENSORFLOW = DroppedKey("it is for TensorFlow")
_INTERNAL_OPTION = DroppedKey("it selected an implementation that RLlib has removed")

#: A dotted name moves the key into a nested mapping.
KeyTable = Mapping[str, str | DroppedKey]

EXPERIMENT: KeyTable = {
    "checkpoint_freq": "checkpoint_config.checkpoint_frequency",
    "keep_checkpoints_num": "checkpoint_config.num_to_keep",
    "checkpoint_score_attr": "checkpoint_config.checkpoint_score_attribute",
    "checkpoint_at_end": "checkpoint_config.checkpoint_at_end",
    "local_dir": "storage_path",
    "repeat": "num_samples",
    **dict.fromkeys(
        (
            *("log_to_file", "verbose", "progress_reporter", "loggers", "server_port", "name"),
            *("trial_name_creator", "trial_dirname_creator", "chdir_to_trial_dir"),
            *("sync_config", "sync_to_driver", "sync_on_checkpoint", "global_checkpoint_period"),
            *("reuse_actors", "max_concurrent_trials", "queue_trials", "raise_on_failed_trial"),
        ),
        DroppedKey("it changes only how Tune logs or starts trials"),
    ),
    **dict.fromkeys(
        ("metric", "mode"), DroppedKey("only a scheduler reads it, from --scheduler-config")
    ),
    "scheduler": DroppedKey("Use --scheduler", (None, "FIFO")),
    "export_formats": _drop_if_disabled("export formats. Use `combatrl export`"),
    "storage_filesystem": DroppedKey("Mount the storage, and use --out", (None,)),
    "pass_criteria": DroppedKey("only Ray's release tests read it"),
    "upload_dir": _drop_if_disabled("a separate upload directory. Use --out", ""),
    "resources_per_trial": _drop_if_disabled("this: a trial asks for what its `config` needs"),
}

CHECKPOINTS: KeyTable = {"checkpoint_at_end": DroppedKey("a checkpoint is always saved at the end")}

CONFIG: KeyTable = {
    **dict.fromkeys(("num_workers", "num_rollout_workers"), "num_env_runners"),
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_cpus_per_worker": "num_cpus_per_env_runner",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "custom_resources_per_worker": "custom_resources_per_env_runner",
    **dict.fromkeys(
        ("num_cpus_for_driver", "num_cpus_for_local_worker"), "num_cpus_for_main_process"
    ),
    "num_learner_workers": "num_learners",
    "num_cpus_per_learner_worker": "num_cpus_per_learner",
    **dict.fromkeys(("num_gpus", "num_gpus_per_learner_worker"), "num_gpus_per_learner"),
    "num_aggregation_workers": "num_aggregator_actors_per_learner",
    "create_env_on_driver": "create_env_on_local_worker",
    **dict.fromkeys(
        ("recreate_failed_workers", "recreate_failed_env_runners"), "restart_failed_env_runners"
    ),
    "ignore_worker_failures": "ignore_env_runner_failures",
    "max_num_worker_restarts": "max_num_env_runner_restarts",
    "delay_between_worker_restarts_s": "delay_between_env_runner_restarts_s",
    "num_consecutive_worker_failures_tolerance": "num_consecutive_env_runner_failures_tolerance",
    "worker_health_probe_timeout_s": "env_runner_health_probe_timeout_s",
    "worker_restore_timeout_s": "env_runner_restore_timeout_s",
    "validate_workers_after_construction": "validate_env_runners_after_construction",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "evaluation_num_episodes": "evaluation_duration",
    "custom_eval_function": "custom_evaluation_function",
    **dict.fromkeys(
        ("max_sample_requests_in_flight_per_worker", "max_requests_in_flight_per_sampler_worker"),
        "max_requests_in_flight_per_env_runner",
    ),
    "lambda": "lambda_",
    "input": "input_",
    "callbacks": "callbacks_class",
    "num_sgd_iter": "num_epochs",
    **dict.fromkeys(("sgd_minibatch_size", "mini_batch_size_per_learner"), "minibatch_size"),
    "shuffle_sequences": "shuffle_batch_per_epoch",
    "sample_batch_size": "rollout_fragment_length",
    "target_update_frequency": "target_network_update_freq",
    **dict.fromkeys(
        ("timesteps_per_iteration", "min_sample_timesteps_per_reporting"),
        "min_sample_timesteps_per_iteration",
    ),
    "min_train_timesteps_per_reporting": "min_train_timesteps_per_iteration",
    **dict.fromkeys(("min_iter_time_s", "min_time_s_per_reporting"), "min_time_s_per_iteration"),
    "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
    "collect_metrics_timeout": "metrics_episode_collection_timeout_s",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "buffer_size": "replay_buffer_config.capacity",
    "prioritized_replay": "replay_buffer_config.prioritized_replay",
    "prioritized_replay_alpha": "replay_buffer_config.alpha",
    "prioritized_replay_beta": "replay_buffer_config.beta",
    "prioritized_replay_eps": DroppedKey("RLlib always adds 1e-6 to a priority", (1e-6,)),
    "final_prioritized_replay_beta": _drop_if_disabled("a schedule for beta", 0.4),
    "hiddens": "model.post_fcnet_hiddens",
    "vf_share_layers": "model.vf_share_layers",
    "Q_model": "q_model_config",
    "policy_model": "policy_model_config",
    **dict.fromkeys(
        (
            *("eager", "eager_tracing", "eager_max_retraces", "tf_session_args"),
            *("local_tf_session_args", "_tf_policy_handles_more_than_one_loss"),
        ),
        _TENSORFLOW,
    ),
    **dict.fromkeys(
        (
            *("use_pytorch", "enable_connectors", "simple_optimizer", "_fake_gpus"),
            *("_enable_new_api_stack", "_enable_rl_module_api", "_enable_learner_api"),
            *("enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"),
            *("_disable_execution_plan_api", "_disable_preprocessor_api", "compress_observations"),
            *("num_multi_gpu_tower_stacks", "learner_queue_timeout", "auto_wrap_old_gym_envs"),
            *("enable_async_evaluation", "sample_async"),
            *("always_attach_evaluation_results", "remote_worker_envs", "remote_env_batch_wait_ms"),
        ),
        _INTERNAL_OPTION,
    ),
    **dict.fromkeys(
        ("render_env", "record_env", "monitor"), DroppedKey("training does not render")
    ),
    "soft_horizon": _drop_if_disabled("episodes that end without a reset"),
    "no_done_at_end": _drop_if_disabled("this. It bootstraps wherever an env truncates"),
    "vtrace_drop_last_ts": _drop_if_disabled("this"),
    "env_task_fn": _drop_if_disabled("this. Use a callback"),
    "exploration_enabled": DroppedKey("RLlib now calls it explore", (True,)),
    "synchronize_filters": DroppedKey("RLlib always does", (True,)),
    "noisy": _drop_if_disabled("noisy layers"),
    "worker_side_prioritization": _drop_if_disabled("this"),
    "use_state_preprocessor": _drop_if_disabled("this"),
    "before_learn_on_batch": _drop_if_disabled("this. Use a learner connector"),
    "optimizer": _drop_if_disabled("options for the optimizer"),
    "opt_type": _drop_if_disabled("any optimizer but Adam", "adam"),
    "minibatch_buffer_size": _drop_if_disabled("this buffer", 1),
    "replay_proportion": _drop_if_disabled("replay in IMPALA and APPO"),
    "replay_buffer_num_slots": _drop_if_disabled("replay in IMPALA and APPO", 100),
    "_separate_vf_optimizer": _drop_if_disabled("a second optimizer"),
    "preprocessor_pref": _drop_if_disabled("preprocessors", "deepmind"),
}

#: Keywords of a config's methods, which it stores with a leading underscore.
OBJECT_KEYS = (
    *("learner_class", "rl_module_spec", "learner_connector"),
    *("env_to_module_connector", "module_to_env_connector"),
)
#: Config keys that the translator's methods rewrite, because no table entry can express it.
RESTRUCTURED_KEYS = (
    *("model", "model_config_dict", "train_batch_size", "exploration_config", "multiagent"),
    *("lr_schedule", "entropy_coeff_schedule", "optimization", "q_model_config"),
    "policy_model_config",
)
TENSORFLOW_FRAMEWORKS = ("tf", "tf2", "tfe")

MODEL: KeyTable = {
    "post_fcnet_hiddens": "head_fcnet_hiddens",
    "post_fcnet_activation": "head_fcnet_activation",
    "post_fcnet_bias_initializer": "head_fcnet_bias_initializer",
    **{
        f"{old_part}_{old}": f"{part}_{new}"
        for old_part, part in (("fcnet", "fcnet"), ("post_fcnet", "head_fcnet"))
        for old, new in (
            ("weights_initializer", "kernel_initializer"),
            ("weights_initializer_config", "kernel_initializer_kwargs"),
            ("bias_initializer_config", "bias_initializer_kwargs"),
        )
    },
    "hidden_layer_sizes": "fcnet_hiddens",
    "hidden_activation": "fcnet_activation",
    "custom_model": _drop_if_disabled("ModelV2. Write an RLModule, and name it in a Python file"),
    "custom_model_config": _drop_if_disabled("ModelV2"),
    "custom_action_dist": _drop_if_disabled("this. Write an RLModule"),
    "custom_preprocessor": _drop_if_disabled("preprocessors. Use a connector"),
    "use_attention": _drop_if_disabled("attention nets"),
    "no_final_linear": _drop_if_disabled("this"),
    "lstm_use_prev_action": _drop_if_disabled("this without a connector"),
    "lstm_use_prev_reward": _drop_if_disabled("this without a connector"),
    "uses_new_env_runners": _INTERNAL_OPTION,
}

REPLAY_BUFFER: KeyTable = {
    "prioritized_replay_alpha": "alpha",
    "prioritized_replay_beta": "beta",
    "prioritized_replay_eps": CONFIG["prioritized_replay_eps"],
    "worker_side_prioritization": _drop_if_disabled("this"),
    "replay_sequence_length": _drop_if_disabled("this", 1),
    "_enable_replay_buffer_api": _INTERNAL_OPTION,
    "no_local_replay_buffer": _drop_if_disabled("remote replay buffers"),
    "storage_unit": _drop_if_disabled(
        "this. It stores episodes, and samples timesteps", "timesteps"
    ),
}

OPTIMIZATION: KeyTable = {
    "actor_learning_rate": "actor_lr",
    "critic_learning_rate": "critic_lr",
    "entropy_learning_rate": "alpha_lr",
}

METRICS = {
    "timesteps_total": ENV_STEPS,
    "num_env_steps_sampled": ENV_STEPS,
    "info/num_env_steps_sampled": ENV_STEPS,
    "info/num_steps_sampled": ENV_STEPS,
    "episodes_total": "env_runners/num_episodes_lifetime",
    "num_episodes_lifetime": "env_runners/num_episodes_lifetime",
    "episode_len_mean": "env_runners/episode_len_mean",
    **{
        f"episode_{quantity}_{statistic}": f"env_runners/episode_return_{statistic}"
        for quantity in ("reward", "return")
        for statistic in ("mean", "min", "max")
    },
}
METRIC_GROUPS = ("sampler_results/", "env_runner_results/", "env_runners/")

ENV_IDS = {f"{name}-v0": f"{name}-v1" for name in ("Pendulum", "FrozenLake", "FrozenLake8x8")}
LEGACY_EXAMPLES_PREFIX, EXAMPLES_PREFIX = (
    "ray.rllib.examples.env.",
    "ray.rllib.examples.envs.classes.",
)
#: The name suffix of an example class that RLlib has removed, and the equivalent template.
EXAMPLE_MAPPING, EXAMPLE_MAPPING_TEMPLATE = ".policy_mapping_fn.PolicyMappingFn", "p{agent_id}"

REMOVED_ALGORITHMS = (
    *("A2C", "A3C", "PG", "DDPG", "TD3", "APEX", "APEX_DDPG", "ES", "ARS", "QMIX", "MADDPG"),
    *("SIMPLEQ", "R2D2", "DDPPO"),
)
