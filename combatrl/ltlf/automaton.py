"""A compiled formula."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from combatrl.ltlf.formula import DEFAULT_DIALECT, SPOT
from combatrl.ltlf.guards import list_guarded_edges
from combatrl.ltlf.spot_grammar import quote_atom
from combatrl.ltlf.table import Node
from combatrl.validation.errors import InputError


@dataclass(frozen=True, repr=False)
class Automaton:
    """A minimal complete DFA whose letters are sets of atoms. It starts in state 0.

    A state's transitions are a decision diagram that begins at `roots[state]`. A reference >= 0
    indexes `nodes`, each (atom index, next if false, next if true). A negative one is `~state`.
    """

    formula: str
    atoms: tuple[str, ...]
    accepting: tuple[bool, ...]
    nodes: tuple[Node, ...]
    roots: tuple[int, ...]
    #: The notation of `formula`. Pass both to compile it again.
    dialect: str = DEFAULT_DIALECT

    def __repr__(self) -> str:
        dialect = f", dialect={self.dialect!r}" * (self.dialect != DEFAULT_DIALECT)
        return f"Automaton({self.formula!r}{dialect}, num_states={self.num_states})"

    @property
    def caption(self) -> str:
        """The formula for display, with its dialect unless that is the default."""
        return self.formula + f" (dialect: {self.dialect})" * (self.dialect != DEFAULT_DIALECT)

    @property
    def num_states(self) -> int:
        return len(self.roots)

    def step(self, state: int, true_atoms: Iterable[str]) -> int:
        """Return the next state. `true_atoms` may also map names to truth values."""
        if not 0 <= state < self.num_states:
            raise InputError(f"there is no state {state}: ids go from 0 to {self.num_states - 1}.")
        letter = _parse_letter(true_atoms)
        reference = self.roots[state]
        while reference >= 0:
            atom, low, high = self.nodes[reference]
            reference = high if self.atoms[atom] in letter else low
        return ~reference

    def run(self, trace: Iterable[Iterable[str]]) -> list[int]:
        """Return the initial state, followed by the state after each step of `trace`."""
        states = [0]
        for true_atoms in trace:
            states.append(self.step(states[-1], true_atoms))
        return states

    def accepts(self, trace: Iterable[Iterable[str]]) -> bool:
        """Return whether `trace` satisfies the formula. The empty trace never does."""
        return self.accepting[self.run(trace)[-1]]

    def edges(self) -> list[tuple[int, int, str]]:
        """Return sorted (source, target, guard). Raise InputError above `MAX_EDGES` edges."""
        atoms = list(map(quote_atom, self.atoms))
        return list_guarded_edges(
            atoms if self.dialect == SPOT else self.atoms, self.nodes, self.roots
        )

    @property
    def accepting_states(self) -> list[int]:
        return [state for state, is_accepting in enumerate(self.accepting) if is_accepting]

    @property
    def decided_states(self) -> list[int]:
        return [state for state, is_decided in enumerate(self.decided) if is_decided]

    @cached_property
    def decided(self) -> tuple[bool, ...]:
        """For each state, whether no continuation can change the verdict."""
        # Minimisation has merged such a state with all its successors.
        return tuple(root == ~state for state, root in enumerate(self.roots))

    @cached_property
    def violating(self) -> tuple[bool, ...]:
        """For each state, whether the goal has failed: no accepting state is reachable from it.

        A reward machine without accepting states fails only in its terminal states.
        """
        if not any(self.accepting):
            return self.decided
        return tuple(distance is None for distance in self.distances)

    @cached_property
    def distances(self) -> tuple[int | None, ...]:
        """For each state, the minimum number of steps to an accepting state, or None."""
        parents, states_rooted_at = defaultdict(list), defaultdict(list)
        for index, (_, low, high) in enumerate(self.nodes):
            parents[low].append(index)
            parents[high].append(index)
        for state, root in enumerate(self.roots):
            states_rooted_at[root].append(state)
        queue = self.accepting_states
        distances = dict.fromkeys(queue, 0)
        for target in queue:
            references = [~target]
            for reference in references:
                # Visit each node once: in breadth-first order, the first target is the nearest.
                references += parents.pop(reference, ())
                for state in states_rooted_at.pop(reference, ()):
                    if state not in distances:
                        distances[state] = distances[target] + 1
                        queue.append(state)
        return tuple(map(distances.get, range(self.num_states)))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for automata with the same atoms, state ids and transitions."""
        content = json.dumps([self.atoms, self.accepting_states, self.nodes, self.roots])
        return hashlib.sha256(content.encode()).hexdigest()[:16]


def _parse_letter(step: Iterable[str]) -> set[str]:
    if isinstance(step, Iterable) and not isinstance(step, str | bytes):
        names = [name for name in step if step[name]] if isinstance(step, Mapping) else list(step)
        if all(isinstance(name, str) for name in names):
            return set(names)
    raise InputError(f"a step should list its true atoms, such as ['a', 'b'], not be {step!r}.")
