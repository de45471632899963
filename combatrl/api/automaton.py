"""`describe_automaton`, the function behind `combatrl automaton`."""

import json
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from combatrl.api.paths import PathLike, parse_optional_path, parse_path_string
from combatrl.api.results import Result
from combatrl.evaluation.descriptions import describe_automaton_state
from combatrl.ltlf import Automaton, compile_formula
from combatrl.ltlf.drawing import save_drawing
from combatrl.ltlf.formula import DEFAULT_DIALECT, DIALECTS
from combatrl.ltlf.formula_files import is_formula_path, read_text
from combatrl.ltlf.reward_machine import RewardMachine
from combatrl.ltlf.reward_machine_files import SUFFIX, is_reward_machine, parse_reward_machine
from combatrl.ltlf.spot_grammar import LAST_IS_AN_ATOM
from combatrl.ltlf.traces import parse_trace, warn_of_unknown_atoms
from combatrl.validation.errors import InputError, SettingWarning, match_choice, prefix_errors
from combatrl.validation.paths import find_file

_MAX_TABLE_ROWS = 200


class AutomatonResult(Result):
    """An automaton's states and edges. With a trace, `result["holds"]` is its verdict."""

    def _format_lines(self) -> Iterator[str]:
        content = self._content
        state_count, edges = content["num_states"], content["edges"]
        yield content["formula"]
        yield (
            f"{state_count:,} state{'s' * (state_count != 1)}, {len(content['accepting']):,} "
            f"accepting, starting in 0. Fingerprint {content['fingerprint']}"
        )
        for state, file_id in enumerate(content.get("file_ids", ())):
            if file_id != state:
                meaning = (
                    "ends a failed episode" if file_id is None else f"is {file_id} in the file"
                )
                yield f"State {state} {meaning}."
        if edges and len(edges) > _MAX_TABLE_ROWS:
            yield f"Its {len(edges):,} edges are too many for a table; --json lists them."
        elif edges:
            yield from self._format_edges()
        if "trace" in content:
            yield from self._format_trace()

    def _format_edges(self) -> Iterator[str]:
        yield from ("", f"{'state':24}{'to':>4}  when")
        previous_source = None
        for edge in self._content["edges"]:
            source = self._format_state(edge["from"]) if edge["from"] != previous_source else ""
            reward = f"  (pays {edge['reward']:g})" if edge.get("reward") else ""
            yield f"{source:24}{edge['to']:4}  {edge['guard']}{reward}"
            previous_source = edge["from"]

    def _format_trace(self) -> Iterator[str]:
        content = self._content
        yield from ("", f"step  {'state':26}true atoms")
        for step_index, step in enumerate(content["trace"], 1):
            state = self._format_state(content["visited"][step_index])
            yield f"{step_index:4}  {state:26}{', '.join(step) or '-'}"
        yield from ("", f"The trace {'satisfies' if content['holds'] else 'violates'} the formula.")

    def _format_state(self, state: int) -> str:
        flags = state in self._content["accepting"], state in self._content["decided"]
        return f"{state:5} {describe_automaton_state(*flags)}"


def describe_automaton(
    formula: PathLike,
    *,
    dialect: str = DEFAULT_DIALECT,
    trace: str | Sequence[Collection[str]] | None = None,
    output_file: PathLike | None = None,
) -> AutomatonResult:
    """Describe a formula's minimal automaton, as `combatrl automaton` does.

    Args:
        formula: An LTLf formula, or a file that holds one or a reward machine.
        dialect: `default`, or `spot` for Spot's notation.
        trace: A trace to check: the true atoms of each step, or text such as `"a; a,b; ; b"`.
        output_file: Draw the automaton in this new .dot, .svg, .png or .pdf file.
    """
    automaton = _compile_argument(formula, dialect)
    content = _summarize_automaton(automaton)
    if trace is not None:
        text = trace if isinstance(trace, str) else json.dumps(trace, default=sorted)
        content |= _check_trace(automaton, text)
    if path := parse_optional_path("output_file", output_file):
        with prefix_errors(f"--out {output_file}"):
            save_drawing(automaton, path)
    return AutomatonResult(content)


def _compile_argument(formula: PathLike, dialect: str) -> Automaton:
    argument = parse_path_string("formula", formula)
    with prefix_errors("--dialect"):
        dialect = match_choice("dialect", dialect, DIALECTS)
    is_path = isinstance(formula, os.PathLike) or is_formula_path(argument)
    pattern = f"*{SUFFIX}" if argument.lower().endswith(SUFFIX) else "*.ltl*"
    text = read_text(find_file(argument, pattern=pattern)) if is_path else argument
    text = text.replace("{p}", "p").replace("{o}", "o")
    with prefix_errors(argument) if is_path else nullcontext():
        if is_path and (argument.lower().endswith(SUFFIX) or is_reward_machine(text)):
            if dialect != DEFAULT_DIALECT:
                raise InputError("--dialect applies to formulas, and this is a reward machine.")
            return parse_reward_machine(text.splitlines(), os.path.basename(argument))
        automaton = compile_formula(text, dialect)
    if "last" in automaton.atoms:
        warnings.warn(LAST_IS_AN_ATOM, SettingWarning, stacklevel=2)
    return automaton


def _summarize_automaton(automaton: Automaton) -> dict[str, Any]:
    machine = automaton if isinstance(automaton, RewardMachine) else None
    try:
        rows = machine.rewarded_edges if machine else automaton.edges()
        edges = [dict(zip(("from", "to", "guard", "reward"), row, strict=False)) for row in rows]
    except InputError as error:
        warnings.warn(str(error), SettingWarning, stacklevel=2)
        edges = None
    return {
        "formula": automaton.formula,
        "dialect": automaton.dialect,
        "atoms": automaton.atoms,
        "num_states": automaton.num_states,
        "accepting": automaton.accepting_states,
        "decided": automaton.decided_states,
        "fingerprint": automaton.fingerprint,
        "edges": edges,
        **({"file_ids": machine.file_ids, "potentials": machine.potentials} if machine else {}),
    }


def _check_trace(automaton: Automaton, text: str) -> dict[str, Any]:
    with prefix_errors("--trace"):
        trace = parse_trace(text, automaton.dialect)
    warn_of_unknown_atoms(trace, automaton.atoms)
    states = automaton.run(trace)
    return {"trace": trace, "visited": states, "holds": automaton.accepting[states[-1]]}
