"""Linear temporal logic on finite traces (LTLf): from a formula's text to its minimal DFA."""

from combatrl.ltlf.automaton import Automaton
from combatrl.ltlf.compiler import compile_formula
from combatrl.ltlf.drawing import to_digraph

__all__ = ["Automaton", "compile_formula", "to_digraph"]
