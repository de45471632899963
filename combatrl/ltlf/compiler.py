"""Compiles a formula's text to an automaton: parsing, progression and minimisation."""

from functools import lru_cache

from combatrl.ltlf.automaton import Automaton
from combatrl.ltlf.formula import DEFAULT_DIALECT, DIALECTS
from combatrl.ltlf.minimisation import minimize_dfa
from combatrl.ltlf.progression import compute_progression
from combatrl.ltlf.syntax import parse_formula
from combatrl.validation.errors import match_choice


@lru_cache(maxsize=64)
def compile_formula(text: str, dialect: str = DEFAULT_DIALECT) -> Automaton:
    """Return the minimal complete DFA of the non-empty traces that satisfy an LTLf formula.

    With `dialect="spot"`, `text` is in Spot's notation, where a bare `X` is the weak next. Raises
    InputError if the formula is malformed or too large.
    """
    dialect = match_choice("dialect", dialect, DIALECTS)
    formula, atoms = parse_formula(text, dialect)
    table = minimize_dfa(compute_progression(formula, atoms))
    return Automaton(text, atoms, table.accepting, table.nodes, table.roots, dialect)
