"""Checks whether runs that trained in different envs can be evaluated together."""

import json
from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

from combatrl.envs.config.base import REPLAY_KEYS, REWARD_KEYS, TRAINING_KEYS, EnvConfig
from combatrl.envs.config.seat_map import LEARNER, match_agent_patterns, split_entry
from combatrl.validation.errors import InputError

#: These change neither the rules nor the opponents.
_IRRELEVANT_KEYS = (*TRAINING_KEYS, *REPLAY_KEYS, "env_id", "seed")


def find_rule_differences(first: EnvConfig, second: EnvConfig) -> list[str]:
    """Return the config keys that give the two envs different rules, opponents or objectives."""
    if type(first) is not type(second):
        return ["env_id"]
    contents = _normalize_config(first), _normalize_config(second)
    # Each env stores only the profiles that it names, so only a shared name can conflict.
    shared_profiles = set.intersection(*(set(content.get("profiles", ())) for content in contents))
    for content in contents:
        content["profiles"] = {name: content["profiles"][name] for name in shared_profiles}
    keys = (contents[0].keys() | contents[1].keys()) - {*_IRRELEVANT_KEYS}
    return sorted(key for key in keys if contents[0].get(key) != contents[1].get(key))


def have_equal_rewards(first: EnvConfig, second: EnvConfig) -> bool:
    contents = [config.to_dict() | {"reward_config": config.weights} for config in (first, second)]
    return all(contents[0].get(key) == contents[1].get(key) for key in REWARD_KEYS)


def select_common_env(
    configs: Mapping[str, EnvConfig], ignored_keys: Collection[str] = ()
) -> EnvConfig:
    """Return the config with the most features, regardless of the order of `configs`.

    `configs` is keyed by run name. Raises InputError if two differ in a rule that is not in
    `ignored_keys`.
    """
    names_by_config = {
        json.dumps(config.to_dict(), sort_keys=True): name for name, config in configs.items()
    }
    names = [names_by_config[text] for text in sorted(names_by_config)]
    for first, second in combinations(names, 2):
        differences = find_rule_differences(configs[first], configs[second])
        if keys := [key for key in differences if key not in ignored_keys]:
            flag = "--set objective=FORMULA" if "objective" in keys else "--env-config FILE"
            raise InputError(
                f"{first} and {second} trained in envs that differ in {', '.join(keys)}, so their "
                f"results are not comparable. Choose one for all with {flag}."
            )
    return max((configs[name] for name in names), key=lambda config: len(config.feature_names))


def _normalize_config(config: EnvConfig) -> dict[str, Any]:
    """Return `config.to_dict()` with `seats` keyed by agent id, and without learner names."""
    seats = config.default_seats if config.seats is None else config.seats
    pools = {
        pattern: sorted(
            (LEARNER if split_entry(entry)[0] == LEARNER else entry, weight / sum(pool.values()))
            for entry, weight in pool.items()
        )
        for pattern, pool in seats.items()
    }
    # Where `default_seats` is empty, the patterns need not cover the controlled agent.
    if config.default_seats:
        patterns = match_agent_patterns(seats, config.all_agent_ids)
        pools = {agent: pools[pattern] for agent, pattern in patterns.items()}
    return config.to_dict() | {"seats": pools}
