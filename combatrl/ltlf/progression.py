"""From a syntax tree to a DFA, by progression (Duret-Lutz et al. 2025, arXiv:2507.02491).

A formula *unfolds* into a BDD over this step's atoms and over *obligations*, variables that each
stand for some `X f`. A state is a BDD over obligations alone. It accepts if it holds when they
are all false, as they are when the trace ends. To take a step, each `X f` is replaced by the
unfolding of `f`. Atoms are tested first, so the result is a decision diagram over the atoms
whose leaves are the next states.
"""

from collections.abc import Sequence

from combatrl.ltlf.bdd import FALSE, TRUE, BddManager, reduce_balanced
from combatrl.ltlf.formula import ATOM, Formula
from combatrl.ltlf.recursion import Recursive, run_trampoline
from combatrl.ltlf.table import Node, Table, build_table


def compute_progression(formula: Formula, atoms: Sequence[str]) -> Table:
    progression = _Progression(atoms)
    # Before the first step the whole formula is an obligation, so the empty trace is rejected.
    start = progression.make_next(run_trampoline(progression.unfold(formula)))
    return build_table(
        start, progression.is_accepting, progression.compute_successors, progression.split_node
    )


class _Progression:
    def __init__(self, atoms: Sequence[str]) -> None:
        self._bdds = BddManager()
        self._num_atoms = len(atoms)
        self._obligations: dict[tuple[str | int, ...], int] = {}
        self._unfolding_of_variable: dict[int, int] = {}
        self._goal_of_eventually: dict[int, int] = {}
        self._postponed_until: dict[int, int] = {}
        self._successors = {FALSE: FALSE, TRUE: TRUE}
        self._atoms = {atom: self._bdds.make_node(index) for index, atom in enumerate(atoms)}
        self._constants = {
            "true": TRUE,
            "false": FALSE,
            "last": self._bdds.negate(self.make_next(TRUE)),
        }
        self._unfolding_by_id: dict[int, int] = {}

    def unfold(self, formula: Formula) -> Recursive[int]:
        # Memoised by identity, because a bounded operator such as `F[0:9]` shares its operand.
        if id(formula) not in self._unfolding_by_id:
            self._unfolding_by_id[id(formula)] = yield self._unfold_node(formula)
        return self._unfolding_by_id[id(formula)]

    def _unfold_node(self, formula: Formula) -> Recursive[int]:
        if formula.symbol == ATOM:
            return self._atoms[formula.name]
        operands: list[int] = []
        for operand in formula.operands:
            operands.append((yield self.unfold(operand)))
        negate = self._bdds.negate
        match formula.symbol, operands:
            case "!", [f]:
                return negate(f)
            case "|", _:
                return self._make_disjunction(operands)
            case "&", _:
                return negate(self._make_disjunction([negate(f) for f in operands]))
            case "->", [f, g]:
                return self._bdds.if_then_else(f, g, TRUE)
            case "<->", [f, g]:
                return self._bdds.if_then_else(f, g, negate(g))
            case "^", [f, g]:
                return self._bdds.if_then_else(f, negate(g), g)
            case "X", [f]:
                return self.make_next(f)
            case "WX", [f]:
                return negate(self.make_next(negate(f)))
            case "F", [f]:
                return self._make_eventually(f)
            case "G", [f]:
                return negate(self._make_eventually(negate(f)))
            case "U", [f, g]:
                return self._make_until(f, g)
            case "R", [f, g]:
                return negate(self._make_until(negate(f), negate(g)))
            case "W", [f, g]:
                return negate(self._make_until(negate(g), negate(self._bdds.disjoin(f, g))))
            case "M", [f, g]:
                return self._make_until(g, self._bdds.conjoin(f, g))
        return self._constants[formula.symbol]

    def make_next(self, f: int) -> int:
        if f in self._postponed_until:
            return self._postponed_until[f]
        obligation = self._get_obligation("X", f)
        self._define_obligation(obligation, f)
        return obligation

    def is_accepting(self, state: int) -> bool:
        while state not in (FALSE, TRUE):
            state = self._bdds.low[state]
        return state == TRUE

    def compute_successors(self, state: int) -> int:
        return run_trampoline(self._substitute(state))

    def split_node(self, node: int) -> Node | None:
        bdds = self._bdds
        variable = bdds.variable[node]
        return (variable, bdds.low[node], bdds.high[node]) if variable < self._num_atoms else None

    def _substitute(self, state: int) -> Recursive[int]:
        if state not in self._successors:
            low = yield self._substitute(self._bdds.low[state])
            high = yield self._substitute(self._bdds.high[state])
            unfolding = self._unfolding_of_variable[self._bdds.variable[state]]
            self._successors[state] = self._bdds.if_then_else(unfolding, high, low)
        return self._successors[state]

    def _make_disjunction(self, operands: list[int]) -> int:
        # `F a | F b` is `F(a | b)`. So a long list of `G` rules needs only one obligation.
        goal_by_unfolding = self._goal_of_eventually
        goals = [goal_by_unfolding[f] for f in operands if f in goal_by_unfolding]
        if len(goals) > 1:
            operands = [f for f in operands if f not in goal_by_unfolding]
            operands.append(self._make_eventually(reduce_balanced(self._bdds.disjoin, goals)))
        return reduce_balanced(self._bdds.disjoin, operands)

    def _make_eventually(self, goal: int) -> int:
        # `F G f` and `G F f` both say that `f` holds at the last step. Unfolded as they stand,
        # n of them would have 2^n states before minimising.
        avoided = self._goal_of_eventually.get(self._bdds.negate(goal))
        if avoided is not None:
            return self._make_last_step(self._bdds.negate(avoided))
        unfolding = self._make_until(TRUE, goal)
        self._goal_of_eventually[unfolding] = goal
        return unfolding

    def _make_last_step(self, f: int) -> int:
        obligation = self._get_obligation("last", f)
        return self._define_obligation(
            obligation, self._bdds.if_then_else(self._constants["last"], f, obligation)
        )

    def _make_until(self, invariant: int, goal: int) -> int:
        bdds = self._bdds
        obligation = self._get_obligation("U", invariant, goal)
        # `b U c` implies `a U (b U c)`. Encoding that avoids 2^n states for a chain of n untils.
        postponed = bdds.disjoin(obligation, self._postponed_until.get(goal, FALSE))
        unfolding = bdds.disjoin(goal, bdds.conjoin(invariant, postponed))
        self._postponed_until[unfolding] = postponed
        return self._define_obligation(obligation, unfolding)

    def _get_obligation(self, *key: str | int) -> int:
        variable = self._obligations.setdefault(key, self._num_atoms + len(self._obligations))
        return self._bdds.make_node(variable)

    def _define_obligation(self, obligation: int, unfolding: int) -> int:
        self._unfolding_of_variable[self._bdds.variable[obligation]] = unfolding
        return unfolding
