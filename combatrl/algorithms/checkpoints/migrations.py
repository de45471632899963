"""Opens the runs that release 0.2 or earlier stored.

Those releases accepted keys that have no effect, masked actions in fewer cases, and pickled our
classes under other names.
"""

import importlib
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from combatrl.algorithms.checkpoints.data_pickle import Opaque, read_pickled_data
from combatrl.storage.run_layout import CONSTRUCTOR_FILE, read_run_metadata
from combatrl.validation.errors import InputError

#: While it is true, a key that has no effect is dropped with a note instead of refused.
drops_ignored_keys = ContextVar("drops_ignored_keys", default=False)
_BUILTIN = "combatrl.algorithms.rllib_builtin"
_CALL_FACTORY = "combatrl.envs.external.factories.call_factory"
#: The names under `combatrl.algorithms` that those releases' configs pickled, and their successors.
_RENAMED = {
    "foreign_envs._connectors": f"{_BUILTIN}.external_envs._create_connectors",
    "foreign_envs._construct": _CALL_FACTORY,
    "foreign_envs._limited": f"{_BUILTIN}.external_envs._create_time_limited_env",
    "foreign_envs._make": _CALL_FACTORY,
    "foreign_envs._to_shared": "combatrl.algorithms.policy_mapping.SHARED_MAPPING",
    "learner_group.confine_learners": (
        "combatrl.ray_support.learner_group.bind_learners_to_loopback"
    ),
    "rllib_builtin.external_envs._call_env_factory": _CALL_FACTORY,
    "rllib_builtin.external_envs._make_gymnasium_env": _CALL_FACTORY,
    "stock.MaskedAPPOModule": f"{_BUILTIN}.masked_modules.MaskedAPPOModule",
    "stock.MaskedPPOModule": f"{_BUILTIN}.masked_modules.MaskedPPOModule",
}


class _RenamingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not (renamed := _RENAMED.get(f"{module.removeprefix('combatrl.algorithms.')}.{name}")):
            return super().find_class(module, name)
        module, _, name = renamed.rpartition(".")
        return getattr(importlib.import_module(module), name)


def load_pickle(path: Path) -> Any:
    """This runs the file's code, so it needs --trust."""
    with path.open("rb") as file:
        return _RenamingUnpickler(file).load()


def is_from_early_release(run: Path) -> bool:
    """Later releases always record the plugins."""
    with suppress(InputError):
        return "plugins" not in read_run_metadata(run)
    return False


@contextmanager
def accept_stored_keys(run: Path | None) -> Iterator[None]:
    """Around parsing the experiment of `run`, if there is one."""
    token = drops_ignored_keys.set(bool(run and is_from_early_release(run)))
    try:
        yield
    finally:
        drops_ignored_keys.reset(token)


def keep_unmasked(experiment: dict[str, Any], checkpoint: Path) -> None:
    """If the checkpoint's modules take no mask, turn it off: it would change their input size."""
    with suppress(InputError):
        names = read_class_names(checkpoint, "**/learner_group/learner/rl_module/*")
        if names and not any(name.startswith("combatrl.") for name in names):
            experiment["config"] = {**experiment.get("config", {}), "action_mask_key": None}


def read_class_names(checkpoint: Path, pattern: str) -> list[str]:
    """Return the classes that the components matching `pattern` were built from. Imports none."""
    paths = checkpoint.glob(f"{pattern}/{CONSTRUCTOR_FILE}")
    return [name for path in paths for name in read_pickled_data(path)[1]]


def read_config_data(checkpoint: Path) -> dict[str, Any]:
    """Return the algorithm's config as data, with an `Opaque` for each class and function."""
    constructor, _ = read_pickled_data(checkpoint / CONSTRUCTOR_FILE)
    (config,), _ = constructor["ctor_args_and_kwargs"]
    return config if isinstance(config, dict) else {}


def read_early_config(checkpoint: Path) -> dict[str, Any]:
    """Return the plain settings of an early release's BatchedPPO checkpoint, or else nothing.

    Its pickle names modules that no longer exist, and holds another Python version's bytecode.
    """
    if "combatrl.algorithms.config.BatchedPPOConfig" not in read_class_names(checkpoint, "."):
        return {}
    config = read_config_data(checkpoint)
    return {key: value for key, value in config.items() if Opaque.__name__ not in repr(value)}
