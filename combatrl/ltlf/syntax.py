"""From text to a syntax tree."""

from functools import cache

from lark import Lark, Token, Transformer, UnexpectedInput

from combatrl.ltlf import syntax_errors
from combatrl.ltlf.formula import (
    ATOM,
    CONSTANTS,
    DEFAULT_DIALECT,
    DIALECTS,
    NAME,
    SPOT,
    Formula,
    apply_operator,
    find_atoms,
)
from combatrl.ltlf.limits import MAX_ATOMS, MAX_CHARACTERS, make_size_error
from combatrl.ltlf.spot_grammar import get_spot_parser
from combatrl.validation.errors import InputError, match_choice

# No rule derives `a -> b -> c`, `a <-> b <-> c`, `a -> b <-> c` or `a R b U c`: tools disagree
# on what they mean. The look-aheads keep `Goal` from being read as `G oal`.
_GRAMMAR = rf"""
?start: implication | disjunction IFF implication -> infix
?implication: disjunction | disjunction IMPLIES disjunction -> infix
?disjunction: conjunction | disjunction OR conjunction -> infix
?conjunction: until | conjunction AND until -> infix
?until: release | unary UNTIL until -> infix
?release: unary | unary RELEASE release -> infix
?unary: "(" start ")" | PREFIX unary -> prefix | NAME -> name

IFF: /<[-=]>/
IMPLIES: /[-=]>/
OR: /\|\|?/
AND: /&&?/
UNTIL: /U\b/
RELEASE: /R\b/
PREFIX: /[!~]|(WX|[XFG])(?![a-z0-9_])/
NAME: /{NAME.pattern}\b/
%ignore /\s+/
"""
_CANONICAL_SPELLINGS = {"~": "!", "&&": "&", "||": "|", "=>": "->", "<=>": "<->"}


def parse_formula(text: str, dialect: str = DEFAULT_DIALECT) -> tuple[Formula, tuple[str, ...]]:
    """Return the syntax tree, and the atoms in the order of their first appearance."""
    is_spot = match_choice("dialect", dialect, DIALECTS) == SPOT
    if not isinstance(text, str):
        raise InputError(f"a formula should be text, such as 'F goal', not {text!r}.")
    if len(text) > MAX_CHARACTERS:
        raise make_size_error(f"it has more than {MAX_CHARACTERS:,} characters")
    try:
        formula = (get_spot_parser() if is_spot else _get_parser()).parse(text)
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        at_end = token is not None and token.type == "$END"
        position = len(text.rstrip()) if at_end else error.pos_in_stream or 0
        if is_spot:
            expected = getattr(error, "expected", None) or getattr(error, "allowed", ())
            raise syntax_errors.make_spot_syntax_error(
                text, position, "QUOTED" in expected
            ) from None
        raise syntax_errors.make_syntax_error(text, position) from None
    assert isinstance(formula, Formula)
    atoms = tuple(dict.fromkeys(find_atoms(formula)))
    if len(atoms) > MAX_ATOMS:
        raise make_size_error(f"it has more than {MAX_ATOMS:,} atoms")
    return formula, atoms


class _TreeBuilder(Transformer[Token, Formula]):
    def name(self, parts: tuple[Token]) -> Formula:
        name = str(parts[0])
        return Formula(name) if name in CONSTANTS else Formula(ATOM, name=name)

    def prefix(self, parts: tuple[Token, Formula]) -> Formula:
        operator, operand = parts
        return apply_operator(_get_symbol(operator), operand)

    def infix(self, parts: tuple[Formula, Token, Formula]) -> Formula:
        left, operator, right = parts
        return apply_operator(_get_symbol(operator), left, right)


def _get_symbol(operator: Token) -> str:
    return _CANONICAL_SPELLINGS.get(operator, str(operator))


@cache
def _get_parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_TreeBuilder())
