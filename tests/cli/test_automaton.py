import json
import os
from pathlib import Path

import pytest

FORMULA = "F goal & G !crash"


def make_conjunction(count):
    return " & ".join(f"F a{i}" for i in range(count))


@pytest.fixture
def install_dot(tmp_path, monkeypatch):
    """Hide any real `dot`, and return a function that installs a shell script as `dot`."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory))

    def install_script(script):
        (directory / "dot").write_text(f"#!/bin/sh\n{script}\n")
        (directory / "dot").chmod(0o755)

    return install_script


def test_prints_the_edge_table_and_the_trace(run):
    completed = run("automaton", FORMULA, "--trace", "; goal; goal,crash")
    assert (completed.code, completed.err) == (3, "")
    assert completed.out.splitlines() == [
        "F goal & G !crash",
        "3 states, 1 accepting, starting in 0. Fingerprint 34aeef9dd6124eff",
        "",
        "state                     to  when",
        "    0 rejects              0  !goal & !crash",
        "                           1  crash",
        "                           2  goal & !crash",
        "    1 rejects for good     1  true",
        "    2 accepts              1  crash",
        "                           2  !crash",
        "",
        "step  state                     true atoms",
        "   1      0 rejects             -",
        "   2      2 accepts             goal",
        "   3      1 rejects for good    goal, crash",
        "",
        "The trace violates the formula.",
    ]


@pytest.mark.parametrize("trace", ["a; a,b; ; b", "a;a b;;b", '[["a"],["a","b"],[],["b"]]'])
def test_json_output_for_each_trace_syntax(run, trace):
    result = run("automaton", "a U b", "--trace", trace, "--json").json
    assert result["trace"] == [["a"], ["a", "b"], [], ["b"]]
    assert (result["visited"], result["holds"]) == ([0, 0, 2, 2, 2], True)
    assert (result["num_states"], result["accepting"], result["decided"]) == (3, [2], [1, 2])
    assert result["edges"][0] == {"from": 0, "to": 0, "guard": "a & !b"}


def test_the_empty_trace_violates_every_formula(run):
    completed = run("automaton", "true", "--trace", "[]", "--json")
    assert (completed.code, json.loads(completed.out)["holds"]) == (3, False)


def test_a_misspelt_atom_in_the_trace_warns(run):
    completed = run("automaton", FORMULA, "--trace", "goal; crsh")
    assert completed.code == 0
    assert "warning:" in completed.err
    assert "'crsh'. Did you mean 'crash'?" in completed.err


@pytest.mark.parametrize(
    "trace",
    ["", "a; !b", "A", "true", '["a"]', "[[a]]", "[[1]]", '[{"a": false}]', "[" * 5000],
    ids=lambda trace: trace[:20],
)
def test_an_invalid_trace_is_rejected_before_anything_is_written(run, trace):
    completed = run("automaton", "F a", "--trace", trace, "--out", "a.dot")
    assert (completed.code, completed.out, os.listdir()) == (2, "", [])
    assert completed.err.startswith("error: --trace:")


def test_an_invalid_formula_exits_with_2(run):
    completed = run("automaton", "a and b")
    assert (completed.code, completed.out) == (2, "")
    assert "column 3" in completed.err


def test_a_large_automaton_is_summarised_and_still_checks_traces(run):
    assert "243 edges are too many for a table" in run("automaton", make_conjunction(5)).out
    completed = run(
        "automaton", make_conjunction(9), "--trace", "a0 a1 a2 a3; a4 a5 a6 a7 a8", "--json"
    )
    assert (completed.json["num_states"], completed.json["edges"], completed.json["holds"]) == (
        512,
        None,
        True,
    )
    assert "more than 10,000 edges" in completed.err


@pytest.mark.usefixtures("install_dot")
def test_dot_output_needs_no_graphviz_and_is_never_overwritten(run):
    assert run("automaton", FORMULA, "--out", "new/a.dot").code == 0
    repeated = run("automaton", "F other", "--out", "new/a.dot")
    assert repeated.code == 2
    assert "already exists" in repeated.err
    assert f'label="{FORMULA}"' in Path("new/a.dot").read_text()


@pytest.mark.usefixtures("install_dot")
@pytest.mark.parametrize(
    ("formula", "name", "message"),
    [
        (FORMULA, "a.svg", "Install it, or use .dot"),
        (FORMULA, "a.txt", "should end in one of .dot"),
        (make_conjunction(7), "a.png", "too long to lay out"),
    ],
)
def test_a_failed_drawing_leaves_no_file(run, formula, name, message):
    completed = run("automaton", formula, "--out", name)
    assert (completed.code, os.listdir()) == (2, ["bin"])
    assert message in completed.err


def test_an_image_file_holds_the_output_of_dot(run, install_dot):
    install_dot('while read -r line; do :; done; echo "$@"')
    assert run("automaton", FORMULA, "--out", "a.PDF").code == 0
    assert "-Tpdf" in Path("a.PDF").read_text()


def test_a_dot_error_is_reported_and_leaves_no_file(run, install_dot):
    install_dot("while read -r line; do :; done; echo half; echo no fonts >&2; exit 1")
    completed = run("automaton", FORMULA, "--out", "a.png")
    assert (completed.code, os.listdir()) == (1, ["bin"])
    assert "no fonts" in completed.err


def test_a_benchmark_file_is_read_in_its_dialect(run):
    Path("goal.ltlf").write_bytes(b'\xef\xbb\xbfG(Req -> X ack)\r\n && X[!] "c d"\r\n')
    completed = run(
        "automaton", "goal.ltlf", "--dialect", "spot", "--trace", '; Req,"c d"', "--json"
    )
    assert (completed.code, completed.json["atoms"]) == (0, ["Req", "ack", "c d"])
    rejected = run("automaton", "goal.ltlf")
    assert (rejected.code, "goal.ltlf: bad formula at column 3 of line 1" in rejected.err) == (
        2,
        True,
    )
    assert "--dialect spot" in rejected.err
    assert "Did you mean 'goal.ltlf'" in run("automaton", "gaol.ltlf", "--dialect", "spot").err
    assert "Did you mean 'spot'" in run("automaton", "a", "--dialect", "spto").err
