"""Finds keys that an RLlib algorithm reads, but that another setting or the env disables."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from typing import Any

from gymnasium.spaces import Box, Discrete, MultiDiscrete
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from combatrl.algorithms.rllib_builtin.external_envs import EnvDescription


def describe_inactive_keys(
    settings: Mapping[str, Any], config: AlgorithmConfig, env: EnvDescription
) -> Iterator[str]:
    """`settings` are the user's keys, and `config` has them applied."""
    model = settings.get("model_config") or {}
    if isinstance(model, DefaultModelConfig):
        defaults = vars(DefaultModelConfig())
        model = {key: value for key, value in vars(model).items() if value != defaults[key]}
    keys = [
        *(key for key, value in settings.items() if value),
        *(f"model_config.{key}" for key, value in model.items() if value),
        *(f"replay_buffer_config.{key}" for key in settings.get("replay_buffer_config") or ()),
    ]
    for patterns, is_inactive, reason in _list_rules(settings, config, env):
        for key in keys if is_inactive else ():
            if any(fnmatch(key, pattern) for pattern in patterns.split()):
                yield f"{key} has no effect: {reason}."
    for key in keys:
        if key.endswith("_initializer_kwargs") and key.removesuffix("_kwargs") not in keys:
            yield f"{key} has no effect: {key.removesuffix('_kwargs')} is not set."


def _list_rules(
    settings: Mapping[str, Any], config: AlgorithmConfig, env: EnvDescription
) -> list[tuple[str, bool, str]]:
    """Return (key patterns, whether those keys are inactive, the reason)."""
    values, model = vars(config), config.model_config
    has_images = any(
        isinstance(space, Box) and len(space.shape) == 3
        for space in env.observation_spaces.values()
    )
    is_discrete = all(
        isinstance(space, Discrete | MultiDiscrete) for space in env.action_spaces.values()
    )
    atom_count, buffer = values.get("num_atoms", 1), values.get("replay_buffer_config", {})
    return [
        *(
            (patterns, not values.get(enabling_key), f"{enabling_key} is not set")
            for enabling_key, patterns in {
                "use_kl_loss": "kl_coeff kl_target",
                "grad_clip": "grad_clip_by",
                "use_circular_buffer": "circular_buffer_*",
                "torch_compile_learner": "torch_compile_learner_*",
                "output": "output_*",
                "evaluation_interval": "evaluation_[adefnpsu]* custom_evaluation_function",
                "offline_evaluation_interval": "*offline_eval*",
                "num_gpus_per_learner": "local_gpu_idx num_gpu_loader_threads",
                "num_aggregator_actors_per_learner": "*_per_aggregator_actor",
                "num_learners": "num_cpus_per_learner custom_resources_per_learner torch_ddp_*",
            }.items()
        ),
        (
            "model_config.lstm_* model_config.max_seq_len burn_in_len burnin_len",
            not model.get("use_lstm"),
            "model_config.use_lstm is not set",
        ),
        (
            "model_config.head_fcnet_activation model_config.head_fcnet_use_layernorm",
            not model.get("head_fcnet_hiddens"),
            "model_config.head_fcnet_hiddens is empty",
        ),
        ("model_config.conv_*", not has_images, "the observations are vectors"),
        ("model_config.fcnet_*", has_images, "images go through conv_filters"),
        (
            "model_config.log_std_* model_config.fusionnet_* normalize_actions clip_actions",
            is_discrete,
            "the actions are discrete",
        ),
        ("clip_actions", not is_discrete and config.normalize_actions, "normalize_actions clips"),
        ("shuffle_batch_per_epoch", config.num_epochs == 1, "num_epochs is 1"),
        ("v_min v_max", atom_count == 1, "num_atoms is 1"),
        ("td_error_loss_fn", atom_count > 1, "num_atoms is above 1"),
        (
            "simple_queue_size",
            bool(values.get("use_circular_buffer")),
            "use_circular_buffer is set",
        ),
        (
            "vtrace_clip_* tau target_network_update_freq",
            settings.get("vtrace") is False,
            "vtrace is false",
        ),
        (
            "replay_buffer_config.alpha replay_buffer_config.beta",
            "Prioritized" not in str(buffer.get("type")),
            "the replay buffer is not prioritized",
        ),
        ("learner_config_dict", "_learner_class" not in settings, "learner_class is not set"),
        ("count_steps_by", not env.is_multi_agent, "the env has one agent"),
    ]
