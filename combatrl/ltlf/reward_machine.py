"""A reward machine (Toro Icarte et al. 2022): an automaton whose edges pay rewards."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from combatrl.ltlf.automaton import Automaton
from combatrl.ltlf.bdd import FALSE, TRUE, BddManager, reduce_balanced
from combatrl.ltlf.guards import list_guarded_edges
from combatrl.ltlf.limits import MAX_DIAGRAM_STEPS
from combatrl.ltlf.table import Node
from combatrl.validation.errors import InputError

#: The discount of the value iteration that gives the shaping potentials.
POTENTIAL_GAMMA = 0.9
_VALUE_ITERATIONS = 400

#: A sum of products of `(atom, required value)`. The empty product is true.
Guard = Sequence[Sequence[tuple[str, bool]]]


class Edge(NamedTuple):
    source: int
    target: int
    guard: Guard
    reward: float


class Transition(NamedTuple):
    target: int
    reward: float


class Diagram(NamedTuple):
    """Decision diagrams as in `Automaton`, but a leaf `~index` selects one of `transitions`."""

    nodes: tuple[Node, ...]
    roots: tuple[int, ...]
    transitions: tuple[Transition, ...]


@dataclass(frozen=True, repr=False, kw_only=True)
class RewardMachine(Automaton):
    """Its decided states are the terminal ones, and `formula` is only a caption."""

    diagram: Diagram
    terminal: tuple[bool, ...]
    #: Each state's id in the file. None is the state after a step that matches no edge.
    file_ids: tuple[int | None, ...]

    @cached_property
    def decided(self) -> tuple[bool, ...]:
        return self.terminal

    @cached_property
    def rewarded_edges(self) -> list[tuple[int, int, str, float]]:
        """(source, target, guard, reward), with guards that exclude each other."""
        nodes, roots, transitions = self.diagram
        return sorted(
            (source, transitions[index].target, guard, transitions[index].reward)
            for source, index, guard in list_guarded_edges(self.atoms, nodes, roots)
        )

    def edges(self) -> list[tuple[int, int, str]]:
        """Return sorted (source, target, guard), with any nonzero reward after the guard."""
        return [
            (source, target, f"{guard} (pays {reward:g})" if reward else guard)
            for source, target, guard, reward in self.rewarded_edges
        ]

    @cached_property
    def potentials(self) -> tuple[float, ...]:
        """The negated value of each state, if the agent could choose the labels freely."""
        nodes, roots, transitions = self.diagram
        values = [0.0] * self.num_states
        for _ in range(_VALUE_ITERATIONS):
            # Leaves are stored in reverse at the end, so that negative references index them.
            maxima = [0.0] * len(nodes)
            maxima += (reward + POTENTIAL_GAMMA * values[to] for to, reward in transitions[::-1])
            for index, (_, low, high) in enumerate(nodes):
                maxima[index] = max(maxima[low], maxima[high])
            previous_values, values = values, [maxima[root] for root in roots]
            if values == previous_values:
                break
        return tuple(0.0 - value for value in values)


def build_reward_machine(
    name: str, initial_id: int, terminal_ids: Collection[int], edges: Sequence[Edge]
) -> RewardMachine:
    """The first of a state's `edges` that matches applies. With none, the machine fails.

    An edge into a terminal state satisfies the objective if it pays more than 0. In a machine that
    has only costs, it does so if no such edge costs less.
    """
    edges = [edge for edge in edges if edge.source not in terminal_ids]
    final_edges = [edge for edge in edges if edge.target in terminal_ids]
    if any(edge.reward > 0 for edge in edges):
        successes = [edge for edge in final_edges if edge.reward > 0]
    else:
        max_reward = max((edge.reward for edge in final_edges), default=0)
        successes = [edge for edge in final_edges if edge.reward == max_reward]
    accepting_ids = {edge.target for edge in successes}
    success_rewards = {edge.reward for edge in successes}

    other_ids = {*terminal_ids, *(edge.source for edge in edges)} - {initial_id}
    file_ids: list[int | None] = [initial_id, *sorted(other_ids)]
    states, failure = {file_id: state for state, file_id in enumerate(file_ids)}, len(file_ids)
    atoms = dict.fromkeys(atom for edge in edges for term in edge.guard for atom, _ in term)
    builder = _DiagramBuilder(tuple(atoms))
    cases: list[list[tuple[int, Transition]]] = [[] for _ in file_ids]
    for source, target, guard, reward in edges:
        fails = target in accepting_ids and reward not in success_rewards
        transition = Transition(failure if fails else states[target], reward)
        cases[states[source]].append((builder.compile_guard(guard), transition))
    roots = []
    for state, file_id in enumerate(file_ids):
        default = Transition(state if file_id in terminal_ids else failure, 0.0)
        roots.append(builder.build_diagram((*cases[state], (TRUE, default))))
    if any(target == failure for target, _ in builder.leaves):
        file_ids.append(None)
        roots.append(builder.build_diagram(((TRUE, Transition(failure, 0.0)),)))

    transitions = tuple(builder.leaves)

    def drop_reward(reference: int) -> int:
        return reference if reference >= 0 else ~transitions[~reference].target

    return RewardMachine(
        formula=f"reward machine {name}".strip(),
        atoms=tuple(atoms),
        accepting=tuple(file_id in accepting_ids for file_id in file_ids),
        nodes=tuple((atom, *map(drop_reward, branches)) for atom, *branches in builder.nodes),  # type: ignore[misc]
        roots=tuple(map(drop_reward, roots)),
        diagram=Diagram(tuple(builder.nodes), tuple(roots), transitions),
        terminal=tuple(file_id is None or file_id in terminal_ids for file_id in file_ids),
        file_ids=tuple(file_ids),
    )


#: Pairs of a guard's BDD and its transition, in order of priority. The last guard is true.
_Cases = tuple[tuple[int, Transition], ...]


class _DiagramBuilder:
    def __init__(self, atoms: Sequence[str]) -> None:
        self._atom_indices = {atom: index for index, atom in enumerate(atoms)}
        self._bdds = BddManager()
        self._references: dict[_Cases, int] = {}
        self._steps_left = MAX_DIAGRAM_STEPS
        self.nodes: dict[Node, int] = {}
        self.leaves: dict[Transition, int] = {}

    def compile_guard(self, guard: Guard) -> int:
        bdds, products = self._bdds, [FALSE]
        for term in guard:
            literals = [
                bdds.make_node(self._atom_indices[atom], int(not value), int(value))
                for atom, value in term
            ]
            products.append(reduce_balanced(bdds.conjoin, [TRUE, *literals]))
        return reduce_balanced(bdds.disjoin, products)

    def build_diagram(self, cases: _Cases) -> int:
        """Return the reference of the diagram that selects the first true case."""
        if (steps_left := self._steps_left - len(cases)) < 0:
            raise InputError(f"its guards take more than {MAX_DIAGRAM_STEPS:,} steps to compile.")
        self._steps_left, cases = steps_left, tuple(case for case in cases if case[0] != FALSE)
        if cases[0][0] == TRUE:
            return ~self.leaves.setdefault(cases[0][1], len(self.leaves))
        if cases not in self._references:
            atom = min(self._bdds.variable[guard] for guard, _ in cases)
            cofactors = [(self._bdds.get_cofactors(guard, atom), to) for guard, to in cases]
            low, high = (
                self.build_diagram(tuple((pair[value], to) for pair, to in cofactors))
                for value in (0, 1)
            )
            self._references[cases] = (
                low if low == high else self.nodes.setdefault((atom, low, high), len(self.nodes))
            )
        return self._references[cases]
