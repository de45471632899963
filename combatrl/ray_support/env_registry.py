"""Reads Tune's registry of envs, which has a public function only for writing.

The registry also carries users' envs and labelling functions to Ray's workers.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ray import cloudpickle
from ray.tune.registry import ENV_CREATOR, _global_registry, register_env

from combatrl.storage.imports import IMPORTED_OBJECTS, LOCAL_MODULES, NAMED_OBJECTS

_OBJECTS_KEY = "combatrl_named_objects"


def get_registered_creator(name: str) -> Any:
    """Return the function that `register_env(name, ...)` received, or None."""
    is_registered = _global_registry.contains(ENV_CREATOR, name)
    return _global_registry.get(ENV_CREATOR, name) if is_registered else None


def pickle_local_modules_by_value() -> None:
    """Make users' modules reach workers that cannot import them."""
    while LOCAL_MODULES:
        # The module may have been unloaded.
        with suppress(ValueError):
            cloudpickle.register_pickle_by_value(LOCAL_MODULES.pop())


def share_objects(objects: Mapping[str, Any]) -> None:
    """Publish `objects`, by name, for `receive_objects` in Ray's workers."""
    pickle_local_modules_by_value()
    pickles = {}
    for name, value in objects.items():
        # A worker imports by its name what cannot be pickled.
        with suppress(Exception):
            pickles[name] = cloudpickle.dumps(value)
    register_env(_OBJECTS_KEY, lambda: pickles)


def receive_objects() -> None:
    for name, content in (get_registered_creator(_OBJECTS_KEY) or dict)().items():
        if name not in NAMED_OBJECTS and name not in IMPORTED_OBJECTS:
            with suppress(ImportError):
                NAMED_OBJECTS[name] = cloudpickle.loads(content)
