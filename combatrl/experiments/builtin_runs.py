"""Restores the policy of a built-in RLlib algorithm in an env runner. Starts no Ray."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core import COMPONENT_ENV_RUNNER, COMPONENT_ENV_TO_MODULE_CONNECTOR
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from combatrl.algorithms.catalog import is_batched_algorithm
from combatrl.algorithms.checkpoints.migrations import (
    accept_stored_keys,
    keep_unmasked,
    load_pickle,
    read_class_names,
)
from combatrl.algorithms.checkpoints.state import (
    get_connector_states,
    get_module_states,
    read_state,
)
from combatrl.algorithms.registration import register
from combatrl.algorithms.rllib_builtin.action_masks import RestoreActionMask
from combatrl.algorithms.rllib_builtin.actors import get_modules
from combatrl.algorithms.rllib_builtin.external_envs import find_env, prepare_env
from combatrl.algorithms.rllib_builtin.translation import LegacyKeyTranslator
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.evaluation.runs import read_experiment
from combatrl.experiments.builtin_experiment import BuiltinExperiment
from combatrl.experiments.files import parse_experiment
from combatrl.ray_support.runner_hooks import (
    freeze_filter,
    get_observation_connectors,
    remove_observation_connector,
)
from combatrl.storage.policy_references import relocate_policy_paths
from combatrl.storage.run_layout import (
    COMMIT_FILE,
    CONSTRUCTOR_FILE,
    ENV_STEPS,
    EXPERIMENT_FILE,
    POLICIES,
    POLICY_METADATA_FILE,
    read_run_metadata,
)
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.json_files import read_json
from combatrl.validation.settings import merge_settings
from combatrl.validation.yaml_files import PYTHON_OBJECT_PREFIX

#: For one env in this process.
_LOCAL_SETTINGS = {
    **dict.fromkeys(("num_env_runners", "num_learners", "evaluation_num_env_runners"), 0),
    **dict.fromkeys(("num_gpus_per_learner", "num_gpus_per_env_runner"), 0),
    "num_aggregator_actors_per_learner": 0,
    "num_envs_per_env_runner": 1,
    "rollout_fragment_length": "auto",
    "evaluation_interval": None,
    "evaluation_parallel_to_training": False,
    # Retrying would repeat a seeded episode forever.
    "restart_failed_sub_environments": False,
}
_TRUST_ADVICE = "If you trust its author, add --trust to use the checkpoint's pickled config."


def load_config(checkpoint: Path, trust: bool) -> AlgorithmConfig:
    """Without `trust`, rebuild the config from the run's experiment file, which runs no code."""
    is_unpickled = trust and not _has_foreign_bytecode(checkpoint)
    config = _unpickle_config(checkpoint) if is_unpickled else _rebuild_config(checkpoint, trust)
    config = config.copy(copy_frozen=False)
    if isinstance(config.env, str) and config.env in ENV_CONFIGS:
        config.env_config = relocate_policy_paths(config.env_config, checkpoint)
    return config


def apply_overrides(
    config: AlgorithmConfig, env: str | None, overrides: Mapping[str, Any]
) -> list[str]:
    """Apply `evaluation_config`, then `overrides`, to a run on an external env.

    Returns a note for each translated key.
    """
    translator = LegacyKeyTranslator()
    translated = translator.translate_config(overrides, config.algo_class.__name__.upper())
    for key in translated.keys() - {"env_config", "explore", "framework", *_LOCAL_SETTINGS}:
        raise InputError(f"--config: {key} has no effect in evaluation. Set env_config or explore.")
    settings = merge_settings(dict(config.evaluation_config or {}), translated)
    keys = settings.keys() & {"env", "env_config", "explore"}
    config.update_from_dict({key: settings[key] for key in keys})
    # The run's own env keeps the horizon that it trained with.
    if env and env != getattr(config.env, "__name__", config.env):
        with prefix_errors("--env"):
            name, creator = find_env(env, ())
            if creator:
                name, _ = prepare_env(config, name, creator, config.env_config, horizon=None)
        config.env = name
    return translator.notes


def restore_runner(config: AlgorithmConfig, checkpoint: Path, trust: bool) -> Any:
    """Return an env runner with the checkpoint's weights and connector states. Freeze filters."""
    state = read_state(checkpoint, trust)
    register()
    config = config.copy(copy_frozen=False).update_from_dict(_LOCAL_SETTINGS)
    runner_class = MultiAgentEnvRunner if config.is_multi_agent else SingleAgentEnvRunner
    try:
        runner = runner_class(config=config, worker_index=0)
    except InputError:
        raise
    except Exception as error:
        # RLlib's env check wraps the env's own error in a long generic message.
        cause = error.__cause__ or error
        raise InputError(
            f"{checkpoint}: cannot build its env and modules: {type(cause).__name__}: {cause}"
        ) from None

    if not trust:
        _remove_untrained_connectors(runner, checkpoint)
    connector_states, weights = get_connector_states(state), get_module_states(state)
    with prefix_errors(checkpoint):
        for connector in get_observation_connectors(runner):
            if isinstance(connector, MeanStdFilter):
                if not connector_states[COMPONENT_ENV_TO_MODULE_CONNECTOR].get(
                    type(connector).__name__
                ):
                    raise InputError("has no state for its observation filter.")
                freeze_filter(connector)
        for module_id, module in get_modules(runner).items():
            if not weights.get(module_id):
                raise InputError(f"has no weights for the module {module_id!r}.")
            try:
                module.set_state(weights[module_id])
            except (RuntimeError, ValueError) as error:
                reason = " ".join(line.strip() for line in str(error).splitlines()[:2])
                raise InputError(
                    f"the weights of {module_id!r} do not fit this env and config: {reason}"
                    + f" {_TRUST_ADVICE}" * (not trust)
                ) from None
    runner.set_state(connector_states | {ENV_STEPS: _get_env_steps(checkpoint, state)})
    if trust and (checkpoint / COMPONENT_ENV_RUNNER).is_dir():
        # `read_state` omits the objects that a user's connector may have pickled.
        runner.restore_from_path(str(checkpoint.resolve() / COMPONENT_ENV_RUNNER))
    return runner


def _remove_untrained_connectors(runner: Any, checkpoint: Path) -> None:
    """Earlier releases filtered the mask along with the features, and the network learned that."""
    names = read_class_names(checkpoint, f"**/{COMPONENT_ENV_TO_MODULE_CONNECTOR}")
    has_connector = RestoreActionMask in map(type, get_observation_connectors(runner))
    if has_connector and names and not any(n.endswith(RestoreActionMask.__name__) for n in names):
        remove_observation_connector(runner, RestoreActionMask)


def _get_env_steps(checkpoint: Path, state: Mapping[str, Any]) -> int:
    """Return the timestep of exploration schedules. Only a local env runner stores its own."""
    if ENV_STEPS in state.get(COMPONENT_ENV_RUNNER, ()) or not (checkpoint / COMMIT_FILE).exists():
        return state.get(COMPONENT_ENV_RUNNER, {}).get(ENV_STEPS, 0)
    return int(read_json(checkpoint / COMMIT_FILE).get("metrics", {}).get(ENV_STEPS, 0))


def _has_foreign_bytecode(checkpoint: Path) -> bool:
    """Pickled functions only run on the Python version that wrote them."""
    with suppress(InputError, KeyError):
        version = read_run_metadata(checkpoint.resolve().parents[1])["versions"]["python"]
        return version.split(".")[:2] != list(platform.python_version_tuple()[:2])
    return False


def _rebuild_config(checkpoint: Path, trust: bool) -> AlgorithmConfig:
    trial = checkpoint.resolve().parent
    path = trial.parent / EXPERIMENT_FILE
    index = trial.name.removeprefix("trial_")
    if not (index.isdecimal() and path.exists()):
        raise InputError(
            f"{checkpoint} is not in a run with an {EXPERIMENT_FILE}, so its config can only be "
            f"unpickled, which may run code. {_TRUST_ADVICE}"
        )
    content = read_experiment(path, int(index))
    _reject_batched_algorithm(checkpoint, content.get("run"))
    if PYTHON_OBJECT_PREFIX in str(content):
        raise InputError(f"{path}: the run came from a Python file. {_TRUST_ADVICE}")
    # The other keys control training, and `restore` may name a checkpoint that is gone.
    content = {key: content[key] for key in ("run", "env", "config") if key in content}
    keep_unmasked(content, checkpoint)
    try:
        with accept_stored_keys(trial.parent):
            experiment = parse_experiment(content, [trial.parent], is_trusted=trust)
    except InputError as error:
        advice = "" if "--trust" in str(error) else f" {_TRUST_ADVICE}"
        raise InputError(f"{path}: {error}{advice}") from None
    assert isinstance(experiment, BuiltinExperiment)
    return experiment.algorithm_config


def _unpickle_config(checkpoint: Path) -> AlgorithmConfig:
    path = checkpoint / CONSTRUCTOR_FILE
    try:
        stored = load_pickle(path)
        (state,), _ = stored["ctor_args_and_kwargs"]
        config = AlgorithmConfig.from_state(state) if isinstance(state, dict) else state
        config = config.copy(copy_frozen=False)
        config.algo_class = stored["class"]
    except Exception as error:
        raise InputError(
            f"{path} cannot be unpickled ({error}). It needs the Ray version that wrote it."
        ) from None
    _reject_batched_algorithm(checkpoint, config.algo_class.__name__)
    return config


def _reject_batched_algorithm(checkpoint: Path, run: object) -> None:
    if is_batched_algorithm(run):
        raise InputError(f"{checkpoint / POLICIES / '<name>' / POLICY_METADATA_FILE} is missing.")
