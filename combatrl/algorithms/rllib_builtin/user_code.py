"""Imports the classes and functions that an experiment names.

The user's modules are pickled by value, so that they reach workers that cannot import them.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium.spaces import Space
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils import force_list

from combatrl.algorithms.policy_mapping import AGENT_ID_FIELD, TemplateMapping
from combatrl.algorithms.rllib_builtin.code_references import IMPORTED_KEYS
from combatrl.algorithms.rllib_builtin.legacy_keys import LEGACY_EXAMPLES_PREFIX
from combatrl.algorithms.rllib_builtin.rllib_keys import CALLBACK_KEYS
from combatrl.ray_support.env_registry import pickle_local_modules_by_value
from combatrl.storage import imports
from combatrl.validation.errors import InputError, prefix_errors

#: Keys whose value YAML cannot express.
_OBJECT_TYPES = {
    "_rl_module_spec": RLModuleSpec | MultiRLModuleSpec,
    **dict.fromkeys(("observation_space", "action_space"), Space),
}


def import_config_objects(
    content: Mapping[str, Any], search_paths: Sequence[Path]
) -> dict[str, Any]:
    """Return `content` with each name of a class or a function replaced by the object."""
    settings = dict(content)
    for key, value in content.items():
        with prefix_errors(name := str(key).lstrip("_")):
            if key == "evaluation_config" and isinstance(value, Mapping):
                settings[key] = import_config_objects(value, search_paths)
            elif key == "policy_mapping_fn" and value:
                settings[key] = _import_policy_mapping(value, search_paths)
            elif value and (name in IMPORTED_KEYS or key in CALLBACK_KEYS):
                objects = [_import_callable(item, search_paths) for item in force_list(value)]
                settings[key] = objects if isinstance(value, list | tuple) else objects[0]
            elif value and not isinstance(value, _OBJECT_TYPES.get(key, object)):
                raise InputError("takes a Python object, so set it in a Python file.")
    return settings


def import_object(name: str, search_paths: Sequence[Path]) -> Any:
    """`name` has the form `package.module.Name`."""
    with import_for_workers(name):
        return imports.import_object(name, search_paths)


@contextmanager
def import_for_workers(name: str = "") -> Iterator[None]:
    """Pickle by value the users' modules that this block imports. `name` is what it imports."""
    previous_modules = set(sys.modules)
    try:
        yield
    except InputError as error:
        if not name.startswith("ray.rllib."):
            raise
        raise InputError(
            f"{error}. RLlib has moved or removed {name}. Copy its source into a module beside "
            f"this file, and name that as module.{name.rpartition('.')[2]}."
        ) from None
    for module_name in sys.modules.keys() - previous_modules:
        if module_name.startswith(LEGACY_EXAMPLES_PREFIX):
            imports.LOCAL_MODULES.append(sys.modules[module_name])
    pickle_local_modules_by_value()


def _import_callable(value: Any, search_paths: Sequence[Path]) -> Any:
    if isinstance(value, str) and "." in value:
        value = import_object(value, search_paths)
    if not callable(value):
        raise InputError(f"should name a class or function as module.Name; got {value!r}.")
    return value


def _import_policy_mapping(mapping: Any, search_paths: Sequence[Path]) -> Any:
    """YAML gives a template, a function's name, or a callable class as `{type: NAME, ...}`."""
    if isinstance(mapping, str) and AGENT_ID_FIELD in mapping:
        return TemplateMapping(mapping)
    if isinstance(mapping, Mapping):
        kwargs = dict(mapping)
        mapping = _import_callable(kwargs.pop("type", None), search_paths)(**kwargs)
    mapping = _import_callable(mapping, search_paths)
    # The old API stack also passed `worker`.
    has_worker = "worker" in inspect.signature(mapping).parameters
    return partial(mapping, worker=None) if has_worker else mapping
