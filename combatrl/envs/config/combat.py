"""The env file of `combatrl/Combat-v0`: one learner among scripted units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from combatrl.arena.assignment import DEFAULT_LEARNER, Player, PolicyAssignment, Pool
from combatrl.envs.config.combat_teams import CombatConfig
from combatrl.envs.config.seat_map import LEARNER, PlayerLoader
from combatrl.games.combat.profiles import ProfileRegistry
from combatrl.games.combat.scripts import Script
from combatrl.games.combat.state import Setup
from combatrl.validation.errors import InputError, match_choice, prefix_errors, warn_no_effect
from combatrl.validation.settings import Name, normalize_keys

MAX_CHOICES = 100
_POLICY_KEYS = ("opponent_policy_ids", "teammate_policy_id", "scripted_policy_by_agent_id")
_PROFILE_KEYS = ("opponent_profile_ids", "teammate_profile_id", "profile_by_agent_id")
_PLAYER_KEYS = (*_POLICY_KEYS, *_PROFILE_KEYS)

#: One name, or a list from which one is sampled for each episode.
Choices = Annotated[
    list[Name],
    BeforeValidator(
        lambda names: names if isinstance(names, list | tuple) else [names], Name | list[Name]
    ),
    Field(min_length=1, max_length=MAX_CHOICES),
]


class CombatEnvConfig(CombatConfig):
    default_file: ClassVar[str] = "configs/env/gym_2v2_controlled_ranged.yaml"

    #: The id of the unit that the learner controls. It can be on either team.
    controlled_agent_id: Name
    #: The scripted policy of each enemy, in id order. The last entry covers any further enemies. An
    #: entry can be a list, from which one policy is sampled for each episode. This key is required
    #: unless `seats` is given.
    opponent_policy_ids: list[Choices] | None = None
    #: The scripted policy of every teammate, or a list to sample from. The default is `random`.
    teammate_policy_id: Choices | None = None
    #: The scripted policy of every unit but the learner's, by agent id. It replaces
    #: `opponent_policy_ids` and `teammate_policy_id`.
    scripted_policy_by_agent_id: dict[str, Choices] | None = None
    #: The behaviour profile of each enemy, in the same form as `opponent_policy_ids`.
    opponent_profile_ids: list[Choices] | None = None
    #: The behaviour profile of every teammate, or a list to sample from.
    teammate_profile_id: Choices | None = None
    #: Behaviour profiles by agent id. They override `opponent_profile_ids` and
    #: `teammate_profile_id`. A profile inside a policy id overrides all three keys.
    profile_by_agent_id: dict[str, Choices] | None = None
    #: The behaviour profile that `rerank_controlled_action_with_profile` applies.
    controlled_profile_id: Name | None = None
    #: Whether the learner's valid actions pass through the profile `controlled_profile_id`, which
    #: may replace them.
    rerank_controlled_action_with_profile: bool = False
    #: Whether the episode ends as soon as the learner's unit dies.
    terminate_on_controlled_death: bool = False

    @property
    def controlled_team_id(self) -> int:
        agents = self.scenario.agents
        return next(agent.team_id for agent in agents if agent.agent_id == self.controlled_agent_id)

    @property
    def ally_ids(self) -> list[str]:
        team = self.scenario.team(self.controlled_team_id)
        return [agent_id for agent_id in team if agent_id != self.controlled_agent_id]

    @property
    def enemy_ids(self) -> list[str]:
        return self.scenario.team(1 - self.controlled_team_id)

    @property
    def specifies_players(self) -> bool:
        return True

    def build_assignment(self) -> PolicyAssignment:
        profile_registry = ProfileRegistry(used=self.profiles)
        profile = (
            profile_registry[self.controlled_profile_id] if self.controlled_profile_id else None
        )
        script = Script(None, profile, self.rerank_controlled_action_with_profile)
        controlled = Pool.from_players(
            self.controlled_agent_id, [Player(DEFAULT_LEARNER, True, script)]
        )
        other_pools = (
            self._build_pools_by_team() if self.seats is None else self._build_pools_from_seats()
        )
        return PolicyAssignment(self.scenario.agent_ids, [controlled, *other_pools])

    @classmethod
    def apply_overrides(
        cls, base: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        if overrides.get("seats") is not None:
            base = {key: value for key, value in base.items() if key not in _PLAYER_KEYS}
        elif overrides.get("scripted_policy_by_agent_id") is not None:
            base = {**base, "opponent_policy_ids": [], "teammate_policy_id": None}
        return super().apply_overrides(base, overrides)

    def _build_pools_from_seats(self) -> list[Pool]:
        seats, controlled = dict(self.seats or {}), self.controlled_agent_id
        if list(seats.pop(controlled, [LEARNER])) != [LEARNER]:
            raise InputError(
                f"{controlled} is the controlled agent. Leave it out, or give it `{LEARNER}`."
            )
        pools = PlayerLoader(self).load_pools(seats, self.ally_ids + self.enemy_ids)
        for pool in pools:
            if any(player.learns for (player,) in pool.lineups):
                raise InputError(
                    f"{pool.seats[0]}: a second learner needs combatrl/CombatTeams-v0."
                )
        return pools

    def _build_pools_by_team(self) -> list[Pool]:
        policies = self.scripted_policy_by_agent_id or self._expand_team_choices(
            self.teammate_policy_id, self.opponent_policy_ids
        )
        profiles = self._expand_team_choices(self.teammate_profile_id, self.opponent_profile_ids)
        profiles |= self.profile_by_agent_id or {}
        pools = []
        players: dict[tuple[str, str | None], Player] = {}
        for agent_id in (*self.ally_ids, *self.enemy_ids):
            pairs = list(
                product(policies.get(agent_id, ["random"]), profiles.get(agent_id, [None]))
            )
            for pair in pairs:
                if pair not in players:
                    players[pair] = self.create_scripted_player(*pair)
            pools.append(Pool.from_players(agent_id, [players[pair] for pair in pairs]))
        return pools

    def _create_rules(self) -> Setup:
        return replace(super()._create_rules(), ends_on_death=self.terminate_on_controlled_death)

    def _expand_team_choices(
        self, teammates: list[str] | None, opponents: Sequence[list[str]] | None
    ) -> dict[str, Sequence[Any]]:
        """Map agent ids to choices. The last of `opponents` applies to all remaining enemies."""
        choices_by_agent: dict[str, Sequence[Any]] = (
            dict.fromkeys(self.ally_ids, teammates) if teammates else {}
        )
        for index, agent_id in enumerate(self.enemy_ids if opponents else ()):
            assert opponents
            choices_by_agent[agent_id] = opponents[min(index, len(opponents) - 1)]
        return choices_by_agent

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if self.seats is None and self.opponent_policy_ids is None:
            raise InputError("opponent_policy_ids: is required, unless `seats` is given.")
        for key in _PLAYER_KEYS if self.seats is not None else ():
            if getattr(self, key):
                raise InputError(f"{key}: cannot be combined with `seats`. Set one or the other.")
        self._check_agent_ids()
        profile_registry = ProfileRegistry(self._search_paths, self.profiles)
        for key in _POLICY_KEYS:
            for location, name in _iterate_names(key, getattr(self, key)):
                with prefix_errors(location):
                    self.create_scripted_player(name)
        for key in (*_PROFILE_KEYS, "controlled_profile_id"):
            for location, name in _iterate_names(key, getattr(self, key)):
                with prefix_errors(location):
                    profile_registry[name]
        self._resolve_objective_and_seats()
        self._warn_of_unused_settings()
        return self

    def _check_agent_ids(self) -> None:
        agent_ids = self.scenario.agent_ids
        with prefix_errors("controlled_agent_id"):
            self.controlled_agent_id = match_choice("agent id", self.controlled_agent_id, agent_ids)
        with prefix_errors("profile_by_agent_id"):
            self.profile_by_agent_id = normalize_keys(
                "agent id", self.profile_by_agent_id, agent_ids
            )
        with prefix_errors("scripted_policy_by_agent_id"):
            explicit = normalize_keys("agent id", self.scripted_policy_by_agent_id, agent_ids)
            if explicit is None:
                return
            if self.controlled_agent_id in explicit:
                raise InputError(
                    f"remove {self.controlled_agent_id!r}: it is the controlled agent."
                )
            if missing := [
                agent_id for agent_id in self.ally_ids + self.enemy_ids if agent_id not in explicit
            ]:
                raise InputError(f"must name every other unit. Missing: {', '.join(missing)}.")
            self.scripted_policy_by_agent_id = explicit

    def _warn_of_unused_settings(self) -> None:
        """These are warnings and not errors, because existing env files contain such settings."""
        for key in ("opponent_policy_ids", "teammate_policy_id"):
            if getattr(self, key) and self.scripted_policy_by_agent_id:
                warn_no_effect(key, "scripted_policy_by_agent_id replaces it.")
        if self.controlled_agent_id in (self.profile_by_agent_id or {}):
            key = f"profile_by_agent_id.{self.controlled_agent_id}"
            warn_no_effect(key, "the controlled agent takes controlled_profile_id.")
        if self.rerank_controlled_action_with_profile and not self.controlled_profile_id:
            warn_no_effect("rerank_controlled_action_with_profile", "set controlled_profile_id.")
        if self.controlled_profile_id and not self.rerank_controlled_action_with_profile:
            reason = "it only labels events unless rerank_controlled_action_with_profile is true."
            warn_no_effect("controlled_profile_id", reason)
        for key in ("opponent_policy_ids", "opponent_profile_ids"):
            if len(getattr(self, key) or ()) > (count := len(self.enemy_ids)):
                reason = f"the enemy team has {count}. To draw from a list, nest it: [[a, b, c]]."
                warn_no_effect(f"{key}[{count}]", reason)


def _iterate_names(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield (key path, name) for every name nested in `value`."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for agent_id, names in value.items():
            yield from _iterate_names(f"{key}.{agent_id}", names)
    elif value:
        for index, names in enumerate(value):
            yield from _iterate_names(key if isinstance(names, str) else f"{key}[{index}]", names)
