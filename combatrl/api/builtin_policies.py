"""Loads a checkpoint of one of RLlib's own algorithms as `Policy` objects. Starts no Ray."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from combatrl.api.ray_options import keep_logging_config, silence_ray_loggers
from combatrl.envs.config.base import REPLAY_KEYS, EnvConfig
from combatrl.envs.registry import ENV_CONFIGS, get_config_class, resolve_env_id
from combatrl.policies.handicap import Handicap
from combatrl.policies.networks.architecture import Architecture
from combatrl.policies.policy import Policy, PolicyMetadata
from combatrl.policies.spaces.actions import ACTION_MASK_KEY
from combatrl.storage.run_layout import EXPERIMENT_FILE, find_handicap_file
from combatrl.storage.trust import is_trusted
from combatrl.system.global_generators import preserve_global_generators
from combatrl.system.version import VERSION
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.json_files import read_json
from combatrl.validation.settings import merge_settings

_MAX_CACHED_CHECKPOINTS = 32


def load_builtin_policies(checkpoint: Path) -> dict[str, Policy]:
    """Return the policies by module id.

    Agents that share a module but not an observation filter have one policy each, named
    `<module id>.<agent id>`.
    """
    checkpoint = checkpoint.resolve()
    paths = [*checkpoint.rglob("*"), *checkpoint.parent.parent.glob(EXPERIMENT_FILE)]
    file_times = frozenset((path, path.lstat().st_mtime_ns) for path in paths)
    return dict(_load_policies(checkpoint, is_trusted(), file_times))


def describe_evaluation_env(config: Any) -> tuple[str, dict[str, Any]]:
    """Return the id and keys of the game that RLlib's `config` evaluates in."""
    from combatrl.algorithms.rllib_builtin.envs import split_mask_setting

    content, _ = split_mask_setting(config.env_config)
    overrides, _ = split_mask_setting((config.evaluation_config or {}).get("env_config") or {})
    return config.env, get_config_class(config.env).apply_overrides(content, overrides)


@lru_cache(_MAX_CACHED_CHECKPOINTS)
@keep_logging_config()
@preserve_global_generators()
def _load_policies(checkpoint: Path, trust: bool, _file_times: object) -> dict[str, Policy]:
    """An env config loads its players several times, and this builds an env and its modules."""
    from combatrl.algorithms.rllib_builtin import actors
    from combatrl.experiments import builtin_runs

    silence_ray_loggers()
    config = builtin_runs.load_config(checkpoint, trust)
    try:
        env_id, training_config, evaluation_env = _load_envs(config, checkpoint)
        with warnings.catch_warnings():
            # Every env runner registers its env under the same id.
            warnings.filterwarnings("ignore", ".*Overriding environment rllib-")
            runner = builtin_runs.restore_runner(config, checkpoint, trust)
        runner.stop()
        actors_by_agent = actors.create_actors(runner, training_config)
    except actors.UnsupportedPolicyError as error:
        raise actors.UnsupportedPolicyError(
            f"{checkpoint}: only RLlib's env runner can run this policy, because {error}. "
            "Evaluate it alone, with no --report."
        ) from None

    agents_by_actor = defaultdict[tuple[str, Any], list[str]](list)
    for (agent_id, module_id), actor in actors_by_agent.items():
        agents_by_actor[module_id, actor].append(agent_id)
    actor_counts = Counter(module_id for module_id, _ in agents_by_actor)
    env_config = {k: v for k, v in training_config.to_dict().items() if k not in REPLAY_KEYS}
    policies, handicap = {}, None
    if handicap_file := find_handicap_file(checkpoint):
        content = read_json(handicap_file)
        with prefix_errors(handicap_file):
            handicap = Handicap.parse(content)
    for (module_id, actor), agent_ids in agents_by_actor.items():
        name = module_id if actor_counts[module_id] == 1 else f"{module_id}.{agent_ids[0]}"
        observation_space, action_space = training_config.get_space_descriptions(agent_ids[0])
        metadata = PolicyMetadata.model_construct(
            combatrl_version=VERSION,
            name=name,
            architecture=_describe_architecture(actor.module),
            feature_names=list(training_config.feature_names),
            image_shape=training_config.image_shape,
            action_names=list(training_config.action_names),
            action_layout=training_config.action_layout,
            observation_space=observation_space,
            action_space=action_space,
            env_steps=runner.num_env_steps_sampled_lifetime,
            seats=agent_ids,
            handicap=handicap,
            env=env_id,
            env_config=env_config,
        )
        network = actor.eval().requires_grad_(False)
        policies[name] = Policy(network, metadata, checkpoint, evaluation_env)
        if training_config.is_external:
            actor.load_epsilon(metadata.env_steps)
            metadata.samples_by_default = (config.evaluation_config or {}).get(
                "explore", config.explore
            )
    return policies


def _load_envs(config: Any, checkpoint: Path) -> tuple[str, EnvConfig, tuple[str, dict[str, Any]]]:
    """Return the training env's id and config, and the env that `evaluation_config` describes."""
    from combatrl.algorithms.rllib_builtin.envs import split_mask_setting

    if config.env not in ENV_CONFIGS:
        evaluation = config.evaluation_config or {}
        env_id, content = _describe_external_env(config, {})
        with prefix_errors(checkpoint):
            training_config = get_config_class(env_id).load(content)
        return env_id, training_config, _describe_external_env(config, evaluation)
    content, _ = split_mask_setting(config.env_config)
    evaluation_env = describe_evaluation_env(config)
    with prefix_errors(checkpoint):
        return config.env, get_config_class(config.env).load(content), evaluation_env


def _describe_external_env(config: Any, overrides: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the id and the `ExternalConfig` keys of the env of RLlib's `config`."""
    from combatrl.algorithms.rllib_builtin.actors import UnsupportedPolicyError
    from combatrl.algorithms.rllib_builtin.external_envs import find_step_limit

    env_class = overrides.get("env") or config.env
    arguments = merge_settings(dict(config.env_config), overrides.get("env_config") or {})
    if config.action_mask_key not in (ACTION_MASK_KEY, None):
        raise UnsupportedPolicyError(f"its action_mask_key is not {ACTION_MASK_KEY!r}")
    try:
        env_id = resolve_env_id(getattr(env_class, "__name__", env_class))
        content: dict[str, Any] = {"env_id": env_id, "env_kwargs": arguments}
        default_config: Any = get_config_class(env_id).load(content)
    except InputError as error:
        raise UnsupportedPolicyError(f"its env cannot be built from its name ({error})") from None
    # `horizon` exists only inside the class.
    step_limit = callable(env_class) and find_step_limit(env_class, arguments)
    if step_limit and step_limit != default_config.description.max_steps:
        content["max_steps_per_episode"] = step_limit
    return env_id, content


def _describe_architecture(module: Any) -> Architecture:
    """RLlib accepts values that `Architecture` does not, so they are not validated."""
    settings = module.model_config if isinstance(module.model_config, dict) else {}
    keys = settings.keys() & Architecture.model_fields.keys()
    return Architecture.model_construct(**{key: settings[key] for key in keys})
