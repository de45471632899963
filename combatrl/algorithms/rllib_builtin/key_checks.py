"""Checks an experiment's config against the keys that have an effect on its RLlib algorithm."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune.search.sample import Domain

from combatrl.algorithms.checkpoints.migrations import drops_ignored_keys
from combatrl.algorithms.rllib_builtin import rllib_keys
from combatrl.algorithms.rllib_builtin.code_references import BUILTIN_BUFFERS
from combatrl.algorithms.rllib_builtin.reset_seeds import MAX_RLLIB_SEED
from combatrl.ray_support.config_attributes import flatten_module_spec, get_config_values
from combatrl.validation.errors import (
    InputError,
    make_unknown_name_error,
    match_choice,
    prefix_errors,
)
from combatrl.validation.settings import require_mapping

Content = dict[str, Any]
#: The value that RLlib gives a key that it has removed.
_DEPRECATED_VALUE = -1
#: (minimum, is_integer) for numbers whose default is None, or that RLlib does not check.
_NUMBER_RULES = {
    **dict.fromkeys(("seed", "evaluation_interval"), (0, True)),
    **dict.fromkeys(("minibatch_size", "train_batch_size_per_learner"), (1, True)),
    **dict.fromkeys(("grad_clip", "training_intensity", "min_time_s_per_iteration"), (0, False)),
    **dict.fromkeys(("adam_epsilon", "clip_rewards"), (0, False)),
}
_CHOICES = {
    "batch_mode": ("truncate_episodes", "complete_episodes"),
    "evaluation_duration_unit": ("episodes", "timesteps"),
    "grad_clip_by": ("value", "norm", "global_norm"),
}


def get_defaults(config: AlgorithmConfig) -> Content:
    """Return every key of `config` that RLlib has not removed, under the name that files use."""
    return {
        key: value
        for key, value in get_config_values(config).items()
        if not (type(value) is int and value == _DEPRECATED_VALUE)
    }


class KeyChecker:
    """Each `check_` method returns the keys to apply, and adds a note for each dropped key."""

    def __init__(self, config: AlgorithmConfig, notes: list[str]) -> None:
        self._defaults, self._notes = get_defaults(config), notes
        self._name = config.algo_class.__name__
        builtin_class = next(
            base for base in type(config).__mro__ if base.__module__.startswith("ray.")
        )
        self.builtin_name = builtin_class.__name__.removesuffix("Config")
        self._keys = rllib_keys.EFFECTIVE_KEYS.get(self.builtin_name, frozenset())
        self._is_builtin = config.algo_class.__module__.startswith("ray.")
        if not self._is_builtin:
            # A user's algorithm may read any key of its config.
            inherited = rllib_keys.IGNORED_KEYS.keys() | rllib_keys.HARMLESS_KEYS
            self._keys |= {*self._defaults, "horizon"} - inherited

    def check_config(self, content: Mapping[str, Any]) -> Content:
        settings = self._check_keys(content, self._keys)
        for key, check in (
            ("model_config", self._check_model),
            ("replay_buffer_config", self._check_buffer),
            ("evaluation_config", self._check_evaluation),
        ):
            if value := settings.get(key):
                if not (key == "model_config" and isinstance(value, DefaultModelConfig)):
                    value = require_mapping(key, value)
                with prefix_errors(key):
                    settings[key] = check(value, settings)
        key, keys = "algorithm_config_overrides_per_module", self._keys & rllib_keys.PER_MODULE_KEYS
        for module_id, overrides in require_mapping(key, settings.get(key) or {}).items():
            overrides = require_mapping(f"{key}.{module_id}", overrides)
            with prefix_errors(f"{key}.{module_id}"):
                settings[key][module_id] = self._check_keys(overrides, keys, "for one module")
        return settings

    def _check_evaluation(self, overrides: Any, settings: Content) -> Content:
        keys = rllib_keys.RUNNER_KEYS | {"env"}
        if settings.get("offline_evaluation_interval"):
            keys |= rllib_keys.INPUT_KEYS
        # Repeating the training value overrides nothing.
        training_values = self._defaults | settings
        overrides = {
            key: value
            for key, value in overrides.items()
            if key in keys or key not in training_values or value != training_values[key]
        }
        return self._check_keys(overrides, keys, "in evaluation")

    def _check_keys(self, content: Any, keys: Collection[str], scope: str = "") -> Content:
        settings = {}
        for key, value in content.items():
            if key in keys:
                with prefix_errors(key):
                    settings[key] = _check_value(key, value, self._defaults.get(key))
            elif key in rllib_keys.HARMLESS_KEYS:
                self._notes.append(f"{key} is dropped: only RLlib's old API stack reads it.")
            elif key not in self._defaults and key not in self._keys:
                raise make_unknown_name_error(
                    "key", key, sorted(name for name in keys if name[0] != "_")
                )
            elif drops_ignored_keys.get():
                self._notes.append(f"{key} is dropped: it had no effect on this run.")
            elif scope and key in self._keys:
                raise InputError(
                    f"{key}: has no effect {scope}. Remove it, or set it under config."
                )
            else:
                self._drop_default(key, value, self._defaults[key], rllib_keys.EFFECTIVE_KEYS)
        return settings

    def _drop_default(
        self, key: str, value: Any, default: Any, keys_by_algorithm: Mapping[str, Collection[str]]
    ) -> None:
        """`key` has no effect, so only its default is accepted."""
        if value != default and (value or default) and not drops_ignored_keys.get():
            algorithms = [name for name, keys in keys_by_algorithm.items() if key in keys]
            advice = rllib_keys.IGNORED_KEYS.get(key) or "Remove it" + (
                f", or use {', '.join(algorithms)}" if algorithms else ""
            )
            raise InputError(
                f"{key}: {self._name} would ignore {_format_value(value)} on RLlib's new API "
                f"stack. {advice}."
            )
        self._notes.append(f"{key} is dropped: {self._name} does not read it.")

    def _check_model(self, model: Any, settings: Content) -> Content:
        defaults = dataclasses.asdict(DefaultModelConfig())
        is_dataclass = isinstance(model, DefaultModelConfig)
        model = dataclasses.asdict(model) if is_dataclass else model
        specs = flatten_module_spec(settings.get("_rl_module_spec") or None)
        if not self._is_builtin or any(spec.module_class or spec.catalog_class for spec in specs):
            # A user's module may read any key.
            return model
        keys = rllib_keys.MODEL_KEYS[self.builtin_name]
        for key, value in model.items():
            if key not in defaults:
                raise make_unknown_name_error("key", key, sorted(keys))
            if key in keys:
                with prefix_errors(key):
                    model[key] = _check_value(key, value, defaults[key])
            elif not (is_dataclass and value == defaults[key]):
                self._drop_default(key, value, defaults[key], rllib_keys.MODEL_KEYS)
        # RLlib's connectors need max_seq_len, and do not apply its default.
        return {"max_seq_len": defaults["max_seq_len"], **model} if model.get("use_lstm") else model

    def _check_buffer(self, buffer: Any, settings: Content) -> Content:
        # RLlib discards the default capacity, alpha and beta when the type changes.
        buffer = self._defaults["replay_buffer_config"] | buffer
        for key, value in buffer.items():
            if key not in rllib_keys.BUFFER_KEYS:
                raise make_unknown_name_error("key", key, rllib_keys.BUFFER_KEYS)
            if key != "type":
                with prefix_errors(key):
                    buffer[key] = _check_number(value, 0, key == "capacity")
        name = match_choice(
            "type", getattr(buffer["type"], "__name__", buffer["type"]), BUILTIN_BUFFERS
        )
        # The prefix follows from the env.
        return buffer | {"type": name.removeprefix("MultiAgent")}


def _check_value(key: str, value: Any, default: Any) -> Any:
    if isinstance(value, Domain):
        raise InputError("`train` takes only grid_search. Ranges are for `sweep`.")
    if key in _CHOICES:
        return match_choice("value", value, _CHOICES[key])
    if key in _NUMBER_RULES and value is not None and (key, type(value)) != ("clip_rewards", bool):
        value = _check_number(value, *_NUMBER_RULES[key])
    if key == "seed" and (value or 0) > MAX_RLLIB_SEED:
        raise InputError(f"should be at most {MAX_RLLIB_SEED} for RLlib's algorithms; got {value}.")
    if isinstance(default, bool) and not isinstance(value, bool):
        raise InputError(f"should be true or false, not {value!r}.")
    is_string = isinstance(value, str) and value != "auto"
    is_nan = isinstance(value, float) and math.isnan(value)
    if is_nan or (isinstance(default, int | float) and is_string):
        raise InputError(f"should be a number, not {value!r}.")
    if type(default) is float and type(value) is int:
        # RLlib would create an integer tensor from it.
        return float(value)
    if key == "n_step" and isinstance(value, list):
        return tuple(value)
    # As in `target_network_update_freq: 4e3`.
    is_count = type(default) is not float and isinstance(value, float) and value >= 1000
    return int(value) if is_count and value.is_integer() else value


def _check_number(value: Any, minimum: int, is_integer: bool) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(f"should be a number, not {value!r}.")
    if value < minimum or (is_integer and value != int(value)):
        kind = "an integer" if is_integer else "a number"
        raise InputError(f"should be {kind} of at least {minimum}; got {value!r}.")
    return int(value) if is_integer else value


def _format_value(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)
