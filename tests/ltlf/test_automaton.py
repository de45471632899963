import dataclasses
import pickle

import pytest

from combatrl import InputError
from combatrl.ltlf import compile_formula, to_digraph
from combatrl.ltlf.guards import TOO_LONG


@pytest.fixture
def reach_avoid_automaton():
    return compile_formula("F goal & G !crash")


def test_all_fields_of_a_small_automaton(reach_avoid_automaton):
    assert reach_avoid_automaton.atoms == ("goal", "crash")
    assert reach_avoid_automaton.accepting == (False, False, True)
    assert reach_avoid_automaton.nodes == ((1, ~0, ~1), (1, ~2, ~1), (0, 0, 1))
    assert reach_avoid_automaton.roots == (2, ~1, 1)
    assert reach_avoid_automaton.decided == (False, True, False)
    assert reach_avoid_automaton.distances == (1, None, 0)
    assert reach_avoid_automaton.edges() == [
        (0, 0, "!goal & !crash"),
        (0, 1, "crash"),
        (0, 2, "goal & !crash"),
        (1, 1, "true"),
        (2, 1, "crash"),
        (2, 2, "!crash"),
    ]


def test_atoms_that_simplify_away_are_still_listed():
    automaton = compile_formula("(b | !b) & F a")
    assert automaton.atoms == ("b", "a")
    assert automaton.nodes == ((1, ~0, ~1),)


def test_a_trace_may_be_any_iterables_and_hold_other_atoms(reach_avoid_automaton):
    assert reach_avoid_automaton.run(iter([(), {"goal", "rain"}, iter(["crash"])])) == [0, 0, 2, 1]


def test_a_mapping_gives_each_atom_its_value(reach_avoid_automaton):
    assert reach_avoid_automaton.accepts([{"goal": True, "crash": False}])


@pytest.mark.parametrize("step", ["goal", b"goal", None, [True, False], [["goal"]]])
def test_malformed_step_raises(reach_avoid_automaton, step):
    with pytest.raises(InputError, match="should list its true atoms"):
        reach_avoid_automaton.accepts([step])


@pytest.mark.parametrize("state", [-1, 3])
def test_out_of_range_state_raises(reach_avoid_automaton, state):
    with pytest.raises(InputError, match="from 0 to 2"):
        reach_avoid_automaton.step(state, [])


def test_automaton_is_cached_immutable_and_picklable(reach_avoid_automaton):
    assert compile_formula(reach_avoid_automaton.formula) is reach_avoid_automaton
    assert pickle.loads(pickle.dumps(reach_avoid_automaton)) == reach_avoid_automaton
    with pytest.raises(dataclasses.FrozenInstanceError):
        reach_avoid_automaton.roots = ()


def test_a_guard_drops_redundant_terms():
    assert compile_formula("a & b | !a & c | b & c").edges()[1] == (0, 2, "(a & b) | (!a & c)")


def test_a_guard_is_a_product_of_sums_where_that_is_shorter():
    automaton = compile_formula(" & ".join(f"G(a{i} -> b{i})" for i in range(20)))
    assert automaton.edges()[0] == (0, 1, " & ".join(f"(!a{i} | b{i})" for i in range(20)))


def test_a_guard_may_hold_every_atom():
    text = " & ".join(f"a{i}" for i in range(1000))
    assert compile_formula(text).edges()[1] == (0, 2, text)


def test_a_parity_guard_is_abbreviated():
    parity = "".join(f"a{i} <-> (" for i in range(40)) + "z" + ")" * 40
    assert compile_formula(parity).edges()[:2] == [(0, 1, TOO_LONG), (0, 2, TOO_LONG)]


def test_too_many_edges_raise():
    with pytest.raises(InputError, match="more than 10,000 edges"):
        compile_formula(" & ".join(f"F a{i}" for i in range(9))).edges()


def test_the_graph_marks_the_start_and_the_accepting_states(reach_avoid_automaton):
    lines = [line.strip() for line in to_digraph(reach_avoid_automaton).source.splitlines()]
    assert set(lines) >= {
        "graph [rankdir=LR]",
        "start -> 0",
        "1 [shape=circle]",
        "2 [shape=doublecircle]",
        '0 -> 2 [label="goal & !crash"]',
    }


@pytest.mark.parametrize(
    ("title", "label"),
    [
        ("<script>", '"<script>"'),
        ('say "hi"', r'"say \"hi\""'),
        ("\\N\\", r'"\\N\\"'),
        (r"\" x", r'"\\\" x"'),
        ("a & b &lt;", '"a & b &amp;lt;"'),
    ],
)
def test_title_is_escaped(reach_avoid_automaton, title, label):
    assert f"label={label} " in to_digraph(reach_avoid_automaton, title).source
