"""The table from env id to config class.

`registry` and plugins fill it. It imports no config class, because loading a config can require
the lookup of another: that of a saved opponent.
"""

from collections.abc import Callable
from typing import Any

import gymnasium

from combatrl.envs.external.factories import find_factory, is_imported_env
from combatrl.storage.imports import NAMED_OBJECTS
from combatrl.storage.plugins import add_plugin_hint, load_inherited_plugins
from combatrl.validation.errors import match_choice


class ConfigTable(dict[str, Any]):
    """Its entries are our games and those of plugins. Any other id is an external env's."""

    create_external_class: Callable[[str], Any]

    def __missing__(self, env_id: str) -> Any:
        return self.create_external_class(env_id)


CONFIG_CLASSES = ConfigTable()


def resolve_env_id(env_id: str) -> str:
    load_inherited_plugins()
    if (name := str(env_id).strip()) in CONFIG_CLASSES or name.casefold().startswith("combatrl/"):
        return match_choice("env id", env_id, CONFIG_CLASSES)
    with add_plugin_hint("/" in name):
        return find_factory(name, other_ids=CONFIG_CLASSES)[0]


def is_external_env_id(name: str) -> bool:
    """Return whether `name` has the form of an external env's id, without importing it."""
    is_registered = name.casefold() in map(str.casefold, gymnasium.registry)
    return is_registered or name in NAMED_OBJECTS or is_imported_env(name)
