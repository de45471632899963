"""Objective definitions, the builtin ones under envs/, and their compilation per agent."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from combatrl.arena.objective import Objective, RewardTerm, compile_agent_formula
from combatrl.envs.config.reward_machine_source import MACHINE_KEY, RewardMachineSource
from combatrl.games.temporal import Payoff
from combatrl.ltlf import Automaton
from combatrl.ltlf.formula import DEFAULT_DIALECT, DIALECTS
from combatrl.ltlf.reward_machine_files import SUFFIX
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.paths import SHIPPED_DIRECTORY
from combatrl.validation.patterns import match_patterns
from combatrl.validation.settings import Settings, one_of
from combatrl.validation.yaml_files import read_yaml

REWARD_MODES = ("objective", "handcrafted")
BUILTIN_DIALECT_REASON = "a builtin objective is always parsed in the default dialect."

Dialect = Annotated[str, one_of("dialect", DIALECTS)]


class HandcraftedReward(Settings):
    #: The id or pattern of the agents that are paid.
    agents: str = "*"
    #: The reward. A negative value is a penalty.
    pays: Payoff
    #: An LTLf formula. The reward is paid at every step at which the episode so far satisfies it,
    #: so `F(a & last)` pays each time that `a` happens.
    when: str
    #: Whether the reward can be paid only on the last step of an episode.
    at_end: bool = False


class ObjectiveDefinition(Settings):
    """An objective's formulas and handcrafted rewards, before they are compiled for agents."""

    #: By agent id or pattern.
    formulas: dict[str, str | RewardMachineSource]
    handcrafted: dict[str, HandcraftedReward] = Field({})
    #: Whether `handcrafted` is added to the game's native reward.
    adds_to_native: bool = False
    #: The dialect of `formulas` and `handcrafted`.
    dialect: Dialect = DEFAULT_DIALECT
    #: See `Game.label_aliases`.
    label_aliases: dict[str, str] = Field({})

    @classmethod
    def from_formulas(
        cls,
        formulas: "ObjectiveDefinition | Mapping[Any, Any] | str",
        dialect: str = DEFAULT_DIALECT,
        label_aliases: Mapping[str, str] | None = None,
        search_paths: Sequence[Path] = (),
    ) -> "ObjectiveDefinition":
        """`formulas` is one formula or `{reward_machine: FILE}`, or a map from agent to either."""
        if isinstance(formulas, ObjectiveDefinition):
            return formulas
        by_key: Any = formulas if is_by_agent(formulas) else {"*": formulas}
        sources: dict[str, Any] = {}
        for key, source in by_key.items():
            if isinstance(source, Mapping):
                source = RewardMachineSource.parse(source, search_paths=search_paths)
            elif not isinstance(source, str):
                raise InputError(f"{key}: must be a formula or a reward machine; got {source!r}.")
            elif source.lower().endswith((SUFFIX, ".txt")):
                raise InputError(
                    f"{source} is not a formula. Write `objective: {{{MACHINE_KEY}: {source}}}`."
                )
            sources[str(key)] = source
        content = {"formulas": sources, "dialect": dialect, "label_aliases": label_aliases or {}}
        return cls.parse(content)

    def compile_goals(
        self, agent_ids: Sequence[str], labels: Sequence[str] | None
    ) -> dict[str, Automaton]:
        goals: dict[str, Automaton] = {}
        for agent, key in match_patterns("objective", self.formulas, agent_ids).items():
            if isinstance(source := self.formulas[key], str):
                goals[agent] = compile_agent_formula(agent, source, agent_ids, labels, self.dialect)
            else:
                goals[agent] = source.compile_machine(agent, agent_ids, labels, self.label_aliases)
        return goals

    def build_objective(
        self,
        agent_ids: Sequence[str],
        labels: Sequence[str] | None,
        horizon: int,
        temporally_extended: bool,
        stop_when_decided: bool,
    ) -> Objective:
        """Every agent needs a formula. If `temporally_extended`, each observes all monitors."""
        goals = self.compile_goals(agent_ids, labels)
        require_goals(goals, agent_ids)
        terms = compile_reward_terms(self.handcrafted, agent_ids, labels, self.dialect)
        return Objective(
            goals, horizon, "all" if temporally_extended else "none", stop_when_decided, terms
        )

    @property
    def includes_native_reward(self) -> bool:
        """Whether the handcrafted reward includes the game's native reward."""
        return self.adds_to_native or not self.handcrafted


def is_by_agent(objective: object) -> bool:
    """Return whether the keys of `objective` are agent ids or patterns."""
    return isinstance(objective, Mapping) and MACHINE_KEY not in objective


def compile_reward_terms(
    rewards: Mapping[str, HandcraftedReward],
    agent_ids: Sequence[str],
    labels: Sequence[str] | None,
    dialect: str,
) -> list[RewardTerm]:
    terms = []
    for name, reward in rewards.items():
        for agent in match_patterns(name, [reward.agents], agent_ids):
            with prefix_errors(name):
                condition = compile_agent_formula(agent, reward.when, agent_ids, labels, dialect)
            terms.append(RewardTerm(name, agent, reward.pays, condition, reward.at_end))
    return terms


@cache
def load_builtin_objectives(game_name: str) -> dict[str, ObjectiveDefinition]:
    """Return the builtin objectives of `game_name` by name. A plugin's game has none."""
    path = SHIPPED_DIRECTORY / "envs" / game_name / "objectives.yaml"
    definitions = read_yaml(path) if path.exists() else {}
    return {name: ObjectiveDefinition.parse(content) for name, content in definitions.items()}


def require_goals(goals: Mapping[str, Automaton], agent_ids: Sequence[str]) -> None:
    if missing := [agent for agent in agent_ids if agent not in goals]:
        raise InputError(f"no formula for {', '.join(missing)}.")
