"""Each agent's formula or reward machine, and the reward components and features that it adds."""

import hashlib
import operator
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

from combatrl.games.game import ExtraColumns, get_label_prefix
from combatrl.ltlf import Automaton, compile_formula
from combatrl.ltlf.reward_machine import POTENTIAL_GAMMA, RewardMachine
from combatrl.ltlf.spot_grammar import LAST_IS_AN_ATOM
from combatrl.ltlf.syntax import parse_formula
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors

VERDICT, SHAPING = "verdict", "shaping"
SATISFIED = "satisfied"
MAX_MONITOR_FEATURES = 10_000
_GENERIC_PREFIX = "p"


class RewardTerm(NamedTuple):
    """A handcrafted reward, added at each step at which the trace so far satisfies `condition`."""

    name: str
    agent: str
    reward: float
    condition: Automaton
    at_end: bool


@dataclass(frozen=True)
class Objective:
    #: By agent id, in the game's order.
    goals: Mapping[str, Automaton]
    #: The maximum episode length in steps, or 0 for no limit.
    horizon: int
    #: Which monitors each agent observes.
    view: Literal["all", "own", "none"] = "all"
    stop_when_decided: bool = False
    terms: Sequence[RewardTerm] = ()
    #: End an episode once every formula holds on the trace so far, or can no longer hold.
    stop_when_satisfied: bool = False
    #: The discount of the next state's potential, in the shaping of a reward machine.
    shaping_gamma: float = POTENTIAL_GAMMA

    def __post_init__(self) -> None:
        if self.num_features > MAX_MONITOR_FEATURES:
            raise InputError(
                f"its monitors would add {self.num_features:,} features, and the limit is "
                f"{MAX_MONITOR_FEATURES:,}. Simplify it, or turn temporally_extended off."
            )

    @property
    def atoms(self) -> tuple[str, ...]:
        """The labels that the goals and the reward terms read."""
        automata = [*self.goals.values(), *(term.condition for term in self.terms)]
        return tuple(dict.fromkeys(atom for automaton in automata for atom in automaton.atoms))

    @property
    def num_features(self) -> int:
        """The number of one-hot state features, plus one for the fraction of time left."""
        sizes = [goal.num_states for goal in self.goals.values()]
        return {"all": sum(sizes) + 1, "own": max(sizes) + 1, "none": 0}[self.view]

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names include a digest of the goals, so that other formulas give other names."""
        if not self.num_features:
            return ()
        fingerprints = [goal.fingerprint for goal in self.goals.values()]
        if self.view == "own":
            fingerprints = sorted(
                {_strip_agent_prefix(*pair).fingerprint for pair in self.goals.items()}
            )
        digest = hashlib.sha256(" ".join(fingerprints).encode()).hexdigest()[:8]
        return (
            *(f"monitor_{digest}_{index}" for index in range(self.num_features - 1)),
            "time_left",
        )

    @property
    def has_reward_machine(self) -> bool:
        return any(isinstance(goal, RewardMachine) for goal in self.goals.values())

    def list_final_flags(self, goal: Automaton) -> tuple[bool, ...]:
        """For each state, whether `goal` is finished there. An episode ends once all goals are."""
        if isinstance(goal, RewardMachine):
            return goal.terminal
        if self.stop_when_satisfied:
            return tuple(map(operator.or_, goal.decided, goal.accepting))
        return goal.decided if self.stop_when_decided else (False,) * goal.num_states

    def get_observed_agents(self, agent: str) -> list[str]:
        """Return the agents whose monitors `agent` observes, in the order of its features."""
        other_agents = [other for other in self.goals if other != agent]
        return {"all": [agent, *other_agents], "own": [agent], "none": []}[self.view]

    def get_monitor_keys(self, agent: str, agent_ids: Sequence[str]) -> frozenset[Hashable]:
        """Return keys such that agents with a common key have equivalent monitor features.

        One key identifies the automata literally, and one with `{p}` and `{o}` for the agents.
        """
        if agent not in self.goals or not (owners := self.get_observed_agents(agent)):
            return frozenset()
        literal = tuple(self.goals[owner].fingerprint for owner in owners)
        relative = tuple(
            _restore_placeholders(owner, self.goals[owner], agent_ids) for owner in owners
        )
        return frozenset({literal, tuple(goal.fingerprint for goal in relative)})

    @property
    def component_names(self) -> tuple[str, ...]:
        return (VERDICT, SHAPING, *dict.fromkeys(term.name for term in self.terms))

    @property
    def extra_columns(self) -> ExtraColumns:
        return ExtraColumns(self.num_features, len(self.component_names), outcomes=1)


def compile_agent_formula(
    agent: str, text: str, agent_ids: Sequence[str], labels: Sequence[str] | None, dialect: str
) -> Automaton:
    """Compile `text` with `{p}` as `agent` and `{o}` as the other of two agents.

    Every atom must be in `labels`, unless that is None.
    """
    with prefix_errors(agent):
        text = replace_other_agent(text, agent, agent_ids)
        automaton = _compile_cached(text, get_label_prefix(agent), dialect)
        if labels is not None:
            check_atoms(agent, automaton.atoms, labels)
    return automaton


def replace_other_agent(text: str, agent: str, agent_ids: Sequence[str]) -> str:
    """Replace `{o}` with the label prefix of the other of two agents."""
    if "{o}" not in text:
        return text
    if len(other_agents := [other for other in agent_ids if other != agent]) != 1:
        raise InputError(f"{{o}} needs exactly two agents, not {len(agent_ids)}.")
    return text.replace("{o}", get_label_prefix(other_agents[0]))


@lru_cache(512)
def _compile_cached(text: str, prefix: str, dialect: str) -> Automaton:
    """Compile once for all agents and rename the atoms, unless substituting `{p}` merges two."""
    formula = text.replace("{p}", prefix)
    _, atoms = parse_formula(formula, dialect)
    generic_formula = text.replace("{p}", _GENERIC_PREFIX)
    if len(parse_formula(generic_formula, dialect)[1]) != len(atoms):
        return compile_formula(formula, dialect)
    return replace(compile_formula(generic_formula, dialect), formula=formula, atoms=atoms)


def check_atoms(agent: str, atoms: Sequence[str], labels: Sequence[str]) -> None:
    agent_prefix = f"{get_label_prefix(agent)}_"

    def abbreviate_label(label: str) -> str:
        return (
            f"{{p}}_{label.removeprefix(agent_prefix)}" if label.startswith(agent_prefix) else label
        )

    for atom in atoms:
        if atom == "last" and atom not in labels:
            raise InputError(LAST_IS_AN_ATOM)
        if atom not in labels:
            raise make_unknown_name_error(
                "label", abbreviate_label(atom), map(abbreviate_label, labels)
            )
        if labels.count(atom) > 1:
            raise InputError(f"the label {atom!r} is ambiguous between two agents. Rename one.")


def _strip_agent_prefix(agent: str, goal: Automaton) -> Automaton:
    atoms = tuple(atom.removeprefix(get_label_prefix(agent)) for atom in goal.atoms)
    return replace(goal, atoms=atoms)


def _restore_placeholders(agent: str, goal: Automaton, agent_ids: Sequence[str]) -> Automaton:
    placeholders = {get_label_prefix(other): "{o}" for other in agent_ids if len(agent_ids) == 2}
    placeholders[get_label_prefix(agent)] = "{p}"

    def replace_prefix(atom: str) -> str:
        prefixes = [
            prefix for prefix in map(get_label_prefix, agent_ids) if atom.startswith(f"{prefix}_")
        ]
        prefix = max(prefixes, key=len, default="")
        return placeholders.get(prefix, prefix) + atom.removeprefix(prefix)

    return replace(goal, atoms=tuple(map(replace_prefix, goal.atoms)))


def count_monitor_features(feature_names: Sequence[str]) -> int:
    """Return how many of the last `feature_names` are those of `Objective.feature_names`."""
    if feature_names[-1] != "time_left":
        return 0
    return 1 + sum(bool(re.fullmatch(r"monitor_[0-9a-f]{8}_\d+", name)) for name in feature_names)
