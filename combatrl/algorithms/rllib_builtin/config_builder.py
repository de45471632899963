"""Builds the AlgorithmConfig of a built-in RLlib algorithm from an experiment's settings."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium.spaces import Box, Discrete, Space
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils import force_list

from combatrl.algorithms.core.module import ACTION_MASK
from combatrl.algorithms.core.plan import load_env_variant, require_satisfiable_objectives
from combatrl.algorithms.policy_mapping import multi_agent_settings
from combatrl.algorithms.rllib_builtin import learner_options
from combatrl.algorithms.rllib_builtin.env_setup import (
    add_safeguards,
    configure_arena_env,
    has_masked_module,
    use_multi_agent_buffer,
)
from combatrl.algorithms.rllib_builtin.envs import (
    APPEND_MASK,
    create_fixed_env,
    get_env_creator,
    split_mask_setting,
)
from combatrl.algorithms.rllib_builtin.external_envs import (
    Creator,
    EnvDescription,
    add_connectors,
    create_env_class,
    describe_env,
    find_env,
    prepare_env,
)
from combatrl.algorithms.rllib_builtin.external_policies import (
    get_policy_ids,
    resolve_policy_settings,
)
from combatrl.algorithms.rllib_builtin.inactive_keys import describe_inactive_keys
from combatrl.algorithms.rllib_builtin.key_checks import Content, KeyChecker
from combatrl.algorithms.rllib_builtin.rllib_keys import OFFLINE_ALGORITHMS
from combatrl.algorithms.rllib_builtin.user_code import import_config_objects
from combatrl.envs.registry import load_env_config
from combatrl.ray_support.config_attributes import get_connector_factory
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors
from combatrl.validation.settings import merge_settings

_POLICY_KEYS = ("policies", "policy_mapping_fn", "policies_to_train")
#: Keys that ConfigBuilder implements, because RLlib would ignore or reject them.
_CUSTOM_KEYS = ("observation_filter", "model_config", "vtrace", "clip_rewards")


class ConfigBuilder:
    """Modifies `config` in place. `creator` is None for a CombatRL env."""

    def __init__(
        self,
        config: AlgorithmConfig,
        env: Any,
        creator: Creator | None,
        search_paths: Sequence[Path],
        notes: list[str],
    ) -> None:
        self._config, self._env, self._creator = config, env, creator
        self._search_paths, self._notes = search_paths, notes
        self._checker = KeyChecker(config, notes)

    def build(self, content: Content) -> AlgorithmConfig:
        try:
            settings = import_config_objects(content, self._search_paths)
            settings = self._checker.check_config(settings)
            description = self._apply(settings)
            self._validate()
        except InputError:
            raise
        except (ValueError, TypeError, AssertionError, ImportError, KeyError) as error:
            reason = str(error).partition("\nTo suppress")[0].strip() or type(error).__name__
            raise InputError(f"RLlib rejects this config: {reason}") from None
        self._notes += describe_inactive_keys(content, self._config, description)
        return self._config

    def _apply(self, settings: Content) -> EnvDescription:
        config = self._config
        overrides = settings.pop("evaluation_config", None) or {}
        horizon = settings.pop("horizon", None)
        custom_settings = {key: settings.pop(key, None) for key in _CUSTOM_KEYS}
        policy_settings = {key: settings.pop(key) for key in _POLICY_KEYS if key in settings}
        config.update_from_dict(settings)
        if custom_settings["model_config"]:
            config.rl_module(model_config=custom_settings["model_config"])
        if self._checker.builtin_name in OFFLINE_ALGORITHMS:
            self._configure_offline_data()

        if self._creator:
            config.env, description = prepare_env(
                config, self._env, self._creator, config.env_config, horizon
            )
            self._check_mask(description, settings)
            self._set_policies(policy_settings, description)
            if description.is_multi_agent and "disable_env_checking" not in settings:
                # RLlib's check resets every env with the seed 42, and ignores the action mask.
                config.disable_env_checking = True
        else:
            if policy_settings or horizon:
                raise InputError("for a CombatRL env, policies and the horizon go in env_config.")
            configure_arena_env(config, self._env, settings["env_config"])
            require_satisfiable_objectives(self._load_arena_config())
            description = describe_env(
                self._env, get_env_creator(self._env), config.env_config, None
            )
        self._check_spaces(description)
        self._add_connectors(description, custom_settings["observation_filter"])
        self._set_learner_options(custom_settings, settings)
        with prefix_errors("evaluation_config"):
            overrides = self._resolve_evaluation(overrides, description, horizon)
            config.evaluation(evaluation_config=overrides)
        for module_id in config.algorithm_config_overrides_per_module.keys() - {*config.policies}:
            with prefix_errors("algorithm_config_overrides_per_module"):
                raise make_unknown_name_error("policy", module_id, config.policies)
        add_safeguards(config)
        return description

    def _configure_offline_data(self) -> None:
        config = self._config
        if not config.is_offline:
            raise InputError(
                f"input_: {config.algo_class.__name__} learns from recorded data. Set it to the "
                "data's path."
            )
        if not config.input_filesystem:
            with prefix_errors("input_"):
                config.input_ = [self._find_data_path(path) for path in force_list(config.input_)]
        is_cql = self._checker.builtin_name == "CQL"
        if is_cql:
            # CQL's default lr fails CQL's validation.
            config.lr = None
        if not (config.num_learners or config.dataset_num_iters_per_learner):
            # RLlib has no default for a local learner, and CQL crashes with 1.
            config.dataset_num_iters_per_learner = 2 if is_cql else 1

    def _find_data_path(self, path: str) -> str:
        """A trial has its own working directory, so a local path becomes absolute."""
        if "://" in path:
            return path
        for directory in (*self._search_paths, Path()):
            if (candidate := directory / os.path.expanduser(path)).exists():
                return str(candidate.resolve())
        raise InputError(f"{path}: no such file or directory.")

    def _check_mask(self, env: EnvDescription, settings: Content) -> None:
        key = settings.get("action_mask_key")
        if key not in (None, ACTION_MASK) and not env.has_mask:
            raise InputError(
                f"action_mask_key: {self._env} has no {key!r} in its observation or its info."
            )
        if env.is_masked_by_wrapper:
            self._notes.append(
                "the env's action mask is applied. `action_mask_key: null` allows illegal actions."
            )
        elif env.has_mask:
            self._notes.append("the env has an action mask, which your module class must apply.")
        elif key:
            self._notes.append("action_mask_key has no effect: the env has no action mask.")

    def _set_policies(self, settings: Content, env: EnvDescription) -> None:
        if env.is_multi_agent:
            self._config.multi_agent(**resolve_policy_settings(settings, env, self._notes))
            use_multi_agent_buffer(self._config)
            return
        policy_ids = get_policy_ids(settings.get("policies"))
        if policy_ids not in ([], [DEFAULT_MODULE_ID]) or settings.get("policy_mapping_fn"):
            raise InputError(f"policies: {self._env} has one agent. Remove `multiagent`.")

    def _check_spaces(self, env: EnvDescription) -> None:
        config, name = self._config, self._checker.builtin_name
        supported_spaces = {"DQN": (Discrete,), "SAC": (Discrete, Box)}.get(name, (Space,))
        for space in env.action_spaces.values():
            if not isinstance(space, supported_spaces):
                raise InputError(f"run: {name} does not support the action space {space}. Use PPO.")
            if config.model_config.get("free_log_std") and not isinstance(space, Box):
                raise InputError(f"model_config.free_log_std: needs Box actions; got {space}.")
            if name == "SAC" and isinstance(space, Discrete) and not config.twin_q:
                raise InputError("twin_q: SAC needs it to be true with Discrete actions.")
        is_prioritized = "Prioritized" in str(getattr(config, "replay_buffer_config", ""))
        if name == "DQN" and config.model_config.get("use_lstm") and is_prioritized:
            raise InputError(
                "model_config.use_lstm: RLlib cannot prioritize sequences. Set "
                "replay_buffer_config.type to EpisodeReplayBuffer."
            )
        if config.is_offline and not env.is_multi_agent:
            config.observation_space = config.observation_space or env.observation_spaces[None]
            config.action_space = config.action_space or env.action_spaces[None]

    def _add_connectors(self, env: EnvDescription, filter_name: Any) -> None:
        config = self._config
        if get_connector_factory(config, "env_to_module"):
            is_masked = has_masked_module(config)
        else:
            is_masked = env.is_masked_by_wrapper or bool(config.env_config.get(APPEND_MASK))
        # A module that applies the mask itself needs the dict that holds it.
        flattens = not env.has_mask and not all(
            isinstance(space, Box) for space in env.observation_spaces.values()
        )
        add_connectors(config, filter_name, flattens, is_masked)

    def _set_learner_options(self, custom_settings: Content, settings: Content) -> None:
        config = self._config
        if settings.get("adam_epsilon") is not None:
            learner_options.add_learner_mixin(config, learner_options.AdamEpsilonMixin)
        if custom_settings["vtrace"] is False:
            learner_options.add_learner_mixin(config, learner_options.NoVTraceMixin)
        if limit := custom_settings["clip_rewards"]:
            if getattr(config, "n_step", 1) != 1:
                raise InputError(
                    "clip_rewards: needs `n_step: 1`, because the replay buffer sums the rewards "
                    "first. Or clip them in the env, with gymnasium.wrappers.ClipReward."
                )
            learner_options.add_reward_clipping(config, limit)

    def _resolve_evaluation(self, overrides: Content, env: EnvDescription, horizon: Any) -> Content:
        """Return `evaluation_config` for RLlib, with an env class if its env differs."""
        overrides = dict(overrides)
        if not overrides.keys() & {"env", "env_config", "horizon"}:
            return overrides
        if not self._creator:
            return self._resolve_arena_evaluation(overrides)
        name, creator = self._env, self._creator
        if "env" in overrides:
            with prefix_errors("env"):
                name, other_creator = find_env(overrides["env"], self._search_paths)
                if not other_creator:
                    raise InputError(f"{name} can be evaluated only in a run that trains on it.")
            creator = other_creator
        env_config = merge_settings(self._config.env_config, overrides.get("env_config") or {})
        overrides["env"], description = prepare_env(
            self._config, name, creator, env_config, overrides.pop("horizon", horizon)
        )
        if _get_shapes(description) - _get_shapes(env):
            raise InputError(
                f"its env has other observations or actions than the training env: "
                f"{sorted(_get_shapes(description))}, not {sorted(_get_shapes(env))}."
            )
        return overrides

    def _resolve_arena_evaluation(self, overrides: Content) -> Content:
        if overrides.pop("env", self._env) != self._env or overrides.pop("horizon", None):
            raise InputError("for a CombatRL env, the scenario and the horizon go in env_config.")
        variant = load_env_variant(
            self._load_arena_config(), overrides.get("env_config") or {}, self._search_paths
        )
        content = variant.to_dict()
        _, mask_setting = split_mask_setting(self._config.env_config)
        # RLlib merges env_config into the training one key by key, but this one is complete.
        creator = partial(create_fixed_env, self._env, content | mask_setting)
        mapping = multi_agent_settings(variant.build_assignment())["policy_mapping_fn"]
        return overrides | {
            "env": create_env_class(self._env, creator),
            "env_config": content,
            "policy_mapping_fn": mapping,
        }

    def _load_arena_config(self) -> Any:
        content, _ = split_mask_setting(self._config.env_config)
        return load_env_config(self._env, content)

    def _validate(self) -> None:
        # RLlib would warn about the API stack that the settings have been translated for.
        previous_level = logging.root.manager.disable
        logging.disable(logging.WARNING)
        try:
            self._config.copy(copy_frozen=False).validate()
        finally:
            logging.disable(previous_level)


def _get_shapes(env: EnvDescription) -> set[str]:
    """Bounds may differ between two envs that one network can act in."""

    def describe_space(space: Space[Any]) -> str:
        return f"Box{space.shape}" if isinstance(space, Box) else str(space)

    return {
        f"{describe_space(space)} -> {describe_space(env.action_spaces[agent])}"
        for agent, space in env.observation_spaces.items()
    }
