"""The plugin API: decorators that register a user's games, functions and networks."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from combatrl.arena.objective import SHAPING, VERDICT
from combatrl.arena.observations import NamedObservations
from combatrl.arena.plugin_labels import PLUGIN_LABELS, GameState, LabelFunction, PluginLabel
from combatrl.arena.user_functions import PolicyFunction, RewardFunction
from combatrl.envs.config.base import PLUGIN_POLICIES, EnvConfig
from combatrl.envs.config.objective_config import PLUGIN_REWARDS
from combatrl.envs.config.seat_map import LEARNER, RUN, SAMPLED_RUN
from combatrl.envs.config.temporal import TemporalConfig
from combatrl.envs.registry import ENV_CONFIGS, get_config_class
from combatrl.games.array_game import ArrayGame, ArrayRules, Turn
from combatrl.games.finite_array_game import FiniteArrayGame
from combatrl.games.game import Game, get_label_prefix
from combatrl.ltlf.formula import CONSTANTS
from combatrl.policies.plugin_registry import (
    BUILTIN_NETWORKS,
    PLUGIN_LOSSES,
    PLUGIN_NETWORKS,
    LossFunction,
)
from combatrl.storage.imports import allow_imports
from combatrl.validation.errors import InputError, prefix_errors

__all__ = [
    "ArrayRules",
    "GameState",
    "NamedObservations",
    "Turn",
    "add_game",
    "add_label",
    "add_loss",
    "add_network",
    "add_policy",
    "add_reward",
]

_ENV_ID_PATTERN = re.compile(r"[A-Za-z]\w*/[A-Za-z]\w*-v\d+")
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]*")
_REQUIRED_ATTRIBUTES = ("action_names", "num_players", "step_limit", "game_features")
_RESERVED_NAMES = (LEARNER, RUN, SAMPLED_RUN, "profiled", "bots", "profiles")


def add_game[RulesClass: type[ArrayRules]](env_id: str) -> Callable[[RulesClass], RulesClass]:
    """Register the decorated `ArrayRules` subclass under `env_id`, such as `me/Bridge-v0`."""

    def register(rules: RulesClass) -> RulesClass:
        if not _ENV_ID_PATTERN.fullmatch(env_id):
            raise InputError(f"an env id should be like me/Bridge-v0, not {env_id!r}.")
        _check_name_unused("env id", env_id, ENV_CONFIGS)
        _check_rules(rules)
        base_class = FiniteArrayGame if rules.is_enumerable else ArrayGame
        game = _create_nested_class(
            rules, "_Game", (base_class,), action_names=tuple(rules.action_names)
        )
        attributes = {"game_name": get_label_prefix(env_id), "default_file": {"env_id": env_id}}
        ENV_CONFIGS[env_id] = _create_nested_class(
            rules, "_Config", (rules, TemporalConfig), game_class=game, **attributes
        )
        return rules

    return register


def add_policy(env_id: str) -> Callable[[PolicyFunction], PolicyFunction]:
    """Register the decorated `function(observations)` as a scripted policy, under its name."""

    def register(function: PolicyFunction) -> PolicyFunction:
        config = _load_config_class(env_id)
        used_names = (*config.get_builtin_policy_names(), *_RESERVED_NAMES)
        _register_function(PLUGIN_POLICIES[config.game_name], "policy", function, used_names)
        return function

    return register


def add_reward(env_id: str) -> Callable[[RewardFunction], RewardFunction]:
    """Register the decorated `function(observations, actions, next_observations)` as a reward.

    Its name becomes a key of `reward_config`.
    """

    def register(function: RewardFunction) -> RewardFunction:
        config = _load_config_class(env_id)
        used_names = (*config.game_class.default_weights, VERDICT, SHAPING)
        _register_function(
            PLUGIN_REWARDS[config.game_name], "reward component", function, used_names
        )
        return function

    return register


def add_label(env_id: str, per_agent: bool = False) -> Callable[[LabelFunction], LabelFunction]:
    """Register the decorated `function(state)` as a label, which formulas use by its name.

    It returns booleans `[envs]`. With `per_agent` it returns `[envs, agents]`, and defines
    `{p}_NAME`.
    """

    def register(function: LabelFunction) -> LabelFunction:
        config = _load_config_class(env_id)
        if config.game_class.get_state_arrays is Game.get_state_arrays:
            raise InputError(f"{env_id} does not expose its state to labels.")
        labels, name = PLUGIN_LABELS[config.game_name], function.__name__
        _check_name("label", name, (*labels, *CONSTANTS))
        labels[name] = PluginLabel(function, per_agent)
        return function

    return register


def add_network[Network: type](name: str) -> Callable[[Network], Network]:
    """Register the decorated `torch.nn.Module` subclass for `model_config: {network: NAME}`.

    It is built as `cls(observation_space, **network_config)`, sets `output_dim`, and maps a batch
    of observations to `[batch, output_dim]`.
    """
    _check_name("network", name, (*_list_fixed_names(PLUGIN_NETWORKS), *BUILTIN_NETWORKS))

    def register(network_class: Network) -> Network:
        from torch import nn

        if not (isinstance(network_class, type) and issubclass(network_class, nn.Module)):
            raise InputError(f"the network {name!r} must be a subclass of torch.nn.Module.")
        PLUGIN_NETWORKS[name] = network_class
        return network_class

    return register


def add_loss(name: str) -> Callable[[LossFunction], LossFunction]:
    """Register the decorated `function(module, minibatch, outputs)` for `extra_losses`.

    It returns a scalar tensor, which is logged under `name`.
    """
    _check_name("loss", name, (*_list_fixed_names(PLUGIN_LOSSES), "total_loss"))

    def register(function: LossFunction) -> LossFunction:
        PLUGIN_LOSSES[name] = function
        return function

    return register


def _load_config_class(env_id: str) -> type[EnvConfig]:
    with allow_imports():
        return get_config_class(env_id)


def _check_rules(rules: type[ArrayRules]) -> None:
    fields = rules.model_fields
    undefined = [
        name for name in _REQUIRED_ATTRIBUTES if not (hasattr(rules, name) or name in fields)
    ]
    with prefix_errors(rules.__name__):
        if missing := sorted({*rules.__abstractmethods__, *undefined}):
            raise InputError(f"should define {', '.join(missing)}.")
        if not isinstance(getattr(rules, "is_enumerable", None), bool):
            raise InputError("is_enumerable must be a class attribute that is True or False.")
        if not isinstance(rules.action_names, tuple | list):
            raise InputError("action_names should be a tuple of names.")
        for name in rules.action_names:
            _check_name_unused("action name", name, {"random", *_RESERVED_NAMES})
        base_names = {*TemporalConfig.get_key_names(), *dir(TemporalConfig)} - {"action_names"}
        for name in (*fields, *(vars(rules).keys() - {*dir(ArrayRules)})):
            _check_name_unused("name", name, base_names)
        for name in (name for name, field in fields.items() if field.is_required()):
            raise InputError(f"{name}: needs a default.")


def _create_nested_class(rules: type, name: str, bases: tuple[type, ...], **attributes: Any) -> Any:
    """Create a class as the attribute `name` of `rules`, so that pickle can import it."""
    location = {"__module__": rules.__module__, "__qualname__": f"{rules.__qualname__}.{name}"}
    nested_class = type(name, bases, attributes | location)
    setattr(rules, name, nested_class)
    return nested_class


def _register_function(
    registry: dict[str, Any], kind: str, function: Any, used_names: tuple[str, ...]
) -> None:
    _check_name(kind, function.__name__, (*registry, *used_names))
    registry[function.__name__] = function


def _list_fixed_names(registry: Mapping[str, Any]) -> list[str]:
    """A definition in `__main__` may be replaced, so that a notebook's cell can run again."""
    return [name for name, value in registry.items() if value.__module__ != "__main__"]


def _check_name(kind: str, name: str, used_names: tuple[str, ...]) -> None:
    if not (isinstance(name, str) and _NAME_PATTERN.fullmatch(name)):
        raise InputError(f"a {kind}'s name must be lower-case letters, digits and _; got {name!r}.")
    _check_name_unused(kind, name, {*used_names})


def _check_name_unused(kind: str, name: str, used_names: Mapping[str, Any] | set[str]) -> None:
    if name.casefold() in map(str.casefold, used_names):
        raise InputError(f"the {kind} {name!r} is already in use. Choose another name.")
