"""Saves and restores RLlib Algorithms. A restore is complete, or it raises InputError.

RLlib itself skips a component that a checkpoint lacks, and ignores a remote learner's failure.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from combatrl.algorithms.checkpoints.data_pickle import read_pickled_data
from combatrl.ray_support import learner_state
from combatrl.ray_support.patching import patch_attributes
from combatrl.storage.checksums import verify_checksums
from combatrl.storage.run_layout import COMMIT_FILE, CONSTRUCTOR_FILE, ENV_STEPS
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.json_files import read_json

State = dict[str, Any]

_VARIABLES_FILE = "learner_variables.json"
_MODULES_DIRECTORY = "learner_group/learner/rl_module"
_REQUIRED_FILES = (
    "algorithm_state.pkl",
    "learner_group/state.pkl",
    "learner_group/learner/state.pkl",
    f"{_MODULES_DIRECTORY}/module_state.pkl",
)
_CONNECTORS = ("env_to_module_connector", "module_to_env_connector")
#: The keys of `model_config` that change a network's function, but not always its shapes.
_FUNCTION_KEYS = re.compile(r"\w*activation|conv_filters|fcnet_hiddens|v_min|v_max")


class UntrustedError(InputError):
    """Loading would run code that came with the checkpoint."""


def read_state(checkpoint: Path, trust: bool = False) -> State:
    """Verify a checkpoint, and return its state in the layout of `Algorithm.get_state()`.

    This runs no code. Without `trust`, it refuses a checkpoint whose restore would.
    """
    verify_checksums(checkpoint)
    for name in _REQUIRED_FILES:
        if not (checkpoint / name).is_file():
            raise InputError(f"{checkpoint / name} is missing.")
    return _read_component(checkpoint, trust)


def get_module_states(state: State) -> State:
    return state["learner_group"]["learner"]["rl_module"]


def get_connector_states(state: State) -> State:
    """An algorithm with no local runner keeps them at the top level."""
    return {name: state.get("env_runner", state).get(name, {}) for name in _CONNECTORS}


def save_algorithm(algorithm: Any, checkpoint: Path) -> None:
    """Also save what RLlib omits. The caller writes the manifest, and flushes the files."""
    with patch_attributes(algorithm, is_checked_by_caller=True):
        algorithm.save_checkpoint(str(checkpoint))
    if variables := _call_learners(algorithm, learner_state.get_variables):
        (checkpoint / _VARIABLES_FILE).write_text(json.dumps(variables, indent=2) + "\n")


def restore_algorithm(algorithm: Any, checkpoint: Path, trust: bool = False) -> None:
    with check_restore(algorithm, checkpoint, trust):
        algorithm.load_checkpoint(str(checkpoint.resolve()))


@contextmanager
def check_restore(algorithm: Any, checkpoint: Path, trust: bool) -> Iterator[None]:
    """The block runs RLlib's own restore. This checks it, and adds what it omits."""
    state = read_state(checkpoint, trust)
    modules = _call_learners(algorithm, partial(_migrate_modules, states=get_module_states(state)))
    connectors = get_connector_states(state)
    with prefix_errors(checkpoint):
        _check_modules(algorithm, checkpoint, modules)
        _check_connectors(algorithm, connectors)
    settings = _call_learners(algorithm, learner_state.get_settings)
    with patch_attributes(algorithm, is_checked_by_caller=True):
        yield
    for module_id, weights in algorithm.learner_group.get_weights().items():
        for name, actual in weights.items():
            if not np.array_equal(actual, modules[module_id][name]):
                raise InputError(f"{checkpoint}: {name} of {module_id!r} was not restored.")
    env_steps = int(algorithm.metrics.peek(("env_runners", ENV_STEPS), default=0))
    variables = _read_learner_variables(checkpoint, list(modules))
    _call_learners(algorithm, partial(learner_state.set_variables, variables=variables))
    _call_learners(
        algorithm, partial(learner_state.set_settings, settings=settings, env_steps=env_steps)
    )
    if any(connectors.values()):
        _set_connector_states(algorithm, connectors)


def _migrate_modules(learner: Any, states: State) -> State:
    # Imported here because it imports torch, which reading an experiment file does not need.
    from combatrl.algorithms.checkpoints.flat_parameters import migrate_module_state

    return {
        module_id: migrate_module_state(learner.module[module_id], state)
        if module_id in learner.module
        else state
        for module_id, state in states.items()
    }


def _read_component(directory: Path, trust: bool) -> State:
    state: State = {}
    for path in sorted(directory.iterdir()):
        is_component = (path / "metadata.json").exists()
        is_state_file = path.name.endswith("state.pkl")
        if trust and not (is_component or is_state_file):
            continue
        if not trust and ((path.is_symlink() and path.is_dir()) or path.suffix == ".msgpack"):
            raise _build_untrusted_error(path, "it is a linked directory or a msgpack file")
        if path.is_dir():
            if (component := _read_component(path, trust)) or is_component:
                state[path.name] = component
        # RLlib's restore never opens the constructor file, which names classes.
        elif path.suffix == ".pkl" and path.name != CONSTRUCTOR_FILE:
            content, skipped_names = read_pickled_data(path)
            if skipped_names and not trust:
                raise _build_untrusted_error(path, f"it holds {skipped_names[0]}")
            if is_state_file and isinstance(content, dict):
                state |= content
    return state


def _build_untrusted_error(path: Path, reason: str) -> UntrustedError:
    return UntrustedError(
        f"{path} could run code when loaded: {reason}. If you trust its author, pass --trust."
    )


def _read_learner_variables(checkpoint: Path, module_ids: list[str]) -> learner_state.Variables:
    """A checkpoint without the file has the last logged values in its metrics."""
    if (checkpoint / _VARIABLES_FILE).exists():
        return read_json(checkpoint / _VARIABLES_FILE)
    metrics = (
        read_json(checkpoint / COMMIT_FILE)["metrics"]
        if (checkpoint / COMMIT_FILE).exists()
        else {}
    )
    return {
        name: {
            module_id: value
            for module_id in module_ids
            if np.isfinite(value := metrics.get(f"learners/{module_id}/{metric}", np.nan))
        }
        for name, metric in learner_state.VARIABLE_METRICS.items()
    }


def check_same_names(kind: str, stored: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for name in sorted(expected.keys() - stored.keys()):
        choices = ", ".join(map(repr, list(stored)[:8])) or "none"
        raise InputError(f"has no {kind} {name!r}, which this experiment needs. It has {choices}.")
    for name in sorted(stored.keys() - expected.keys()):
        raise InputError(f"has the {kind} {name!r}, which this experiment lacks.")


def _check_modules(algorithm: Any, checkpoint: Path, stored: State) -> None:
    expected = algorithm.learner_group.get_weights()
    check_same_names("policy", stored, expected)
    for module_id, model_config in _call_learners(
        algorithm, learner_state.get_model_configs
    ).items():
        with prefix_errors(f"policy {module_id!r}"):
            _check_model_config(checkpoint / _MODULES_DIRECTORY / module_id, model_config)
            check_same_names("tensor", stored[module_id], expected[module_id])
            for name, weights in expected[module_id].items():
                if (shape := np.shape(stored[module_id][name])) != np.shape(weights):
                    raise InputError(
                        f"{name} has shape {shape}, and this experiment needs {np.shape(weights)}. "
                        "Compare model_config, the env and action_mask_key with the run's."
                    )


def _check_model_config(directory: Path, model_config: Any) -> None:
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    constructor, _ = read_pickled_data(directory / CONSTRUCTOR_FILE)
    stored = constructor["ctor_args_and_kwargs"][1].get("model_config")
    if not (isinstance(stored, dict) and isinstance(model_config, dict)):
        return
    defaults = dataclasses.asdict(DefaultModelConfig())
    for key in filter(_FUNCTION_KEYS.fullmatch, stored | model_config):
        old, new = (
            json.dumps(config.get(key, defaults.get(key)), default=lambda _: "a custom class")
            for config in (stored, model_config)
        )
        if old != new:
            raise InputError(f"trained with model_config.{key} = {old}, not {new}.")


def _check_connectors(algorithm: Any, stored: State) -> None:
    expected = get_connector_states(algorithm.get_state(not_components="learner_group"))
    for name in _CONNECTORS:
        stateful = {key: value for key, value in stored[name].items() if value}
        check_same_names("connector", stateful, expected[name])


def _set_connector_states(algorithm: Any, connectors: State) -> None:
    for name, state in connectors.items():
        if (pipeline := getattr(algorithm, name, None)) is not None:
            pipeline.set_state(state)
    for group in filter(None, (algorithm.env_runner_group, algorithm.eval_env_runner_group)):
        group.foreach_env_runner(lambda runner: runner.set_state(connectors))


def _call_learners(algorithm: Any, function: Callable[[Any], Any]) -> Any:
    """Run `function` on every learner, and return the first one's result."""
    results = list(algorithm.learner_group.foreach_learner(function))
    for result in results:
        if not result.ok:
            raise result.get()
    return results[0].get()
