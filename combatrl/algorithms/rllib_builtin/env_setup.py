"""Adapts a built-in algorithm's config to an env: policies, masked modules and safeguards."""

from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils import force_list

from combatrl.algorithms.core.config import BatchedConfig
from combatrl.algorithms.core.module import ACTION_MASK
from combatrl.algorithms.policy_mapping import multi_agent_settings
from combatrl.algorithms.registration import register
from combatrl.algorithms.rllib_builtin.envs import APPEND_MASK, split_mask_setting
from combatrl.algorithms.rllib_builtin.finite_checks import (
    FiniteLearnerMixin,
    install_env_checks,
    require_finite_env_outputs,
)
from combatrl.algorithms.rllib_builtin.learner_options import add_learner_mixin
from combatrl.algorithms.rllib_builtin.masked_modules import (
    ActionMaskMixin,
    MaskedAPPOModule,
    MaskedDQNModule,
    MaskedPPOModule,
    MaskedSACModule,
)
from combatrl.algorithms.rllib_builtin.reset_seeds import install_reset_seeds, seed_replay_buffer
from combatrl.envs.registry import COMBAT, load_env_config, resolve_env_id
from combatrl.ray_support.config_attributes import flatten_module_spec, get_module_spec
from combatrl.ray_support.learner_group import bind_learners_to_loopback
from combatrl.ray_support.start import start_ray
from combatrl.validation.errors import InputError

_MASKED_MODULES = {
    DefaultPPOTorchRLModule: MaskedPPOModule,
    DefaultAPPOTorchRLModule: MaskedAPPOModule,
    DefaultDQNTorchRLModule: MaskedDQNModule,
    DefaultSACTorchRLModule: MaskedSACModule,
}


def with_env(config: AlgorithmConfig, env_id: str, **env_config: Any) -> AlgorithmConfig:
    """Set a CombatRL env on any algorithm's `config`, and start Ray with `start_ray`.

    The `seats` map becomes its policies and their mapping. Each module gets a masked class, unless
    the config names a custom class or sets `action_mask_key=None`.
    """
    configure_arena_env(config, env_id, env_config)
    if not isinstance(config, BatchedConfig):
        add_safeguards(config)
    start_ray()
    bind_learners_to_loopback()
    register()
    return config


def configure_arena_env(
    config: AlgorithmConfig, env_id: str, env_config: Mapping[str, Any]
) -> None:
    env_id = resolve_env_id(env_id)
    env_config, mask_setting = split_mask_setting(env_config)
    arena_config = load_env_config(env_id, env_config)
    if not isinstance(config, BatchedConfig):
        arena_config = arena_config.with_learner_gamma(config.gamma)
    content = arena_config.to_dict()
    if config.action_mask_key not in (ACTION_MASK, None):
        raise InputError(
            f"action_mask_key: the mask of {env_id} has the key {ACTION_MASK!r}; "
            f"got {config.action_mask_key!r}."
        )
    if mask_modules(config) or mask_setting:
        content[APPEND_MASK] = True
    if arena_config.shield:
        if not config.action_mask_key:
            raise InputError("shield: requires the action mask, and action_mask_key is null.")
        config.disable_env_checking = True  # RLlib's check ignores the action mask.
    # RLlib would merge the new env into an earlier one.
    config.env_config = {}
    config.multi_agent(**multi_agent_settings(arena_config.build_assignment()))
    if env_id != COMBAT:
        use_multi_agent_buffer(config)
    config.environment(env_id, env_config=content)


def add_safeguards(config: AlgorithmConfig) -> None:
    """Give every env its own reset seed, and stop training at a NaN or an infinity."""
    add_learner_mixin(config, FiniteLearnerMixin)
    for key, callbacks in (
        ("callbacks_on_environment_created", [install_reset_seeds, install_env_checks]),
        ("callbacks_on_algorithm_init", [seed_replay_buffer]),
        ("callbacks_on_train_result", [require_finite_env_outputs]),
    ):
        setattr(config, key, list(dict.fromkeys([*force_list(getattr(config, key)), *callbacks])))


def use_multi_agent_buffer(config: AlgorithmConfig) -> None:
    buffer = getattr(config, "replay_buffer_config", None) or {}
    buffer_type = getattr(buffer.get("type"), "__name__", buffer.get("type"))
    if buffer_type in ("EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"):
        buffer["type"] = f"MultiAgent{buffer_type}"


def mask_modules(config: AlgorithmConfig) -> bool:
    """Replace each of RLlib's default module classes. Return whether any module is masked."""
    default_class = config.get_default_rl_module_spec().module_class
    if config.action_mask_key and default_class.__module__.startswith("ray."):
        if get_module_spec(config) is None:
            config.rl_module(rl_module_spec=RLModuleSpec())
        for spec in flatten_module_spec(get_module_spec(config)):
            if (module_class := spec.module_class or default_class) is default_class:
                if config.is_offline or module_class not in _MASKED_MODULES:
                    raise InputError(
                        f"{config.algo_class.__name__} cannot apply this env's action mask. Use "
                        "PPO, APPO, IMPALA, DQN or SAC, or set `action_mask_key: null` to allow "
                        "illegal actions."
                    )
                spec.module_class = _MASKED_MODULES[module_class]
    return has_masked_module(config)


def has_masked_module(config: AlgorithmConfig) -> bool:
    return any(
        spec.module_class and issubclass(spec.module_class, ActionMaskMixin)
        for spec in flatten_module_spec(get_module_spec(config))
    )
