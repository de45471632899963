"""Validates and completes the multi-agent settings for an env that is not a CombatRL env."""

from collections.abc import Iterable, Mapping
from typing import Any

from ray.rllib.utils import force_list

from combatrl.algorithms.policy_mapping import (
    AGENT_ID_FIELD,
    SHARED_MAPPING,
    TemplateMapping,
)
from combatrl.algorithms.rllib_builtin.external_envs import EnvDescription
from combatrl.validation.errors import InputError, make_unknown_name_error


def get_policy_ids(policies: Any) -> list[str]:
    """`policies` is a list, a set or a mapping, as in `AlgorithmConfig.multi_agent`."""
    for policy_id, spec in policies.items() if isinstance(policies, Mapping) else ():
        fields = spec if isinstance(spec, list | tuple) else [getattr(spec, "config", spec)]
        if fields and fields[-1]:
            raise InputError(
                f"policies.{policy_id}: RLlib's new API stack would ignore a policy's own config. "
                f"Put it under algorithm_config_overrides_per_module.{policy_id}."
            )
    # A set's order varies between processes, which would change the seeded initial weights.
    return sorted(policies) if isinstance(policies, set) else list(policies or ())


def resolve_policy_settings(
    settings: Mapping[str, Any], env: EnvDescription, notes: list[str]
) -> dict[str, Any]:
    """Return the kwargs for `AlgorithmConfig.multi_agent`."""
    policies, trained = settings.get("policies"), settings.get("policies_to_train")
    policy_ids = get_policy_ids(policies)
    mapping = settings.get("policy_mapping_fn") or _choose_mapping(policy_ids, env, notes)
    if isinstance(mapping, TemplateMapping):
        mapped_ids = list(dict.fromkeys(map(mapping, env.action_spaces)))
        policy_ids = policy_ids or mapped_ids
        _require_known_ids("policy_mapping_fn", mapped_ids, policy_ids)
    if not policy_ids:
        raise InputError("policies: is required with a policy_mapping_fn.")
    if not callable(trained):
        _require_known_ids("policies_to_train", force_list(trained), policy_ids)
    has_specs = isinstance(policies, Mapping) and any(policies.values())
    return {
        "policies": policies if has_specs else policy_ids,
        "policy_mapping_fn": mapping,
        "policies_to_train": trained,
    }


def _require_known_ids(key: str, used_ids: Iterable[str], policy_ids: list[str]) -> None:
    for policy_id in used_ids:
        if policy_id not in policy_ids:
            raise InputError(f"{key}: {make_unknown_name_error('policy', policy_id, policy_ids)}")


def _choose_mapping(
    policy_ids: list[str], env: EnvDescription, notes: list[str]
) -> TemplateMapping:
    if len(policy_ids) == 1:
        return TemplateMapping(policy_ids[0])
    if not policy_ids:
        spaces = [
            (space, env.action_spaces[agent]) for agent, space in env.observation_spaces.items()
        ]
        if all(pair == spaces[0] for pair in spaces):
            # The old API stack let all agents share the default policy.
            return SHARED_MAPPING
        notes.append("each agent gets its own policy: their spaces differ.")
    return TemplateMapping(AGENT_ID_FIELD)
