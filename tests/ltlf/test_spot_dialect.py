import random
import re

import pytest

from combatrl import InputError
from combatrl.ltlf import compile_formula, to_digraph
from combatrl.ltlf.syntax import parse_formula

LEAVES = {"a": "a", "Up": "Up", '"F c"': "F c", "1": True, "TRUE": True, "0": False, "false": False}
UNARY = {"!": ["!", "~"], "X": ["X"], "X[!]": ["X[!]"], "F": ["F", "<>"], "G": ["G", "[]"]}
#: Spellings by operator, in order of rising precedence, as `ltlfilt -p` of Spot 2.16 shows it.
BINARY = [
    {"->": ["->", "=>", "-->"], "<->": ["<->", "<=>", "<-->"]},
    {"|": ["|", "||", "\\/", "+"]},
    {"xor": ["xor", "^"]},
    {"&": ["&", "&&", "/\\", "*"]},
    {"U": ["U"], "R": ["R", "V"], "W": ["W"], "M": ["M"]},
]
RIGHT_ASSOCIATIVE_LEVELS = (0, 4)


def evaluate_formula(tree, trace):
    """Evaluate `tree` at the first step of `trace`, from the definitions of the operators."""
    operator, *operands = tree
    if not operands:
        return LEAVES[operator] is True or LEAVES[operator] in trace[0]
    suffixes = [trace[index:] for index in range(len(trace))]
    f, g = ([evaluate_formula(operands[side], suffix) for suffix in suffixes] for side in (0, -1))
    until = any(g[index] and all(f[:index]) for index in range(len(trace)))
    strong_release = any(f[index] and all(g[: index + 1]) for index in range(len(trace)))
    return {
        **{"!": not f[0], "X": all(f[1:2]), "X[!]": any(f[1:2]), "F": any(f), "G": all(f)},
        **{"U": until, "W": until or all(f), "M": strong_release, "R": strong_release or all(g)},
        **{"&": f[0] and g[0], "|": f[0] or g[0], "xor": f[0] != g[0]},
        **{"->": not f[0] or g[0], "<->": f[0] == g[0]},
    }[operator]


def generate_formula(rng, depth, min_level=0):
    """Return a random tree, and its text with only the parentheses that precedence requires."""
    if depth == 0:
        leaf = rng.choices(list(LEAVES), [4, 4, 4, 0.3, 0.3, 0.3, 0.3])[0]
        return (leaf,), leaf
    if rng.random() < 0.4:
        operator = rng.choice(list(UNARY))
        tree, text = generate_formula(rng, depth - 1, len(BINARY))
        return (operator, tree), rng.choice(UNARY[operator]) + " " * text[0].isdigit() + text
    level = rng.randrange(len(BINARY))
    operator, is_right = rng.choice(list(BINARY[level])), level in RIGHT_ASSOCIATIVE_LEVELS
    left, left_text = generate_formula(rng, depth - 1, level + is_right)
    right, right_text = generate_formula(rng, depth - 1, level + (not is_right))
    text = f"{left_text} {rng.choice(BINARY[level][operator])} {right_text}"
    return (operator, left, right), f"({text})" if level < min_level else text


def test_random_formulas_agree_with_the_trace_semantics():
    rng = random.Random(0)
    for _ in range(300):
        tree, text = generate_formula(rng, rng.randint(1, 3))
        automaton = compile_formula(text, dialect="spot")
        for _ in range(8):
            trace = [rng.sample(["a", "Up", "F c"], rng.randint(0, 3)) for _ in range(4)]
            trace = trace[: rng.randint(1, 4)]
            assert automaton.accepts(trace) == evaluate_formula(tree, trace), (text, trace)


def test_a_bare_next_is_weak_only_in_spot():
    assert compile_formula("G(a -> X b)", dialect="spot").accepts([["a"]])
    assert not compile_formula("G(a -> X b)").accepts([["a"]])
    assert compile_formula("G(a -> X b) & X[!] c", dialect="spot").accepts([[], ["a", "c"]])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GFa & Fb", "G F a & F b"),
        ("a UXb", "a U WX b"),
        ("X[]a", "WX G a"),
        ("X[2!]a", "X X a"),
        ("F[1:2]a", "WX(a | WX a)"),
        ("G[0..1!]a", "a & X a"),
        ("F[1:]a", "WX F a"),
        ("a=0 /* comment */ U b=1", "!a U b"),
        ("□(a → ◇¬b)", "G(a -> F !b)"),
    ],
)
def test_equivalent_formula_in_the_default_dialect(text, expected):
    assert parse_formula(text, "spot") == parse_formula(expected)


def test_atoms_are_those_that_spot_reads():
    automaton = compile_formula('aUb & F1 & Goal & last & "true" & "|" & x.y & True_x', "spot")
    assert automaton.atoms == ("aUb", "F1", "oal", "last", "true", "|", "x.y", "True_x")
    assert not compile_formula('"true"', "spot").accepts([[]])


def test_guards_quote_atoms_that_need_it():
    automaton = compile_formula('"F a" & Up', "spot")
    assert (0, 2, '"F a" & Up') in automaton.edges()
    assert r'label="\"F a\" & Up"' in to_digraph(automaton).source


def test_nested_bounds_compile_in_linear_time():
    assert compile_formula("F[0:4!]" * 20 + "a", "spot").num_states == 83


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a &", "column 4: an atom or '(' should follow"),
        ("G(a", "')' is missing"),
        ("a)", "closes nothing"),
        ("a\n& b c", "column 5 of line 2: with `dialect: spot`, expected one of U R W M"),
        ("U & a", "expected an atom"),
        ("WX a", "the weak next is 'X'"),
        ("F[3:1]a", "n <= m"),
        ("F[2]a", "F[n:m]"),
        ("X[999999999999]a", "too large"),
    ],
)
def test_malformed_spot_formula(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        compile_formula(text, "spot")


@pytest.mark.parametrize(
    "text",
    [
        "[] a",
        "<>a",
        "a W b",
        "a M b",
        "a V b",
        "a xor b",
        "Fb",
        "Xb",
        "X[!] a",
        "X[2] a",
        '"a"',
        "1",
    ],
)
def test_the_default_dialect_points_to_spot_and_never_suggests_a_stronger_next(text):
    with pytest.raises(InputError, match="`dialect: spot`"):
        compile_formula(text)
    with pytest.raises(InputError, match="`dialect: spot`") as caught:
        compile_formula(f"G(a -> X b) & {text}")
    assert not re.search("write|put spaces", str(caught.value), re.IGNORECASE)
