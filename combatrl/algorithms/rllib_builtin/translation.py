"""Translates an experiment from any of RLlib's legacy forms to the current one. Imports no Ray."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium

from combatrl.algorithms.catalog import is_batched_algorithm
from combatrl.algorithms.rllib_builtin import legacy_keys
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.settings import flatten_settings, require_mapping

Content = dict[str, Any]
_LEGACY_ADAM_EPSILON = 1e-8
_LEGACY_CONFIG_KEYS = {
    *(*legacy_keys.CONFIG, *legacy_keys.RESTRUCTURED_KEYS),
    *(f"_{key}" for key in legacy_keys.OBJECT_KEYS),
    *("env", "adam_epsilon"),
}


def has_legacy_form(experiment: Mapping[str, Any]) -> bool:
    """Return whether a batched `experiment` has a key or a value that needs translation."""
    stop, checkpoint_config = (
        _get_mapping(experiment, key) for key in ("stop", "checkpoint_config")
    )
    score = str(checkpoint_config.get("checkpoint_score_attribute"))
    return bool(
        experiment.keys() & legacy_keys.EXPERIMENT.keys()
        or checkpoint_config.keys() & legacy_keys.CHECKPOINTS.keys()
        or score.startswith("min-")
        or any(_rename_metric(metric) != metric for metric in (*stop, score))
        or any(isinstance(threshold, Mapping) for threshold in stop.values())
        or _has_legacy_config(_get_mapping(experiment, "config"))
    )


def _has_legacy_config(config: Mapping[str, Any]) -> bool:
    return bool(config) and bool(
        config.keys() & _LEGACY_CONFIG_KEYS
        or _uses_tensorflow(config)
        or _has_legacy_config(_get_mapping(config, "evaluation_config"))
    )


class LegacyKeyTranslator:
    """Each method returns the current form. `notes` lists the changes, for the user to read."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def translate_experiment(self, original: Mapping[str, Any]) -> Content:
        content = self._apply_table(original, legacy_keys.EXPERIMENT)
        if str(run := content.get("run")).upper() in legacy_keys.REMOVED_ALGORITHMS:
            raise InputError(f"run: RLlib no longer has {run}.")
        if isinstance(config := content.get("config") or {}, Mapping):
            config = dict(config)
            if (env := config.pop("env", None)) and content.setdefault("env", env) != env:
                raise InputError("env: differs from config.env. Keep one.")
            if isinstance(content.get("env"), str):
                content["env"] = self._translate_env_id(content["env"])
            with prefix_errors("config"):
                content["config"] = self.translate_config(
                    config, str(run).upper(), content.get("env")
                )
        if isinstance(stop := content.get("stop"), Mapping):
            content["stop"] = {
                self.translate_metric(key): threshold
                for key, threshold in flatten_settings(stop, "/").items()
            }
        if isinstance(checkpoint_config := content.get("checkpoint_config"), Mapping):
            content["checkpoint_config"] = self._translate_checkpoints(checkpoint_config)
        return content

    def translate_metric(self, old_name: str) -> str:
        return self._record_rename(old_name, _rename_metric(old_name))

    def translate_config(self, original: Mapping[str, Any], run: str, env: Any = None) -> Content:
        config = dict(original)
        if config.get("_fake_gpus") and config.pop("num_gpus", 0):
            self.notes.append("num_gpus is dropped: its GPUs were fake.")
        if config.get("no_done_at_end") and str(env).startswith("Pendulum"):
            # Pendulum only ever truncates, and truncations are now bootstrapped.
            config["no_done_at_end"] = False
        max_episode_steps = getattr(gymnasium.registry.get(str(env)), "max_episode_steps", None)
        if config.get("soft_horizon") and config.get("horizon") in (None, max_episode_steps):
            # The env's time limit ended the episode first, which always caused a reset.
            config["soft_horizon"] = False
        if isinstance(buffer := config.get("replay_buffer_config"), Mapping):
            config["replay_buffer_config"] = buffer = dict(buffer)
            if "learning_starts" in buffer:
                config["learning_starts"] = buffer.pop("learning_starts")
        config = self._apply_table(config, legacy_keys.CONFIG)
        self._translate_framework(config)
        self._translate_batch_size(config)
        self._translate_schedules(config)
        self._translate_exploration(config, run)
        if run in ("SAC", "CQL"):
            self._translate_sac(config, run)
        self._translate_model(config)
        self._translate_replay_buffer(config)
        self._translate_multi_agent(config)
        self._translate_fragment_length(config)
        self._translate_input(config)
        self._translate_objects(config, run)

        if isinstance(overrides := config.get("evaluation_config"), Mapping):
            with prefix_errors("evaluation_config"):
                overrides = dict(overrides)
                for key in ("input", "input_"):
                    if overrides.get(key) == "sampler":
                        del overrides[key]
                        self.notes.append(f"evaluation_config.{key} is dropped: it is the default.")
                config["evaluation_config"] = self.translate_config(overrides, run, env)
        return config

    def _translate_framework(self, config: Content) -> None:
        if _uses_tensorflow(config):
            self.notes.append(f"framework: {config['framework']} runs on torch.")
            config["framework"] = "torch"

    def _translate_batch_size(self, config: Content) -> None:
        if (size := config.pop("train_batch_size", None)) is not None:
            learner_count = config.get("num_learners") or 1
            if isinstance(size, int | float) and isinstance(learner_count, int):
                size = int(size) // learner_count
            self._set_key(config, "train_batch_size", "train_batch_size_per_learner", size)

    def _translate_fragment_length(self, config: Content) -> None:
        """The old API stack raised rollout_fragment_length to n_step implicitly."""
        steps, length = config.get("n_step"), config.get("rollout_fragment_length")
        if isinstance(steps, int) and isinstance(length, int) and length < steps:
            config["rollout_fragment_length"] = steps
            self.notes.append(f"rollout_fragment_length is {steps}, as n_step needs.")

    def _translate_schedules(self, config: Content) -> None:
        for key in ("lr", "entropy_coeff"):
            if schedule := config.pop(f"{key}_schedule", None):
                # A schedule always overrode the constant.
                config[self._record_rename(f"{key}_schedule", key)] = schedule

    def _translate_exploration(self, config: Content, run: str) -> None:
        options = _pop_mapping(config, "exploration_config")
        default = "EpsilonGreedy" if run == "DQN" else "StochasticSampling"
        if (kind := options.pop("type", default)) != default:
            raise InputError(f"exploration_config: RLlib no longer has {kind} for {run}.")
        if options and run == "DQN":
            initial, final = options.pop("initial_epsilon", 1.0), options.pop("final_epsilon", 0.02)
            warmup_steps = options.pop("warmup_timesteps", 0)
            final_step = int(warmup_steps + options.pop("epsilon_timesteps", 1e4))
            warmup = [[warmup_steps, initial]] if warmup_steps else []
            schedule = [[0, initial], *warmup, [final_step, final]]
            self._set_key(config, "exploration_config", "epsilon", schedule)
        for key in options:
            raise InputError(f"exploration_config.{key}: has no equivalent in current RLlib.")

    def _translate_sac(self, config: Content, run: str) -> None:

        config |= self._apply_table(_pop_mapping(config, "optimization"), legacy_keys.OPTIMIZATION)
        if config.pop("lr", None) is not None:
            self.notes.append(f"lr is dropped: {run} never read it. It has actor_lr and critic_lr.")
        keys = [key for key in ("q_model_config", "policy_model_config") if key in config]
        default = {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}
        critic, actor = (
            default
            | self._apply_table(_pop_mapping(config, f"{network}_model_config"), legacy_keys.MODEL)
            for network in ("q", "policy")
        )
        if critic != actor:
            raise InputError("q_model_config and policy_model_config: now have to be the same.")
        if keys:
            self.notes.append(f"{' and '.join(keys)} → model_config")
            config["model"] = _pop_mapping(config, "model") | actor

    def _translate_model(self, config: Content) -> None:
        model = _pop_mapping(config, "model") | _pop_mapping(config, "model_config_dict")
        if "epsilon" in model:
            self._set_key(config, "model.epsilon", "epsilon", model.pop("epsilon"))
        if model:
            with prefix_errors("model"):
                model = self._apply_table(model, legacy_keys.MODEL)
                self._set_key(config, "model", "model_config", model)

    def _translate_replay_buffer(self, config: Content) -> None:
        if not (buffer := _pop_mapping(config, "replay_buffer_config")):
            return
        with prefix_errors("replay_buffer_config"):
            buffer = self._apply_table(buffer, legacy_keys.REPLAY_BUFFER)
        kind, is_prioritized = buffer.get("type"), buffer.pop("prioritized_replay", None)
        if re.fullmatch("(MultiAgent)?(Prioritized)?ReplayBuffer", str(kind)):
            is_prioritized = "Prioritized" in str(kind)
        if is_prioritized is not None:
            buffer_type = f"{'Prioritized' * bool(is_prioritized)}EpisodeReplayBuffer"
            buffer["type"] = self._record_rename(kind or "prioritized_replay", buffer_type)
        config["replay_buffer_config"] = buffer

    def _translate_multi_agent(self, config: Content) -> None:
        for key, value in _pop_mapping(config, "multiagent").items():
            self._set_key(config, f"multiagent.{key}", key, value)
        mapping = config.get("policy_mapping_fn")
        name = str(mapping.get("type") if isinstance(mapping, Mapping) else mapping)
        if name.startswith("ray.rllib.") and name.endswith(legacy_keys.EXAMPLE_MAPPING):
            config["policy_mapping_fn"] = self._record_rename(
                name, legacy_keys.EXAMPLE_MAPPING_TEMPLATE
            )

    def _translate_input(self, config: Content) -> None:
        """The old API stack read sample batches, from JSON files unless told otherwise."""
        if config.get("input_") == "dataset":
            options = _pop_mapping(config, "input_config")
            file_format = options.pop("format", "json")
            if file_format not in ("json", "parquet") or not options.get("paths"):
                raise InputError("input_config: needs `paths`, and a `format` of json or parquet.")
            for key in options.keys() - {"paths", "parallelism", "num_cpus_per_read_task"}:
                raise InputError(f"input_config.{key}: use input_read_method_kwargs instead.")
            config[self._record_rename("input_config.paths", "input_")] = options["paths"]
        else:
            paths = config.get("input_")
            if not str(paths[0] if paths and isinstance(paths, list) else paths).endswith(".json"):
                return
            file_format = "json"
        if "input_read_method" not in config:
            config |= {"input_read_method": f"read_{file_format}"}
            config.setdefault("input_read_sample_batches", True)
            self.notes.append(f"input_ is read as sample batches, with read_{file_format}.")

    def _translate_objects(self, config: Content, run: str) -> None:
        is_batched = run == "NONE" or is_batched_algorithm(run)
        for key in legacy_keys.OBJECT_KEYS:
            source, target = (f"_{key}", key) if is_batched else (key, f"_{key}")
            if source in config:
                config[target] = config.pop(source)
        if is_batched and config.get("adam_epsilon") == _LEGACY_ADAM_EPSILON:
            del config["adam_epsilon"]
            self.notes.append("adam_epsilon is dropped: batched algorithms use a fixed value.")

    def _translate_checkpoints(self, original: Mapping[str, Any]) -> Content:
        checkpoint_config = dict(original)
        if checkpoint_config.get("checkpoint_at_end"):
            del checkpoint_config["checkpoint_at_end"]
        if isinstance(score := checkpoint_config.get("checkpoint_score_attribute"), str):
            checkpoint_config["checkpoint_score_attribute"] = self.translate_metric(
                score.removeprefix("min-")
            )
            if score.startswith("min-"):
                checkpoint_config["checkpoint_score_order"] = "min"
        return self._apply_table(checkpoint_config, legacy_keys.CHECKPOINTS)

    def _translate_env_id(self, old_name: str) -> str:
        new_name = old_name.replace(legacy_keys.LEGACY_EXAMPLES_PREFIX, legacy_keys.EXAMPLES_PREFIX)
        return self._record_rename(old_name, legacy_keys.ENV_IDS.get(old_name, new_name))

    def _apply_table(self, original: Mapping[str, Any], table: legacy_keys.KeyTable) -> Content:
        content = {key: value for key, value in original.items() if key not in table}
        for old_name in (key for key in original if key in table):
            if isinstance(rule := table[old_name], str):
                self._set_key(content, old_name, rule, original[old_name])
            elif rule.accepted_values is None or original[old_name] in rule.accepted_values:
                self.notes.append(f"{old_name} is dropped: {rule.reason}.")
            else:
                raise InputError(
                    f"{old_name}: {original[old_name]!r} is not supported. {rule.reason}."
                )
        return content

    def _set_key(self, content: Content, old_name: str, new_name: str, value: Any) -> None:
        *groups, key = new_name.split(".")
        for group in groups:
            content[group] = _pop_mapping(content, group)
            content = content[group]
        if isinstance(value, Mapping) and isinstance(content.get(key), Mapping):
            value = {**value, **content[key]}
        elif content.get(key, value) != value:
            raise InputError(f"{old_name}: is now named {new_name}, which is also set. Keep one.")
        content[key] = value
        self._record_rename(old_name, new_name)

    def _record_rename(self, old_name: str, new_name: str) -> str:
        if old_name != new_name:
            self.notes.append(f"{old_name} → {new_name}")
        return new_name


def _pop_mapping(content: Content, key: str) -> Content:
    """Remove `key` from `content`, and return a copy of its value."""
    return require_mapping(key, content.pop(key, None) or {})


def _get_mapping(content: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return value if isinstance(value := content.get(key), Mapping) else {}


def _uses_tensorflow(config: Mapping[str, Any]) -> bool:
    return str(config.get("framework")).lower() in legacy_keys.TENSORFLOW_FRAMEWORKS


def _rename_metric(metric: str) -> str:
    key = name = re.sub("^evaluation(_results)?/", "", str(metric))
    prefix = "" if key == metric else "evaluation/"
    for group in legacy_keys.METRIC_GROUPS:
        name = name.removeprefix(group)
    if name.startswith("policy_reward_mean/"):
        key = f"env_runners/module_episode_returns_mean/{name.partition('/')[2]}"
    elif name in legacy_keys.METRICS and (name.startswith("episode") or key == name):
        key = legacy_keys.METRICS[name]
    return prefix + key
