"""Resolves a balance file to its env, teams, policies and seeds."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement, product
from operator import getitem
from pathlib import Path
from typing import Any

from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.battle import BattleConfig
from combatrl.envs.registry import BATTLE, read_env_id
from combatrl.evaluation.balance.settings import MAX_POLICIES, MAX_TEAMS, AllTeams, BalanceSettings
from combatrl.evaluation.episodes import make_seed_range
from combatrl.evaluation.policy_selection import resolve_seat_entry
from combatrl.evaluation.runs import find_evaluated_policies
from combatrl.evaluation.tournament import MAX_TOTAL_EPISODES, SIDES
from combatrl.validation.errors import InputError, match_choice, prefix_errors, warn_no_effect
from combatrl.validation.paths import find_file
from combatrl.validation.settings import merge_settings


class BalanceStudy:
    """Relative paths in `settings` are searched in `search_paths`, then the working directory."""

    def __init__(self, settings: BalanceSettings, search_paths: Sequence[Path]) -> None:
        self.settings, self.sweep = settings, settings.sweep
        self.seeds = make_seed_range(settings.seed, settings.episodes)
        self.config = _load_env(settings, search_paths)
        #: The unit types of each team, by its name.
        self.teams = self._resolve_teams()
        self._fix_slot_counts()
        #: The values of the swept key, or only None.
        self.values: Sequence[float | None] = self.sweep.values if self.sweep else [None]
        #: The names of team 0 and team 1 in each matchup, which includes the mirror matches.
        self.matchups = list(product(self.teams, repeat=2))
        if self.sweep:
            first = next(iter(self.teams))
            self.matchups = [pair for pair in self.matchups if first in pair]
            with prefix_errors("sweep.key"):
                self._sweep_path, self.current_value = self._resolve_sweep_key(self.sweep.key)
            for value in self.sweep.values:
                with prefix_errors(f"sweep.values: {value:g}"):
                    self.create_config(first, first, value)

    def resolve_policies(self, names: Sequence[str]) -> dict[str, str]:
        """Return each policy's entry in a `seats` map by its name, and check the study's size."""
        policies = find_evaluated_policies(names)
        if len(policies) > MAX_POLICIES:
            raise InputError(f"a study is limited to {MAX_POLICIES} policies; got {len(policies)}.")
        if (episode_count := len(policies) * self.episodes_per_policy) > MAX_TOTAL_EPISODES:
            raise InputError(
                f"a study is limited to {MAX_TOTAL_EPISODES:,} episodes; got {episode_count:,}. "
                f"Reduce episodes={len(self.seeds):,}, or the number of teams or policies."
            )
        names = [policy.name for policy in policies]
        return {name: resolve_seat_entry(self.config, name, None) for name in names}

    @property
    def episodes_per_policy(self) -> int:
        return len(self.values) * len(self.matchups) * len(self.seeds)

    def create_config(self, team0: str, team1: str, value: float | None) -> EnvConfig:
        """Return the env of one matchup, with the swept key set to `value`."""
        scenario = self.config.scenario.model_dump()
        if value is not None:
            *parents, key = self._sweep_path
            reduce(getitem, parents, scenario)[key] = value
        for side, name in zip(SIDES, (team0, team1), strict=True):
            scenario[side] |= {"units": self.teams[name], "random_units": None}
        return BattleConfig.load(self.config, {"scenario": scenario})

    def _resolve_teams(self) -> dict[str, list[str]]:
        if all_teams := self.settings.all_teams:
            with prefix_errors("all_teams"):
                return self._list_all_teams(all_teams)
        return {
            name: self._match_unit_types(f"teams.{name}", units)
            for name, units in self.settings.teams.items()
        }

    def _list_all_teams(self, all_teams: AllTeams) -> dict[str, list[str]]:
        names = all_teams.unit_types or list(self.config.scenario.unit_types)
        names, size = (
            list(dict.fromkeys(self._match_unit_types("unit_types", names))),
            all_teams.size,
        )
        if (team_count := math.comb(len(names) + size - 1, size)) > MAX_TEAMS:
            raise InputError(
                f"{len(names)} unit types give {team_count:,} teams of size={size}, and the limit "
                f"is {MAX_TEAMS}. Reduce `size` or `unit_types`, or list `teams`."
            )
        teams = combinations_with_replacement(names, size)
        return {format_units(units): list(units) for units in teams}

    def _match_unit_types(self, key: str, names: Sequence[str]) -> list[str]:
        choices = self.config.scenario.unit_types
        with prefix_errors(key):
            return [match_choice("unit type", name, choices) for name in names]

    def _fix_slot_counts(self) -> None:
        """Give every matchup the same observation size, so that one flat network plays them all."""
        config = self.config
        max_size = max(map(len, (*self.teams.values(), *config.team_agent_ids)))
        slot_counts = {"ally_slots": max_size - 1, "enemy_slots": max_size}
        unset = {key: count for key, count in slot_counts.items() if getattr(config, key) is None}
        self.config = BattleConfig.load(config, unset)

    def _resolve_sweep_key(self, key: str) -> tuple[list[Any], float | None]:
        """Return the keys and indices that lead to `key` in the scenario, and its value there."""
        value: Any = self.config.scenario.model_dump()
        path: list[Any] = []
        for part in key.removeprefix("scenario.").split("."):
            if isinstance(value, list):
                path.append(int(match_choice("index", part, map(str, range(len(value))))))
            elif isinstance(value, Mapping):
                path.append(match_choice("key", part, value))
            else:
                raise InputError(f"the scenario's {path[-1]} is {value!r}, which has no {part!r}.")
            value = value[path[-1]]
        if "random_units" in path:
            raise InputError(f"{key} has no effect, because `teams` replaces the random units.")
        if not (isinstance(value, int | float) or path[-1] == "sight_range"):
            choices = f" Its keys: {', '.join(value)}." if isinstance(value, Mapping) else ""
            raise InputError(f"{key} is not a number in the scenario.{choices}")
        if path[0] == "unit_types" and not any(path[1] in team for team in self.teams.values()):
            raise InputError(f"{key} has no effect, because no team has a unit of that type.")
        return path, value


def format_units(units: Sequence[str]) -> str:
    """Return text such as `2 knight + 1 medic`."""
    return " + ".join(f"{count} {name}" for name, count in Counter(units).items())


def locate_policy(name: str, directory: Path) -> str:
    """Return `name` with its path resolved against `directory`, if it names a directory there."""
    prefix, colon, path = name.rpartition(":")
    is_bot = name in BattleConfig.get_builtin_policy_names() or prefix.startswith("profiled")
    if is_bot or not path or directory == Path() or not os.path.isdir(directory / path):
        return name
    return f"{prefix}{colon}{directory / path}"


def _load_env(settings: BalanceSettings, search_paths: Sequence[Path]) -> BattleConfig:
    content = settings.env_config
    with prefix_errors("env_config"):
        if "seats" in content:
            raise InputError("seats: `policies` control all agents of a study.")
        env_id = content.get("env_id", BATTLE)
        if isinstance(env_file := content.get("env_file"), str):
            env_id = read_env_id(str(find_file(env_file, search_paths, "configs/env")))
        if env_id != BATTLE:
            raise InputError(f"a study requires {BATTLE}, such as battle_5v5.yaml; got {env_id}.")
    overrides = {"scenario": settings.scenario} if settings.scenario else {}
    for side in SIDES:
        team = settings.scenario.get(side)
        for key in {"units", "random_units"} & set(team if isinstance(team, Mapping) else ()):
            warn_no_effect(f"scenario.{side}.{key}", "the study's teams replace it.")
    config = BattleConfig.load(merge_settings(content, overrides), {"seats": None}, search_paths)
    if config.capture_replays:
        warn_no_effect("capture_replays", "a study saves one replay, in its report.")
    return config.without_recording()
