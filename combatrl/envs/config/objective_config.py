"""Resolves an env config's objective and reward keys to automata and reward weights."""

import difflib
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field

from combatrl.arena.objective import SHAPING, VERDICT, Objective
from combatrl.arena.spec import list_outcome_names
from combatrl.arena.user_functions import RewardFunction
from combatrl.envs.config.game_config import GameConfig
from combatrl.envs.config.objective_definitions import (
    BUILTIN_DIALECT_REASON,
    Dialect,
    HandcraftedReward,
    ObjectiveDefinition,
    compile_reward_terms,
    is_by_agent,
    load_builtin_objectives,
)
from combatrl.envs.config.reward_machine_source import MACHINE_KEY, RewardMachineSource
from combatrl.envs.config.shield_config import ShieldSetting
from combatrl.ltlf import Automaton
from combatrl.ltlf.formula import DEFAULT_DIALECT
from combatrl.validation.errors import (
    InputError,
    make_unknown_name_error,
    match_choice,
    prefix_errors,
    warn_no_effect,
)
from combatrl.validation.settings import Fraction, Name, Number, normalize_keys

MAX_REWARD_WEIGHT = 1e6
MAX_EXTRA_REWARDS = 100
#: The reward components that plugins have registered, by game name and component name.
PLUGIN_REWARDS: defaultdict[str, dict[str, RewardFunction]] = defaultdict(dict)
_CLASS_NAME_PATTERN = re.compile(r"[A-Z]\w*")

RewardWeight = Annotated[Number, Field(ge=-MAX_REWARD_WEIGHT, le=MAX_REWARD_WEIGHT)]
_Goal = str | RewardMachineSource


def _validate_objective_type(objective: Any) -> Any:
    if objective is None:
        return None
    if isinstance(objective, Mapping):
        for key in objective.keys() - {MACHINE_KEY}:
            if difflib.get_close_matches(str(key).lower(), [MACHINE_KEY], cutoff=0.8):
                raise make_unknown_name_error("key", key, [MACHINE_KEY])
    sources = objective.values() if is_by_agent(objective) else [objective]
    if not (sources and all(isinstance(source, str | Mapping) for source in sources)):
        raise InputError(
            f"should be an objective's name, a formula, {{{MACHINE_KEY}: FILE}}, or a map from "
            f"agent to either of those two, not {objective!r}. In YAML, put formulas in quotes."
        )
    return objective


class ObjectiveConfig(GameConfig):
    #: The keys that require `objective`.
    objective_keys: ClassVar[tuple[str, ...]] = (
        "dialect",
        "temporally_extended",
        "shaping",
        "shaping_gamma",
        "extra_rewards",
        "shield",
    )

    #: The weight of each reward component, by name. The reward is the weighted sum of the
    #: components, and one that is left out keeps its default weight.
    reward_config: dict[str, RewardWeight] = Field({})
    #: A goal for the agents: a name from `combatrl list objectives`, an LTLf formula,
    #: `{reward_machine: FILE}`, or a mapping from agent id or pattern to a formula or machine. Its
    #: reward replaces the game's own, except in combat and Battle, where it is added. In a formula,
    #: `{p}` stands for the agent and `{o}` for the other of two. Quote a formula that starts with
    #: `!` or `{`.
    objective: Annotated[
        str | dict[str, Any] | None,
        BeforeValidator(_validate_objective_type, _Goal | dict[str, _Goal] | None),
    ] = None
    # The default is not dumped, so that runs stored before this key existed compare equal.
    #: The notation of the formulas in `objective` and `extra_rewards`. `spot` is that of the Spot
    #: library.
    dialect: Annotated[Dialect, Field(exclude_if=lambda name: name == DEFAULT_DIALECT)] = (
        DEFAULT_DIALECT
    )
    #: Whether agents observe the state of the objective's automata and the time left. Without them,
    #: a policy cannot tell how far it has come.
    temporally_extended: bool = True
    #: Whether agents are also paid for progress towards satisfying the objective, which helps when
    #: success is rare.
    shaping: bool = False
    #: Masks the actions that could lead to a violation of the objective. `true` shields every agent
    #: that has a goal, and a list names agents by id or pattern. A policy that trained with a
    #: shield runs without one only if this is `false`.
    shield: ShieldSetting = None
    #: The discount factor in the shaping of a reward machine. The default is the learner's `gamma`.
    shaping_gamma: Fraction | None = None
    #: Your own reward components, by name. Each pays when a formula holds. They need an
    #: `objective`.
    extra_rewards: Annotated[dict[Name, HandcraftedReward], Field(max_length=MAX_EXTRA_REWARDS)] = (
        Field({})
    )
    _objective: Objective | None = None
    _default_weights: Mapping[str, float] = {}

    @property
    def goals(self) -> Mapping[str, Automaton]:
        return self._objective.goals if self._objective else {}

    @property
    def horizon(self) -> int:
        """The objective's maximum episode length, or 0 without an objective."""
        return self._objective.horizon if self._objective else 0

    @property
    def weights(self) -> Mapping[str, float]:
        """The weight of every reward component that `reward_config` may name."""
        return {**self._default_weights, **self.reward_config}

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.game_features + (self._objective.feature_names if self._objective else ())

    @property
    def outcome_names(self) -> tuple[str, ...]:
        return list_outcome_names(self.game_outcome_names, self._objective)

    def get_monitor_keys(self, agent_id: str) -> frozenset[Hashable]:
        """See `Objective.get_monitor_keys`."""
        if not self._objective:
            return frozenset()
        return self._objective.get_monitor_keys(agent_id, self.all_agent_ids)

    @property
    def has_discounted_shaping(self) -> bool:
        return bool(
            self._objective and self._objective.has_reward_machine and self.weights[SHAPING]
        )

    def with_learner_gamma(self, gamma: float) -> Self:
        """Return this env with `gamma` as the default of `shaping_gamma`."""
        if self.shaping_gamma is not None or not self.has_discounted_shaping:
            return self
        return self.load(self, {"shaping_gamma": gamma})

    @property
    def _reward_functions(self) -> dict[str, RewardFunction]:
        """The plugins' reward components that have a nonzero weight."""
        functions = PLUGIN_REWARDS[self.game_name]
        return {name: functions[name] for name in functions if self.reward_config.get(name)}

    @abstractmethod
    def _build_objective(self, definition: ObjectiveDefinition) -> Objective: ...

    def _get_default_weights(self, definition: ObjectiveDefinition) -> dict[str, float]:
        """Return the default reward weights of an env with the objective `definition`."""
        return {**self.game_class.default_weights, VERDICT: 1.0, SHAPING: float(self.shaping)}

    def _resolve_rewards(self) -> None:
        """Set `_objective` and `_default_weights`, and normalise the keys of `reward_config`."""
        objective, weights = None, dict(self.game_class.default_weights)
        if self.objective is not None:
            objective, weights = self._compile_objective(self.objective)
        else:
            for key in self.objective_keys:
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise InputError(f"{key}: does nothing without an `objective`.")
        for name in PLUGIN_REWARDS[self.game_name].keys() & weights.keys():
            raise InputError(f"{name!r} is the name of a plugin's reward component too.")
        self._default_weights = weights | dict.fromkeys(PLUGIN_REWARDS[self.game_name], 0.0)
        with prefix_errors("reward_config"):
            self.reward_config = normalize_keys(
                "reward component", self.reward_config, self._default_weights
            )
        if objective:
            weighted_terms = [term for term in objective.terms if self.weights[term.name]]
            self._objective = replace(objective, terms=weighted_terms)
            if self.shaping_gamma is not None:
                self._objective = replace(self._objective, shaping_gamma=self.shaping_gamma)
                if not self.has_discounted_shaping:
                    warn_no_effect("shaping_gamma", "it needs a reward machine and `shaping`.")

    def _compile_objective(
        self, source: str | dict[str, Any]
    ) -> tuple[Objective, dict[str, float]]:
        """Return the objective with the terms of `extra_rewards`, and the default weights."""
        with prefix_errors("objective"):
            definition = self._resolve_definition(source)
            objective = self._build_objective(definition)
        if definition.dialect != self.dialect and not self.extra_rewards:
            warn_no_effect("dialect", BUILTIN_DIALECT_REASON)
        weights = self._get_default_weights(definition)
        with prefix_errors("extra_rewards"):
            for name in self.extra_rewards.keys() & weights.keys():
                raise InputError(f"{name!r} is already the name of a reward component.")
            terms = compile_reward_terms(
                self.extra_rewards, self.all_agent_ids, self.atom_names, self.dialect
            )
        objective = replace(objective, terms=[*objective.terms, *terms])
        return objective, weights | dict.fromkeys(self.extra_rewards, 1.0)

    def _resolve_definition(self, source: str | dict[str, Any]) -> ObjectiveDefinition:
        builtins = load_builtin_objectives(self.game_name)
        if isinstance(source, str) and (
            self._is_objective_name(source) or source.lower() in map(str.lower, builtins)
        ):
            self.objective = match_choice("objective", source, builtins)
            return builtins[self.objective]
        definition = ObjectiveDefinition.from_formulas(
            source, self.dialect, self.game_class.label_aliases, self._search_paths
        )
        if not isinstance(source, str):
            # This inlines the files of reward machines.
            inlined = definition.model_dump(exclude_defaults=True)["formulas"]
            self.objective = inlined if is_by_agent(source) else inlined["*"]
        return definition

    def _is_objective_name(self, text: str) -> bool:
        """Return False for a formula in Spot's notation that is one word, such as `GFtimeout`."""
        atom = text.lstrip("FGX")
        is_formula = atom != text and ("_" in atom or atom in self.atom_names)
        return bool(_CLASS_NAME_PATTERN.fullmatch(text)) and not is_formula
