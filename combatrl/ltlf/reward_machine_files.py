"""Parses the file format of RodrigoToroIcarte/reward_machines. Nothing in a file is evaluated."""

import re
import reprlib
from collections.abc import Callable, Sequence

from combatrl.ltlf.limits import MAX_EDGES
from combatrl.ltlf.reward_machine import Edge, Guard, RewardMachine, build_reward_machine
from combatrl.validation.errors import InputError, prefix_errors

MAX_REWARD = 1e6
#: Compiling a guard recurses once for each atom.
MAX_MACHINE_ATOMS = 200
SUFFIX = ".rm"

_STATE = r"\s*(\d{1,9})\s*"
_TERMINAL_STATES = re.compile(rf"\[(?:{_STATE},)*(?:{_STATE}|\s*)\]")
_EDGE = re.compile(rf"""\({_STATE},{_STATE},\s*(?:'([^']*)'|"([^"]*)")\s*,(.*)\)""")
_REWARD = re.compile(r"ConstantRewardFunction\s*\((.*)\)", re.IGNORECASE)
_LITERAL = re.compile(r"(!?)\s*((?:\w|\{[po]\})+)")
_CONSTANTS = {"true": True, "false": False}


def is_reward_machine(text: str) -> bool:
    """Return whether `text` starts as a machine does, and no formula can."""
    lines = [line for _, line in _strip_comments(text.splitlines())]
    return len(lines) > 1 and lines[0].isdecimal() and lines[1].startswith(("[", "("))


def parse_reward_machine(
    lines: Sequence[str], name: str, resolve_atom: Callable[[str], str] = str
) -> RewardMachine:
    """`resolve_atom` returns the label that an atom stands for, or raises InputError."""
    content = _strip_comments(lines)
    if not 3 <= len(content) <= MAX_EDGES + 2:
        raise InputError(
            "a reward machine has a line for the initial state, one for the terminal states, and "
            f"one for each of 1 to {MAX_EDGES:,} edges; got {len(content):,} in all."
        )
    (initial_line_number, initial_line), (terminal_line_number, terminal_line), *edge_lines = (
        content
    )
    with prefix_errors(f"line {initial_line_number}"):
        initial_id = int(_match_line(_STATE, initial_line, "the initial state, such as 0")[1])
    with prefix_errors(f"line {terminal_line_number}"):
        _match_line(_TERMINAL_STATES, terminal_line, "the terminal states, such as [2] or []")
        terminal_ids = set(map(int, re.findall(r"\d+", terminal_line)))
        if initial_id in terminal_ids:
            raise InputError(f"the initial state {initial_id} cannot be terminal.")
    edges, atoms = {}, set[str]()
    for line_number, line in edge_lines:
        with prefix_errors(f"line {line_number}"):
            edges[line_number] = edge = _parse_edge(line, resolve_atom)
            atoms |= {atom for term in edge.guard for atom, _ in term}
            if len(atoms) > MAX_MACHINE_ATOMS:
                raise InputError(f"a reward machine may use at most {MAX_MACHINE_ATOMS} labels.")

    defined_ids = terminal_ids | {edge.source for edge in edges.values()}
    targets = {n: edge.target for n, edge in edges.items() if edge.source not in terminal_ids}
    for line_number, state_id in ({initial_line_number: initial_id} | targets).items():
        if state_id not in defined_ids:
            raise InputError(
                f"line {line_number}: state {state_id} has no edge of its own, and is not among "
                f"the terminal states of line {terminal_line_number}."
            )
    return build_reward_machine(name, initial_id, terminal_ids, list(edges.values()))


def _strip_comments(lines: Sequence[str]) -> list[tuple[int, str]]:
    """Return the lines that have content, with their numbers from 1."""
    stripped = (line.partition("#")[0].strip() for line in lines)
    return [(line_number, line) for line_number, line in enumerate(stripped, 1) if line]


def _match_line(pattern: re.Pattern[str] | str, text: str, expected: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text)):
        raise InputError(f"expected {expected}; got {reprlib.Repr(maxstring=80).repr(text)}.")
    return match


def _parse_edge(line: str, resolve_atom: Callable[[str], str]) -> Edge:
    match = _match_line(_EDGE, line, "an edge, such as (0,1,'a&!b',ConstantRewardFunction(1))")
    source, target, single_quoted, double_quoted, reward_text = match.groups()
    value = _match_line(_REWARD, reward_text.strip(), "ConstantRewardFunction(NUMBER)")[1]
    try:
        reward = float(value)
    except ValueError:
        raise InputError(f"the reward must be a number; got {reprlib.repr(value)}.") from None
    if not abs(reward) <= MAX_REWARD:
        raise InputError(f"the reward must be within ±{MAX_REWARD:,.0f}; got {reward}.")
    guard = _parse_guard(single_quoted or double_quoted or "", resolve_atom)
    return Edge(int(source), int(target), guard, reward)


def _parse_guard(text: str, resolve_atom: Callable[[str], str]) -> Guard:
    expected = "an atom, True or False between the operators !, & and | (without parentheses)"
    terms = []
    for product in text.split("|"):
        literals, is_satisfiable = [], True
        for literal in product.split("&"):
            negation, atom = _match_line(_LITERAL, literal.strip(), expected).groups()
            if atom.lower() in _CONSTANTS:
                is_satisfiable &= _CONSTANTS[atom.lower()] != bool(negation)
            else:
                literals.append((resolve_atom(atom), not negation))
        if is_satisfiable:
            terms.append(literals)
    return terms
