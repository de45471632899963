import itertools
import json
import os
import random
import subprocess
import sys

import pytest

from combatrl import InputError
from combatrl.ltlf import compile_formula

LETTERS = [set(atoms) for size in range(4) for atoms in itertools.combinations("abc", size)]


def evaluate_formula(formula, trace, i=0):
    """Evaluate `formula` at step `i` of `trace`, from the definitions of the operators."""
    later, final = range(i, len(trace)), i == len(trace) - 1
    match formula:
        case "true" | "false":
            return formula == "true"
        case "last":
            return final
        case str():
            return formula in trace[i]
        case "!", f:
            return not evaluate_formula(f, trace, i)
        case "X", f:
            return not final and evaluate_formula(f, trace, i + 1)
        case "WX", f:
            return final or evaluate_formula(f, trace, i + 1)
        case "F", f:
            return any(evaluate_formula(f, trace, j) for j in later)
        case "G", f:
            return all(evaluate_formula(f, trace, j) for j in later)
        case "U", f, g:
            return any(
                evaluate_formula(g, trace, j)
                and all(evaluate_formula(f, trace, k) for k in range(i, j))
                for j in later
            )
        case "R", f, g:
            return not evaluate_formula(("U", ("!", f), ("!", g)), trace, i)
    f, g = (evaluate_formula(operand, trace, i) for operand in formula[1:])
    return {"&": f and g, "|": f or g, "->": not f or g, "<->": f == g}[formula[0]]


def generate_formula(rng, depth):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice([*"aaabbbccc", "true", "false", "last"])
    if rng.random() < 0.5:
        return rng.choice(["!", "X", "WX", "F", "F", "G", "G"]), generate_formula(rng, depth - 1)
    operator = rng.choice(["&", "&", "|", "|", "->", "<->", "U", "U", "R"])
    return operator, generate_formula(rng, depth - 1), generate_formula(rng, depth - 1)


def format_formula(formula):
    if isinstance(formula, str):
        return formula
    operator, *operands = formula
    *left, right = (f"({format_formula(operand)})" for operand in operands)
    return " ".join([*left, operator, right])


def join_pattern(pattern, count, operator="&"):
    return f" {operator} ".join(pattern.format(i=i) for i in range(count))


@pytest.fixture(scope="module")
def formulas():
    rng = random.Random(0)
    return [generate_formula(rng, depth=rng.randint(2, 4)) for _ in range(400)]


def test_reference_verdicts_and_sizes(reference):
    lines = (reference / "ltlf" / "formulas.jsonl").read_text().splitlines()
    assert len(lines) == 200
    for record in map(json.loads, lines):
        automaton = compile_formula(record["formula"])
        assert automaton.num_states == record["states"], record["formula"]
        for case in record["traces"]:
            assert automaton.accepts(case["trace"]) == case["holds"], (record["formula"], case)


def test_random_formulas_agree_with_the_trace_semantics(formulas):
    rng = random.Random(1)
    for formula in formulas:
        automaton = compile_formula(format_formula(formula))
        assert not automaton.accepts([])
        for _ in range(40):
            trace = rng.choices(LETTERS, k=rng.randint(1, 7))
            assert automaton.accepts(trace) == evaluate_formula(formula, trace), (automaton, trace)


def test_states_are_breadth_first_and_no_two_are_equivalent(formulas):
    for formula in formulas:
        automaton = compile_formula(format_formula(formula))
        letters = [
            list(itertools.compress(automaton.atoms, values))
            for values in itertools.product([False, True], repeat=len(automaton.atoms))
        ]
        states = range(automaton.num_states)
        transitions = [[automaton.step(state, letter) for letter in letters] for state in states]
        reached = [0]
        for state in reached:
            reached += [
                target for target in dict.fromkeys(transitions[state]) if target not in reached
            ]
        assert reached == list(states), automaton

        pairs = itertools.product(states, states)
        equivalent = {(p, q) for p, q in pairs if automaton.accepting[p] == automaton.accepting[q]}
        while distinguishable := {
            (p, q)
            for p, q in equivalent
            if not equivalent.issuperset(zip(transitions[p], transitions[q], strict=True))
        }:
            equivalent -= distinguishable
        assert len(equivalent) == automaton.num_states, automaton


def test_distances_and_decided_agree_with_a_search(formulas):
    for formula in formulas[:150]:
        automaton = compile_formula(format_formula(formula))
        for state in range(automaton.num_states):
            steps_to, queue = {state: 0}, [state]
            for source in queue:
                for target in {automaton.step(source, letter) for letter in LETTERS} - {*steps_to}:
                    steps_to[target] = steps_to[source] + 1
                    queue.append(target)
            accepting_distances = [
                steps for target, steps in steps_to.items() if automaton.accepting[target]
            ]
            assert automaton.distances[state] == min(accepting_distances, default=None)
            assert automaton.decided[state] == (len(accepting_distances) in (0, len(steps_to)))


def test_guards_hold_for_exactly_the_letters_of_their_edges(formulas):
    for formula in formulas[:150]:
        automaton = compile_formula(format_formula(formula))
        for source, target, guard in automaton.edges():
            for letter in LETTERS:
                taken = automaton.step(source, letter) == target
                assert compile_formula(guard).accepts([letter]) == taken


# Saved policies observe state ids, so these must never change.
PINNED = {
    "F goal & G !crash": "34aeef9dd6124eff",
    "a U b": "aa05c77dc9f0f0ca",
    "G(a -> X b)": "1b57db21f6107221",
    "F a & F b & G !c": "5f0b16e1cc1033a8",
}


@pytest.mark.parametrize("hash_seed", ["0", "1", "4242"])
def test_new_process_gives_pinned_fingerprints_without_large_imports(hash_seed):
    script = f"""
import sys
from combatrl.ltlf import compile_formula
print(*(compile_formula(text).fingerprint for text in {list(PINNED)}))
print(*{{"graphviz", "numba", "numpy", "ray", "torch"}} & set(sys.modules))
"""
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == list(PINNED.values())


def test_renaming_atoms_keeps_the_state_ids():
    first, second = compile_formula("F a & (b U c)"), compile_formula("F z & (y U x)")
    assert (first.accepting, first.nodes, first.roots) == (
        second.accepting,
        second.nodes,
        second.roots,
    )
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    ("text", "states"),
    [
        pytest.param(join_pattern("F a{i}", 12), 4096, id="twelve goals"),
        pytest.param(join_pattern("a{i}", 1000, "|"), 3, id="long disjunction"),
        pytest.param(
            "(" * 899 + "z & " + join_pattern("a{i})", 899), 3, id="bracketed conjunction"
        ),
        pytest.param(join_pattern("G a{i}", 1000), 3, id="invariants"),
        pytest.param(join_pattern("G(a{i} -> b{i})", 500), 3, id="rules"),
        pytest.param(join_pattern("G(a{i} -> F b)", 200), 3, id="responses"),
        pytest.param(
            join_pattern("GF a{i}", 50) + " & " + join_pattern("FG b{i}", 50), 2, id="last step"
        ),
        pytest.param(join_pattern("a{i}", 30, "U"), 31, id="untils"),
        pytest.param(join_pattern("a{i}", 30, "R"), 32, id="releases"),
        pytest.param(join_pattern("F(a{i}", 50, "& X") + ")" * 50, 51, id="sequence"),
        pytest.param("X " * 500 + "a", 503, id="deepest nesting"),
        pytest.param("(" * 5000 + "a" + ")" * 5000, 3, id="brackets"),
    ],
)
def test_large_tractable_formulas_compile(text, states):
    assert compile_formula(text).num_states == states


@pytest.mark.parametrize(
    ("text", "excess"),
    [
        pytest.param("a & " * 20_000 + "a", "50,000 characters", id="length"),
        pytest.param(join_pattern("a{i}", 1001), "1,000 atoms", id="atoms"),
        pytest.param("!" * 501 + "a", "500 deep", id="prefixes"),
        pytest.param("a U " * 5000 + "a", "500 deep", id="infixes"),
        pytest.param("F(a & " + "X " * 30 + "b)", "20,000 states", id="states"),
        pytest.param(join_pattern("F a{i}", 40), "400,000 steps", id="diagrams"),
        pytest.param(
            "X " * 400 + f"({join_pattern('F a{i}', 11)})", "2,000,000 steps", id="minimising"
        ),
    ],
)
def test_formula_exceeding_a_limit_raises(text, excess):
    with pytest.raises(InputError, match=f"too large.*{excess}"):
        compile_formula(text)
