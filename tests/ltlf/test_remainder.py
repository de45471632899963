from itertools import product

import pytest

from combatrl.ltlf import compile_formula
from combatrl.ltlf.remainder import describe_state, format_remainder

LETTERS = [[], ["a"], ["b"], ["a", "b"]]


def test_the_remainder_omits_what_is_done():
    automaton = compile_formula("F(coffee & F office) & G !plant")
    state = automaton.run([["coffee"]])[-1]
    assert format_remainder(automaton, 0) == "F(coffee & F office) & G !plant"
    assert describe_state(automaton, state) == f"state {state}, where `F office & G !plant` remains"


def test_a_large_formula_is_named_by_its_state():
    assert describe_state(compile_formula("F[0:90] a", "spot"), 2) == "state 2"


@pytest.mark.parametrize(
    ("formula", "dialect"),
    [
        ("G(a -> X b) & F(b & last)", "default"),
        ("(a U b) <-> WX(b R !a)", "default"),
        ('(a W X[!] b) xor (b M X "a")', "spot"),
    ],
)
def test_the_remainder_accepts_the_continuations_of_its_state(formula, dialect):
    automaton = compile_formula(formula, dialect)
    traces = [trace for length in (1, 2, 3) for trace in product(LETTERS, repeat=length)]
    for state, prefix in {automaton.run(trace)[-1]: trace for trace in traces}.items():
        remainder = compile_formula(format_remainder(automaton, state), dialect)
        for trace in traces:
            assert remainder.accepts(trace) == automaton.accepts(prefix + trace)
