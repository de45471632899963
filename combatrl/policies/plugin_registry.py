"""The networks and losses that plugins have registered. Imports no torch."""

from collections.abc import Callable, Mapping
from typing import Any

from combatrl.storage.plugins import add_plugin_hint, load_inherited_plugins
from combatrl.validation.errors import match_choice

DEEP_SETS, ENTITY_ATTENTION = ENTITY_NETWORKS = ("deep_sets", "entity_attention")
BUILTIN_NETWORKS = ("mlp", "cnn", "lstm", "gru", *ENTITY_NETWORKS)

#: Maps (module, minibatch, outputs) to a scalar tensor.
LossFunction = Callable[[Any, Any, Any], Any]

PLUGIN_NETWORKS: dict[str, type] = {}
PLUGIN_LOSSES: dict[str, LossFunction] = {}


def resolve_network_name(name: str) -> str:
    return _resolve_name("network", name, PLUGIN_NETWORKS, *BUILTIN_NETWORKS)


def resolve_loss_name(name: str) -> str:
    return _resolve_name("loss", name, PLUGIN_LOSSES)


def _resolve_name(kind: str, name: str, registry: Mapping[str, Any], *builtin_names: str) -> str:
    load_inherited_plugins()
    with add_plugin_hint():
        return match_choice(kind, name, [*builtin_names, *registry])
