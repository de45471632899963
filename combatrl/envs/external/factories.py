"""Finds the factory that an env's name refers to, and calls it."""

import copy
import inspect
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from pettingzoo import AECEnv, ParallelEnv

from combatrl.storage.imports import IMPORTED_OBJECTS, NAMED_OBJECTS, import_if_allowed
from combatrl.validation.errors import InputError, match_choice

_UNIMPORTABLE_MARK = "#"
_CONFIG_NAME_PATTERN = re.compile(r"(?i)(conf(ig(uration)?)?|cfg|context|ctx)s?$")
#: Such a parameter gets `env_config` only if that has keys.
_OPTIONS_NAME_PATTERN = re.compile(r"(?i)(options|opts|param(eter)?s|settings|args)$")


class FactoryConfig(dict[str, Any]):
    """The argument of a factory that takes one mapping. It has the attributes of an EnvContext."""

    worker_index, vector_index, num_workers, remote = 0, 0, 0, False

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        super().__init__(copy.deepcopy(dict(arguments)))
        #: The keys that the factory has looked up. Copies of a config share this set.
        self.read_keys: set[str] = getattr(arguments, "read_keys", set())

    def __missing__(self, key: str) -> Any:
        raise KeyError(f"{key} (give it in env_config, or under its env_kwargs)")

    def get(self, key: str, default: Any = None) -> Any:
        self.read_keys.add(key)
        return super().get(key, default)


def is_imported_env(env: Any) -> bool:
    name = str(env).strip()
    return callable(env) or ":" in name or ("." in name and name not in gymnasium.registry)


def name_factory(factory: Any) -> str:
    """Return an env id for `factory`: its import path, or one that is valid in this process."""
    function = getattr(factory, "func", factory)
    module, attribute = function.__module__, getattr(function, "__name__", type(function).__name__)
    if getattr(sys.modules.get(module), attribute, None) is factory:
        IMPORTED_OBJECTS[f"{module}.{attribute}"] = factory
        return f"{module}.{attribute}"
    names = (f"{module}.{attribute}{_UNIMPORTABLE_MARK}{index}" for index in count(1))
    return next(name for name in names if NAMED_OBJECTS.setdefault(name, factory) is factory)


def list_named_objects(env_id: str) -> dict[str, Any]:
    """Return the objects that another process may need to run `env_id`, by name."""
    spec = gymnasium.registry.get(env_id.rpartition(":")[2])
    return IMPORTED_OBJECTS | NAMED_OBJECTS | ({env_id: spec} if spec else {})


def find_factory(
    name: str, search_paths: Sequence[Path] = (), other_ids: Iterable[str] = ()
) -> tuple[str, Any]:
    """Return the canonical env id, and a callable or an EnvSpec. It is None for `other_ids`."""
    if name in NAMED_OBJECTS:
        return name, NAMED_OBJECTS[name]
    if _UNIMPORTABLE_MARK in name:
        raise InputError(
            f"the env {name} was an object that no module defines by that name. Define it at the "
            "top level of a module, and name that as the env."
        )
    module, _, env_id = name.rpartition(":")
    if (file_name := module or name).endswith(".py"):
        raise InputError(
            f"{file_name!r} is a file name. Name the env as module.Class or module.function, "
            f"such as {Path(file_name).stem}.MyEnv."
        )
    if module:
        import_if_allowed(f"{module}.__name__", search_paths)
        if env_id not in gymnasium.registry and hasattr(sys.modules.get(module), env_id):
            raise InputError(
                f"{module} registers no Gymnasium id {env_id!r}. To name the class or function, "
                f"write {module}.{env_id}."
            )
    elif is_imported_env(name):
        if not callable(factory := import_if_allowed(name, search_paths)):
            raise InputError(f"{name} must be a class or a function that returns the env.")
        return name, factory
    choices = dict.fromkeys([*gymnasium.registry, *other_ids])
    spec = gymnasium.registry.get(env_id := match_choice("env id", env_id, choices))
    if module and spec and isinstance(spec.entry_point, str):
        spec.entry_point = import_if_allowed(spec.entry_point.replace(":", "."), search_paths)
    return name if module else env_id, spec


def create_env(factory: Any, arguments: Mapping[str, Any]) -> Any:
    """Create an env for a stepper, which makes the checks of Gymnasium's wrappers itself."""
    # Each instance gets a copy, because an env may mutate a list or dict among its arguments.
    arguments = FactoryConfig(arguments)
    if not isinstance(factory, EnvSpec):
        env = call_factory(factory, arguments)
        # RLlib's PettingZoo wrappers.
        if type(env).__name__ in ("ParallelPettingZooEnv", "PettingZooEnv"):
            return getattr(env, "par_env", None) or env.env
        return env
    # A native vector env shares one random stream among its episodes, so it is the last resort.
    if factory.entry_point is None:
        return gymnasium.make_vec(factory, **arguments)
    return call_factory(replace(factory, order_enforce=False, disable_env_checker=True), arguments)


def call_factory(factory: Any, config: Any) -> Any:
    """Pass `config` as one argument if the signature asks for a config, or else as keywords."""
    if isinstance(factory, EnvSpec):
        return gymnasium.make(factory, **config)
    signature = inspect.signature(factory)
    # PettingZoo's classes take keywords, even behind `*args`.
    is_pettingzoo = inspect.isclass(factory) and issubclass(factory, ParallelEnv | AECEnv)
    if _takes_config(signature, config) and not (is_pettingzoo and "args" in signature.parameters):
        return factory(config)
    try:
        signature.bind(**config)
    except TypeError as error:
        raise TypeError(
            f"{error}. Match env_config to its parameters, or name a function that returns the env."
        ) from None
    return factory(**config)


def _takes_config(signature: inspect.Signature, config: Any) -> bool:
    parameters = signature.parameters
    try:
        name = next(iter(signature.bind(config).arguments))
    except TypeError:
        return False
    if name in ("render_mode", *config) or (config and config.keys() <= parameters.keys()):
        return False
    if (default := parameters[name].default) is inspect.Parameter.empty:
        return True
    if not (default is None or isinstance(default, Mapping)):
        return False
    takes_options = len(parameters) == 1 or _OPTIONS_NAME_PATTERN.search(name)
    return bool(_CONFIG_NAME_PATTERN.search(name) or (config and takes_options))
