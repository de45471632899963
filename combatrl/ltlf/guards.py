"""The condition on each edge, written as a short formula."""

from collections.abc import Sequence

from combatrl.ltlf.bdd import FALSE, TRUE, BddManager
from combatrl.ltlf.limits import MAX_EDGES, MAX_GUARD_TERMS
from combatrl.ltlf.recursion import Recursive, run_trampoline
from combatrl.ltlf.table import Node
from combatrl.validation.errors import InputError

TOO_LONG = "(too long to write)"

# Above this number of products, also try the product-of-sums form.
_MAX_PLAIN_PRODUCTS = 8

# A product of literals, each an atom's index, or ~index for its negation.
_Term = tuple[int, ...]
# Products, and the BDD of their sum. None if there would be too many.
_Cover = tuple[list[_Term], int] | None


def list_guarded_edges(
    atoms: Sequence[str], nodes: Sequence[Node], roots: Sequence[int]
) -> list[tuple[int, int, str]]:
    writer = _GuardWriter(atoms, nodes)
    edges: list[tuple[int, int, int]] = []
    try:
        for source, root in enumerate(roots):
            guards = run_trampoline(writer.compute_guards(root))
            edges += ((source, target, guards[target]) for target in sorted(guards))
            if len(edges) > MAX_EDGES:
                break
        else:
            texts = {
                guard: writer.format_guard(guard)
                for guard in dict.fromkeys(edge[2] for edge in edges)
            }
            return [(source, target, texts[guard]) for source, target, guard in edges]
    except InputError:
        raise InputError("the automaton's guards are too complex to list or draw.") from None
    raise InputError(f"the automaton has more than {MAX_EDGES:,} edges, too many to list or draw.")


class _GuardWriter:
    def __init__(self, atoms: Sequence[str], nodes: Sequence[Node]) -> None:
        self._atoms, self._nodes = atoms, nodes
        self._bdds = BddManager()
        self._guards: dict[int, dict[int, int]] = {}
        self._covers: dict[tuple[int, int], _Cover] = {}

    def compute_guards(self, reference: int) -> Recursive[dict[int, int]]:
        if reference < 0:
            return {~reference: TRUE}
        if reference not in self._guards:
            atom, low, high = self._nodes[reference]
            if_false = yield self.compute_guards(low)
            if_true = yield self.compute_guards(high)
            self._guards[reference] = {
                target: self._bdds.make_node(
                    atom, if_false.get(target, FALSE), if_true.get(target, FALSE)
                )
                for target in if_false | if_true
            }
        return self._guards[reference]

    def format_guard(self, guard: int) -> str:
        if guard == TRUE:
            return "true"
        forms = []
        if products := self._compute_terms(guard):
            forms.append(self._join_terms(products, " & ", " | "))
        if not 0 < len(products) <= _MAX_PLAIN_PRODUCTS:
            negated_products = self._compute_terms(self._bdds.negate(guard))
            if sums := [tuple(~literal for literal in term) for term in negated_products]:
                forms.append(self._join_terms(sums, " | ", " & "))
        return min(forms, key=len, default=TOO_LONG)

    def _join_terms(self, terms: list[_Term], inner: str, outer: str) -> str:
        texts = []
        for term in terms:
            text = inner.join(self._atoms[i] if i >= 0 else f"!{self._atoms[~i]}" for i in term)
            texts.append(f"({text})" if len(term) > 1 and len(terms) > 1 else text)
        return outer.join(texts)

    def _compute_terms(self, guard: int) -> list[_Term]:
        cover = run_trampoline(self._compute_cover(guard, guard))
        return cover[0] if cover else []

    def _compute_cover(self, lower: int, upper: int) -> Recursive[_Cover]:
        """Minato-Morreale: an irredundant sum of products between `lower` and `upper`."""
        if lower == FALSE:
            return [], FALSE
        if upper == TRUE:
            return [()], TRUE
        if (lower, upper) not in self._covers:
            self._covers[lower, upper] = yield self._expand_first_atom(lower, upper)
        return self._covers[lower, upper]

    def _expand_first_atom(self, lower: int, upper: int) -> Recursive[_Cover]:
        bdds = self._bdds
        atom = min(bdds.variable[lower], bdds.variable[upper])
        lower_0, lower_1 = bdds.get_cofactors(lower, atom)
        upper_0, upper_1 = bdds.get_cofactors(upper, atom)
        if_false = yield self._compute_cover(bdds.subtract(lower_0, upper_1), upper_0)
        if_true = if_false and (yield self._compute_cover(bdds.subtract(lower_1, upper_0), upper_1))
        if not (if_false and if_true):
            return None
        remainder = bdds.disjoin(
            bdds.subtract(lower_0, if_false[1]), bdds.subtract(lower_1, if_true[1])
        )
        shared_cover = yield self._compute_cover(remainder, bdds.conjoin(upper_0, upper_1))
        if not shared_cover:
            return None
        terms = [(atom, *term) for term in if_true[0]] + [(~atom, *term) for term in if_false[0]]
        terms += shared_cover[0]
        if len(terms) > MAX_GUARD_TERMS:
            return None
        return terms, bdds.disjoin(bdds.make_node(atom, if_false[1], if_true[1]), shared_cover[1])
