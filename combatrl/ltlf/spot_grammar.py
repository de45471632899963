"""Spot's notation for LTLf: its tokens and precedence, and the translation to a syntax tree."""

import re
from functools import cache

from lark import Lark, Token, Transformer

from combatrl.ltlf.formula import ATOM, Formula, apply_operator
from combatrl.ltlf.limits import MAX_DEPTH, make_size_error
from combatrl.validation.errors import InputError

LAST_IS_AN_ATOM = "with `dialect: spot`, 'last' is an atom. For the final step, write 'X false'."

_WORD_END = r"(?![A-Za-z0-9_.])"
_CONSTANT = rf"(?i:true|false){_WORD_END}|[01](?![0-9])"
#: `F`, `G` and `X` begin an atom only before a digit: `Fb` is `F b`, and `F1` is an atom.
IDENTIFIER = re.compile(
    rf"(?!{_CONSTANT}|(?:[MRUVW]|xor){_WORD_END})(?:[A-EH-WYZa-z_.]|[FGX][0-9])[A-Za-z0-9_.]*"
)

# After an operand the contextual lexer expects an operator, so `a Ub` is `a U b`, as in Spot.
_GRAMMAR = rf"""
?start: disjunction | disjunction (IMPLIES | IFF) start -> infix
?disjunction: exclusive | disjunction OR exclusive -> infix
?exclusive: conjunction | exclusive XOR conjunction -> infix
?conjunction: temporal | conjunction AND temporal -> infix
?temporal: unary | unary (TEMPORAL | RELEASE) temporal -> infix
?unary: "(" start ")" | atom | atom COMPARISON -> comparison | CONSTANT -> constant
    | (NOT | EVENTUALLY | ALWAYS | WEAK_NEXT | STRONG_NEXT) unary -> prefix
    | BOUNDED unary -> bounded
atom: IDENTIFIER | QUOTED

IFF: /<->|<=>|<-->|[↔⇔]/
IMPLIES: /->|=>|-->|[→⟶⇒⟹]/
OR: /\|\|?|\\\/|[+\u2228\u222a]/
XOR: /xor{_WORD_END}|[\^⊕]/
AND: /&&?|\/\\|[*∧∩]/
TEMPORAL: /[UWM]/
RELEASE: /[RV]/
COMPARISON: /=[01]/
NOT: /[!~¬]/
EVENTUALLY: /F|<>|[◇⋄♢]/
ALWAYS: /G|\[\]|[□⬜◻]/
WEAK_NEXT.1: /X|\(\)|[○◯]/
STRONG_NEXT.3: /X\s*\[!\]|Ⓧ/
BOUNDED.2: /[FGX]\s*\[\s*[0-9]+\s*(?:(?:\.\.|[:,])\s*[0-9$]*\s*)?!?\]/
CONSTANT.2: /{_CONSTANT}/
IDENTIFIER.2: /{IDENTIFIER.pattern}/
QUOTED: /"(?:[^"\\\n]|\\.)+"/
%ignore /\s+/
%ignore /\/\*(?s:.*?)\*\//
"""
#: The syntax tree's symbol for each terminal, unless it is the token itself.
_SYMBOLS = {
    **{"IFF": "<->", "IMPLIES": "->", "OR": "|", "XOR": "^", "AND": "&", "RELEASE": "R"},
    **{"NOT": "!", "EVENTUALLY": "F", "ALWAYS": "G", "WEAK_NEXT": "WX", "STRONG_NEXT": "X"},
}


def quote_atom(name: str) -> str:
    return name if IDENTIFIER.fullmatch(name) else f'"{name}"'


class _TreeBuilder(Transformer[Token, Formula]):
    def atom(self, parts: tuple[Token]) -> Formula:
        return Formula(ATOM, name=parts[0][1:-1] if parts[0].type == "QUOTED" else str(parts[0]))

    def constant(self, parts: tuple[Token]) -> Formula:
        return Formula("true" if parts[0].lower() in ("1", "true") else "false")

    def comparison(self, parts: tuple[Formula, Token]) -> Formula:
        return parts[0] if parts[1] == "=1" else apply_operator("!", parts[0])

    def prefix(self, parts: tuple[Token, Formula]) -> Formula:
        return apply_operator(_SYMBOLS[parts[0].type], parts[1])

    def infix(self, parts: tuple[Formula, Token, Formula]) -> Formula:
        left, operator, right = parts
        return apply_operator(_SYMBOLS.get(operator.type, str(operator)), left, right)

    def bounded(self, parts: tuple[Token, Formula]) -> Formula:
        """Expand `X[n]`, `F[n:m]` or `G[n:m]` into next operators, which `!` makes strong."""
        token, operand = parts
        operator, next_symbol = token[0], "X" if "!" in token else "WX"
        bounds = [float(digits) for digits in re.findall(r"[0-9]+", token)]
        if (operator == "X") == bool(re.search(r"[.:,]", token)) or bounds != sorted(bounds):
            raise InputError(
                f"bad formula at {str(token)[:60]!r}: write X[n], F[n:m] or G[n:m], with n <= m."
            )
        if bounds[-1] > MAX_DEPTH:
            raise make_size_error(f"a bound of {operator} is more than {MAX_DEPTH:,}")
        formula = operand
        if operator != "X" and len(bounds) == 1:
            formula = apply_operator(operator, operand)
        for _ in range(int(bounds[-1] - bounds[0])):
            later = apply_operator(next_symbol, formula)
            formula = apply_operator("|" if operator == "F" else "&", operand, later)
        for _ in range(int(bounds[0])):
            formula = apply_operator(next_symbol, formula)
        return formula


@cache
def get_spot_parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="contextual", transformer=_TreeBuilder())
