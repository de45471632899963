"""The formula that remains to be satisfied in a state of an automaton, for messages."""

from collections.abc import Collection

from combatrl.ltlf.automaton import Automaton
from combatrl.ltlf.compiler import compile_formula
from combatrl.ltlf.formula import ATOM, SPOT, Formula, apply_operator
from combatrl.ltlf.reward_machine import RewardMachine
from combatrl.ltlf.spot_grammar import quote_atom
from combatrl.ltlf.syntax import parse_formula
from combatrl.validation.errors import InputError

#: A larger formula is not worth reading, so its state is named by id.
_MAX_NODES = 150
_TRUE, _FALSE = Formula("true"), Formula("false")
_SPOT_SYMBOLS = {"X": "X[!]", "WX": "X", "^": "xor"}


def describe_state(automaton: Automaton, state: int) -> str:
    """Return a phrase such as "state 1, where `F office` remains"."""
    if isinstance(automaton, RewardMachine):
        return f"state {automaton.file_ids[state]} of the reward machine"
    remainder = format_remainder(automaton, state)
    return f"state {state}" + (f", where `{remainder}` remains" if remainder else "")


def format_remainder(automaton: Automaton, state: int) -> str | None:
    """Return the formula that further steps must satisfy from `state`, or None if it is large."""
    formula, dialect = parse_formula(automaton.formula, automaton.dialect)[0], automaton.dialect
    for letter in _find_shortest_trace(automaton, state):
        if _is_large(formula):
            return None
        formula = _progress_formula(formula, letter)
    if _is_large(formula):
        return None
    try:
        return _format_formula(
            _drop_redundant_operands(formula, dialect) if state else formula, dialect
        )
    except InputError:  # An equivalence check exceeded the compiler's limits.
        return _format_formula(formula, dialect)


def _find_shortest_trace(automaton: Automaton, target: int) -> list[frozenset[str]]:
    """Search breadth first. A letter has only the true atoms that its transition tests."""
    traces: dict[int, list[frozenset[str]]] = {0: []}
    queue, visited_nodes = [0], set()
    for state in queue:
        stack = [(automaton.roots[state], frozenset[str]())]
        while stack and target not in traces:
            reference, letter = stack.pop()
            if reference < 0 and ~reference not in traces:
                traces[~reference] = [*traces[state], letter]
                queue.append(~reference)
            elif reference >= 0 and reference not in visited_nodes:
                visited_nodes.add(reference)
                atom, low, high = automaton.nodes[reference]
                stack += (high, letter | {automaton.atoms[atom]}), (low, letter)
    return traces[target]


def _progress_formula(formula: Formula, letter: Collection[str]) -> Formula:
    """Return what a non-empty rest of the trace must satisfy, after one step with `letter`."""
    symbol = formula.symbol
    if symbol in ("X", "WX"):
        return formula.operands[0]
    match symbol, [_progress_formula(operand, letter) for operand in formula.operands]:
        case "!", [f]:
            return _negate_formula(f)
        case "&" | "|", operands:
            return _join_operands(symbol, *operands)
        case "->", [f, g]:
            return _join_operands("|", _negate_formula(f), g)
        case "<->" | "^", [f, g]:
            g = _negate_formula(g) if symbol == "^" else g
            neither = _join_operands("&", _negate_formula(f), _negate_formula(g))
            return _join_operands("|", _join_operands("&", f, g), neither)
        case "F" | "G", [f]:
            return _join_operands("|" if symbol == "F" else "&", f, formula)
        case "U" | "W", [f, g]:
            return _join_operands("|", g, _join_operands("&", f, formula))
        case "R" | "M", [f, g]:
            return _join_operands("&", g, _join_operands("|", f, formula))
    return _TRUE if symbol == "true" or (symbol == ATOM and formula.name in letter) else _FALSE


def _negate_formula(formula: Formula) -> Formula:
    if formula.symbol == "!":
        return formula.operands[0]
    return {_TRUE: _FALSE, _FALSE: _TRUE}.get(formula) or apply_operator("!", formula)


def _join_operands(symbol: str, *operands: Formula) -> Formula:
    """Build `&` or `|`, without constants or repeated operands."""
    identity, absorbing = (_TRUE, _FALSE) if symbol == "&" else (_FALSE, _TRUE)
    flattened = dict.fromkeys(apply_operator(symbol, *operands).operands)
    kept = [operand for operand in flattened if operand != identity]
    if absorbing in kept:
        return absorbing
    return apply_operator(symbol, *kept) if len(kept) > 1 else next(iter(kept), identity)


def _drop_redundant_operands(formula: Formula, dialect: str) -> Formula:
    """Simplify the outer `&` and `|`, so that `F b | F(a & F b)` becomes `F b`."""
    if (symbol := formula.symbol) not in ("&", "|"):
        return formula
    operands = [_drop_redundant_operands(operand, dialect) for operand in formula.operands]
    for operand in operands[::-1]:
        others = [other for other in operands if other is not operand]
        difference = apply_operator(
            "!", apply_operator("<->", formula, _join_operands(symbol, *others))
        )
        if not any(compile_formula(_format_formula(difference, dialect), dialect).accepting):
            operands = others
    return _join_operands(symbol, *operands)


def _format_formula(formula: Formula, dialect: str) -> str:
    if formula.symbol == ATOM:
        return quote_atom(formula.name) if dialect == SPOT else formula.name
    symbol = (
        _SPOT_SYMBOLS.get(formula.symbol, formula.symbol) if dialect == SPOT else formula.symbol
    )
    texts = [
        ("({})" if len(operand.operands) > 1 else "{}").format(_format_formula(operand, dialect))
        for operand in formula.operands
    ]
    if len(texts) == 1:
        return symbol + " " * (symbol != "!" and texts[0][0] != "(") + texts[0]
    return f" {symbol} ".join(texts) or symbol


def _is_large(formula: Formula) -> bool:
    nodes = [formula]
    for node in nodes:
        nodes += node.operands
        if len(nodes) > _MAX_NODES:
            return True
    return False
