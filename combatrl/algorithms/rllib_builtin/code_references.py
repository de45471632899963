"""Finds the keys of an experiment whose values make CombatRL, RLlib or Gymnasium run code.

It reads only the values, and imports nothing that they name.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from combatrl.algorithms.policy_mapping import AGENT_ID_FIELD
from combatrl.envs.external.factories import find_factory, is_imported_env
from combatrl.storage.imports import allow_imports
from combatrl.validation.errors import InputError

#: Each value is a class or a function, which a string names as `module.Name`.
IMPORTED_KEYS = (
    *("callbacks_class", "env_runner_cls", "custom_evaluation_function", "learner_class"),
    *("env_to_module_connector", "module_to_env_connector", "learner_connector"),
    *("offline_data_class", "prelearner_class", "prelearner_buffer_class"),
    *("offline_eval_runner_class", "offline_loss_for_module_fn"),
)
#: Variables such as PYTHONPATH load code, RLlib unpickles offline data, and it calls the methods
#: that the others name.
_INDIRECT_PREFIXES = ("extra_python_environs_", "input", "output", "callbacks", "torch_compile")
BUILTIN_BUFFERS = tuple(
    f"{prefix}{priority}EpisodeReplayBuffer"
    for prefix in ("", "MultiAgent")
    for priority in ("", "Prioritized")
)


def find_code_keys(env: Any, config: Any) -> list[str]:
    """Return the dotted paths of the keys that name code."""
    return [*["env"] * is_imported_env(env), *_find_in_config(config, "config")]


def require_no_code(env: Any, config: Any) -> None:
    """An env that the user of this process has named, or that a plugin defines, is allowed."""
    if isinstance(env, str) and is_imported_env(env):
        with suppress(InputError), allow_imports(None):
            find_factory(env.strip())
            env = None
    for key in find_code_keys(env, config):
        raise InputError(
            f"{key}: can import or run code, and this file comes from a run directory. "
            "Pass --trust if you trust the run. `train` also takes the original experiment file."
        )


def _find_in_config(config: Any, path: str) -> Iterator[str]:
    for key, value in config.items() if isinstance(config, Mapping) else ():
        if key == "env_config" or value in (None, False, {}, []):
            continue
        if _is_code(str(key), value):
            yield f"{path}.{key}"
        else:
            yield from _find_in_config(value, f"{path}.{key}")


def _is_code(key: str, value: Any) -> bool:
    if key == "type":
        return value not in BUILTIN_BUFFERS
    if key == "policies" and isinstance(value, Mapping):
        # A policy's value may hold a class.
        return any(value.values())
    if key == "policy_mapping_fn":
        return not (isinstance(value, str) and AGENT_ID_FIELD in value)
    if key == "env":
        return is_imported_env(value)
    is_indirect = key.startswith(_INDIRECT_PREFIXES) and (key, value) != ("input_", "sampler")
    return is_indirect or callable(value) or key.lstrip("_") in IMPORTED_KEYS
