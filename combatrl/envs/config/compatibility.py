"""Checks that an env's features and actions have the meaning that a policy was trained with."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from combatrl.envs.config.env_ids import CONFIG_CLASSES, resolve_env_id
from combatrl.envs.config.objective_config import ObjectiveConfig
from combatrl.games.entity_spaces import EntitySpaces, resize_spaces
from combatrl.policies.spaces.descriptions import build_space
from combatrl.storage.imports import allow_imports
from combatrl.validation.errors import InputError, SettingWarning, prefix_errors

if TYPE_CHECKING:
    from combatrl.policies.policy import PolicyMetadata

#: Keys that have no effect on the features, and may reference deleted runs or plugins.
_IGNORED_KEYS = ("reward_config", "extra_rewards", "capture_replays")


def check_env_compatibility(
    trained: ObjectiveConfig, target: ObjectiveConfig, resizes: bool = False
) -> None:
    """Raise InputError unless weights trained on `trained` are valid for `target`.

    With `resizes`, they are those of an entity network, which fit any slot counts.
    """
    spaces: ObjectiveConfig | EntitySpaces = trained
    if resizes and trained.entity_layout and target.entity_layout:
        slot_counts = target.entity_layout.slot_counts
        spaces = resize_spaces(trained.feature_names, trained.entity_layout, slot_counts)
    check_names("features", spaces.feature_names, target.feature_names)
    check_names("actions", spaces.action_names, target.action_names)
    _check_encoding(trained, target)
    _check_shield(bool(trained.shield), target)
    for agent_id in target.build_assignment().agent_ids:
        trained_ids = [agent_id] if agent_id in trained.goals else list(trained.goals)
        _check_monitors(trained, trained_ids, target, agent_id)


def check_policy_compatibility(
    metadata: "PolicyMetadata",
    target: ObjectiveConfig,
    agent_ids: Iterable[str],
    feature_names: Sequence[str] | None = None,
) -> None:
    """Raise InputError unless a saved policy can control each of `agent_ids` in `target`.

    `feature_names` are the features that it will receive, by default all of `target`'s.
    """
    feature_names = target.feature_names if feature_names is None else feature_names
    metadata = metadata.resize_slots(target.entity_layout)
    with prefix_errors(f"policy {metadata.name!r} does not fit"):
        check_names("features", metadata.feature_names, feature_names)
        check_names("actions", metadata.action_names, target.action_names)
        trained = load_training_config(metadata.env, metadata.env_config)
        _check_encoding(trained, target)
        _check_shield(metadata.is_shielded, target)
        for agent_id in agent_ids:
            if metadata.side_mirror and agent_id in target.mirrored_agent_ids:
                target.require_symmetric_map()
            _check_action_space(metadata, target, agent_id)
            _check_monitors(trained, metadata.seats or list(trained.goals), target, agent_id)


def load_training_config(env_id: str, env_config: Mapping[str, Any]) -> ObjectiveConfig:
    """Load a stored `to_dict()` for these checks, without loading its opponents."""
    content = {key: value for key, value in env_config.items() if key not in _IGNORED_KEYS}
    with (
        prefix_errors("the env_config of its training"),
        warnings.catch_warnings(action="ignore"),
        allow_imports(None),
    ):
        return CONFIG_CLASSES[resolve_env_id(env_id)].load(content, {"seats": {"*": "random"}})


def check_names(kind: str, trained: Sequence[str], target: Sequence[str]) -> None:
    if list(trained) == list(target):
        return
    trained_names = set(trained)
    detail = str(len(target)) if len(trained) != len(target) else "different ones"
    if unknown_name := next((name for name in target if name not in trained_names), None):
        detail += f", such as {unknown_name}"
    if "time_left" in (*trained[-1:], *target[-1:]):
        detail += ". The monitors of an objective count among them"
    raise InputError(f"it trained with {len(trained)} {kind}, and this env has {detail}.")


def _check_action_space(metadata: "PolicyMetadata", target: ObjectiveConfig, agent_id: str) -> None:
    """In an external env, agents with different spaces have the same action names."""
    expected, actual = metadata.action_space, target.get_space_descriptions(agent_id)[1]
    is_trained_agent = metadata.env == target.env_id and agent_id in metadata.seats
    if (
        expected
        and actual
        and expected != actual
        and not (is_trained_agent and len(metadata.seats) > 1)
    ):
        raise InputError(
            f"it trained with the action space {build_space(expected)}, and {agent_id} has "
            f"{build_space(actual)}."
        )


def _check_encoding(trained: ObjectiveConfig, target: ObjectiveConfig) -> None:
    actual = target.observation_encoding
    for key, expected in trained.observation_encoding.items():
        if actual.get(key, expected) != expected:
            raise InputError(
                f"its features have another meaning here: {key} was {expected} in training, "
                f"and is {actual[key]} in this env."
            )
    if (trained_scale := trained.agent_id_scale) != (target_scale := target.agent_id_scale):
        warnings.warn(
            f"the policy trained with num_agents={trained_scale}, and this env has {target_scale}. "
            "`observation: vector` divides player ids by num_agents, so their scale differs.",
            SettingWarning,
            stacklevel=3,
        )


def _check_shield(is_trained_with_shield: bool, target: ObjectiveConfig) -> None:
    if is_trained_with_shield and target.goals and target.shield is None:
        raise InputError(
            "it trained with a shield, so it never learned what the masked actions do, and this "
            "env has none. Set `shield: true`, or `shield: false` to run without one."
        )


def _check_monitors(
    trained: ObjectiveConfig, trained_ids: Sequence[str], target: ObjectiveConfig, agent_id: str
) -> None:
    """Equal feature names imply the same formulas, but not which of them is the agent's own."""
    if not (layouts := [keys for keys in map(trained.get_monitor_keys, trained_ids) if keys]):
        return
    if all(keys.isdisjoint(target.get_monitor_keys(agent_id)) for keys in layouts):
        trained_id = next(candidate for candidate in trained_ids if candidate in trained.goals)
        raise InputError(
            f"it trained on the monitors of {trained_id} ({trained.goals[trained_id].caption}), "
            f"and those of {agent_id} ({target.goals[agent_id].caption}) track other formulas."
        )
