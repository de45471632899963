"""The env config of a Gymnasium or PettingZoo env."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, JsonValue, model_validator

from combatrl.arena.assignment import Player, UniformActor
from combatrl.arena.objective import Objective
from combatrl.arena.user_functions import FunctionActor
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.env_ids import resolve_env_id
from combatrl.envs.config.objective_definitions import ObjectiveDefinition
from combatrl.envs.config.seat_map import LEARNER, SeatMap
from combatrl.envs.external.description import EnvDescription
from combatrl.envs.external.factories import create_env, find_factory
from combatrl.envs.external.game import MAX_WORKERS, TEAM_OUTCOME_NAMES, ExternalGame
from combatrl.envs.external.probing import get_description, measure_env
from combatrl.envs.external.stepper import ExternalRules
from combatrl.games.action_layout import ActionLayout
from combatrl.games.game import get_label_prefix
from combatrl.games.temporal import Steps
from combatrl.policies.spaces.actions import name_mask_columns
from combatrl.policies.spaces.descriptions import describe_space
from combatrl.storage.imports import import_if_allowed
from combatrl.validation.errors import InputError, match_choice, prefix_errors
from combatrl.validation.patterns import match_patterns
from combatrl.validation.settings import Integer, Number, require_mapping

#: The step at which an episode is truncated, unless `max_steps_per_episode` is set.
DEFAULT_STEP_LIMIT = 100_000
_MAX_EVALUATION_ENVS = 32
#: Several envs of these packages exceed their declared bounds by a wide margin.
_UNCHECKED_PACKAGES = ("gymnasium", "pettingzoo", "mpe2")
_ARGUMENTS_KEY = "env_kwargs"


class ExternalConfig(EnvConfig):
    """Each env id has a subclass. A key that is not a field is an argument of the env."""

    game_class = ExternalGame
    replaced_keys: ClassVar[tuple[str, ...]] = (*EnvConfig.replaced_keys, "teams")
    objective_keys = (*EnvConfig.objective_keys, "stop_when_decided")

    #: The keyword arguments of the env, as JSON values. Any unknown key beside this one is passed
    #: to the env too.
    env_kwargs: dict[str, JsonValue] = Field({})
    #: The two opposing teams, each as a list of agent ids or patterns, or `[]` for none. Self-play,
    #: tournaments and win rates need teams. The team with the higher mean return wins an episode.
    teams: list[list[str]] | None = None
    #: The function that gives the labels of each step, which are the atoms of `objective`. Write it
    #: as `module.function`.
    labelling_function: str | None = None
    #: The step at which an episode is truncated, if the env has not ended it. The default is
    #: 100,000.
    max_steps_per_episode: Steps | None = None
    #: Whether the episode ends once no further step could change whether any formula holds.
    stop_when_decided: bool = False
    #: The number of processes that step the envs. With 0 they run in the main process. The default
    #: depends on the cost of a step and the number of cores.
    num_workers: Annotated[Integer, Field(ge=0, le=MAX_WORKERS)] | None = None
    #: The longest time in seconds that one `step` or `reset` of the env may take.
    step_timeout_s: Annotated[Number, Field(gt=0)] = 60
    #: Whether an observation outside its `Box` space is an error. It is on by default for your own
    #: env.
    check_bounds: bool | None = None
    _rules: ExternalRules

    @staticmethod
    @cache
    def create_subclass(env_id: str) -> type["ExternalConfig"]:
        attributes = {"game_name": env_id, "default_file": {"env_id": env_id}}
        return type("ExternalConfig", (ExternalConfig,), attributes | {"__module__": __name__})

    @classmethod
    def apply_overrides(
        cls, base: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        return super().apply_overrides(cls._nest_arguments(base), cls._nest_arguments(overrides))

    @classmethod
    def parse(cls, content: Any, **context: Any) -> Self:
        return super().parse(cls._nest_arguments(content), **context)

    @property
    def description(self) -> EnvDescription:
        return self._rules.description

    @property
    def all_agent_ids(self) -> tuple[str, ...]:
        return self.description.agent_ids

    @property
    def team_agent_ids(self) -> list[list[str]]:
        teams = [[self.all_agent_ids[index] for index in team] for team in self._rules.teams]
        return teams or [list(self.all_agent_ids)]

    @property
    def game_features(self) -> tuple[str, ...]:
        return self.description.feature_names

    @property
    def game_outcome_names(self) -> tuple[str, ...]:
        return TEAM_OUTCOME_NAMES if self._rules.teams else ()

    @property
    def label_names(self) -> tuple[str, ...]:
        return self.description.label_names

    @property
    def action_names(self) -> tuple[str, ...]:
        return name_mask_columns(self.action_layout)

    @property
    def action_layout(self) -> ActionLayout:
        return self.description.action_layout

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        return self.description.image_shape

    @property
    def global_state_size(self) -> int:
        return self.description.state_size

    @property
    def has_step_limit(self) -> bool:
        return bool(self.description.max_steps or self.max_steps_per_episode)

    @property
    def evaluation_batch_size(self) -> int:
        if self._rules.shares_state and self._rules.num_workers is not None:
            return 1
        return min(super().evaluation_batch_size, _MAX_EVALUATION_ENVS)

    @property
    def default_seats(self) -> SeatMap:
        """Agents with equal spaces share a learner, which is named after the first of them."""
        first_ids = {agent: self.find_similar_agents(agent)[0] for agent in self.all_agent_ids}
        if len(set(first_ids.values())) == 1:
            return {"*": {LEARNER: 1.0}}
        return {
            agent: {f"{LEARNER}:{get_label_prefix(first_id)}": 1.0}
            for agent, first_id in first_ids.items()
        }

    def get_space_descriptions(self, agent_id: str) -> tuple[Any, Any]:
        observation_space, action_space = self._get_spaces(agent_id)
        return describe_space(observation_space), describe_space(action_space)

    def find_similar_agents(self, agent_id: str) -> list[str]:
        group_indices = dict(zip(self.all_agent_ids, self.description.space_groups, strict=True))
        return [other for other, index in group_indices.items() if index == group_indices[agent_id]]

    @classmethod
    def get_builtin_policy_names(cls) -> tuple[str, ...]:
        return ("random",)

    def create_scripted_player(self, policy_id: str) -> Player:
        name = match_choice("scripted policy", policy_id, self.policy_names)
        if name in self.get_builtin_policy_names():
            return Player(
                name, actor=UniformActor(self.action_layout), samples=True, num_features=0
            )
        player = self._create_player(name, name)
        if self.action_layout.is_discrete:
            return player
        codec, *other_codecs = self.description.action_codecs
        if any(other.space != codec.space for other in other_codecs):
            raise InputError(
                f"the policy {name} needs agents with one action space, or Discrete ones."
            )
        assert isinstance(player.actor, FunctionActor)
        return replace(player, actor=player.actor._replace(encode_actions=codec.encode_stacked))

    def observe_envs(self, callback: Callable[[Any], object]) -> Self:
        """Return a copy whose envs run in this process, and go to `callback` when created."""

        def create_observed_env(config: Mapping[str, Any]) -> Any:
            callback(env := create_env(self._rules.factory, config))
            return env

        copy = self.model_copy()
        copy._rules = replace(self._rules, factory=create_observed_env, num_workers=0)
        return copy

    def _get_spaces(self, agent_id: str) -> tuple[Any, Any]:
        description, index = self.description, self.all_agent_ids.index(agent_id)
        return description.observation_codecs[index].space, description.action_codecs[index].space

    def _create_rules(self) -> ExternalRules:
        rules = replace(self._rules, observes_all_agents=bool(self._reward_functions))
        if self._objective:
            # The monitors end an episode at the horizon, and the agents' flags must agree.
            return replace(rules, step_limit=self._objective.horizon)
        return rules

    def _build_objective(self, definition: ObjectiveDefinition) -> Objective:
        if not self.labelling_function:
            raise InputError("needs `labelling_function: module.function`, to define its atoms.")
        if not (horizon := self.max_steps_per_episode or self.description.max_steps):
            raise InputError("needs max_steps_per_episode, because the env declares no time limit.")
        options = self.temporally_extended, self.stop_when_decided
        return definition.build_objective(self.all_agent_ids, self.atom_names, horizon, *options)

    def _get_default_weights(self, definition: ObjectiveDefinition) -> dict[str, float]:
        return super()._get_default_weights(definition) | {"native": 0.0}

    @classmethod
    def _nest_arguments(cls, content: Mapping[str, Any]) -> dict[str, Any]:
        """Move the keys that are not ours into `env_kwargs`."""
        field_names = ("env_file", *cls.get_key_names())
        if not (arguments := {key: content[key] for key in content if key not in field_names}):
            return dict(content)
        nested = require_mapping(_ARGUMENTS_KEY, content.get(_ARGUMENTS_KEY) or {})
        for key in arguments.keys() & nested.keys():
            raise InputError(f"{key}: is also given under {_ARGUMENTS_KEY}. Keep one.")
        field_content = {key: value for key, value in content.items() if key in field_names}
        return field_content | {_ARGUMENTS_KEY: nested | arguments}

    def _describe_env(self, factory: Any, labelling_function: Any) -> EnvDescription:
        arguments, is_inline = self.env_kwargs, self.num_workers == 0
        try:
            description = get_description(
                factory, arguments, labelling_function, self.step_timeout_s, is_inline
            )
        except InputError as error:
            hints = [
                f"\n  Did you mean {match!r} for {key!r}?"
                for key in arguments
                for match in difflib.get_close_matches(key, self.get_key_names(), 1, 0.75)
                if match != key and key in str(error)
            ]
            raise InputError(
                f"the env {self.env_id} failed before its first step: {error}{''.join(hints)}"
            ) from error.__cause__
        for key in description.parameter_names & self.model_fields_set - arguments.keys():
            if getattr(self, key) != type(self).model_fields[key].default and key != "env_id":
                raise InputError(
                    f"{key}: is both a key of CombatRL and an argument of {self.env_id}. Give the "
                    f"env's value as `{_ARGUMENTS_KEY}: {{{key}: VALUE}}`. The outer key is then "
                    "CombatRL's."
                )
        with prefix_errors(self.env_id):
            # These reject unsupported spaces.
            _ = description.feature_names, description.action_layout
        return description

    def _resolve_teams(self, is_competitive: bool) -> tuple[tuple[int, ...], ...]:
        if not self.teams:
            return ((0,), (1,)) if is_competitive and self.teams is None else ()
        agent_ids = self.all_agent_ids
        teams = tuple(
            tuple(map(agent_ids.index, match_patterns("teams", patterns, agent_ids)))
            for patterns in self.teams
        )
        if len(teams) != 2 or not all(teams) or sorted(sum(teams, ())) != [*range(len(agent_ids))]:
            raise InputError(f"teams: must be two lists that partition {list(agent_ids)}.")
        return teams

    def _import_labelling_function(self, search_paths: Sequence[Path]) -> Any:
        if not self.labelling_function:
            return None
        with prefix_errors("labelling_function"):
            name = self.labelling_function
            if "." not in name or not callable(function := import_if_allowed(name, search_paths)):
                raise InputError(f"must name a function as module.function; got {name!r}.")
        return function

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        with prefix_errors("env_id"):
            self.env_id = resolve_env_id(self.env_id)
            if self.env_id != self.game_name:
                raise InputError(f"is {self.env_id}, not {self.game_name}.")
        _, factory = find_factory(self.env_id, self._search_paths)
        # Shimmy's envs wrap the env that their `env_id` names, and import its module.
        if module := str(self.env_kwargs.get("env_id")).rpartition(":")[0]:
            import_if_allowed(f"{module}.__name__", self._search_paths)
        labelling_function = self._import_labelling_function(self._search_paths)
        description = self._describe_env(factory, labelling_function)
        for name in (name for name in description.label_names if name != get_label_prefix(name)):
            raise InputError(
                f"labelling_function: {name!r} is not a valid atom. Use {get_label_prefix(name)!r}."
            )
        if self.max_steps_per_episode and not description.resets_partially:
            raise InputError("max_steps_per_episode: this vector env cannot reset one sub-env.")
        if (
            self.num_workers == 0
            and self.step_timeout_s != type(self).model_fields["step_timeout_s"].default
        ):
            raise InputError("step_timeout_s: needs a worker process, and num_workers is 0.")
        is_checked = description.package not in _UNCHECKED_PACKAGES
        self._rules = rules = ExternalRules(
            *(self.env_id, factory, self.env_kwargs, description),
            step_limit=self.max_steps_per_episode
            or max(DEFAULT_STEP_LIMIT, description.max_steps or 0),
            timeout_seconds=self.step_timeout_s,
            checks_bounds=is_checked if self.check_bounds is None else self.check_bounds,
            num_workers=self.num_workers,
            labelling_function=labelling_function,
        )
        step_seconds, is_competitive, shares_state = measure_env(rules)
        teams = self._resolve_teams(is_competitive)
        self._rules = replace(
            rules, step_seconds=step_seconds, teams=teams, shares_state=shares_state
        )
        self._resolve_objective_and_seats()
        return self
