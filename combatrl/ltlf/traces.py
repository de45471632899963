"""Parses traces from the command line."""

import json
import re
import warnings
from collections.abc import Sequence

from combatrl.ltlf.formula import CONSTANTS, DEFAULT_DIALECT, NAME, SPOT
from combatrl.validation.errors import InputError, SettingWarning, make_unknown_name_error

_FORMAT_HINT = """Write a trace as "a; a,b; ; b" or as '[["a"], ["a", "b"], [], ["b"]]'."""


def parse_trace(text: str, dialect: str = DEFAULT_DIALECT) -> list[list[str]]:
    """Return the true atoms of each step, from JSON or from steps separated by `;`."""
    if not text.strip():
        raise InputError(f"it is empty. {_FORMAT_HINT}")
    if text.lstrip().startswith("["):
        trace = _parse_json_trace(text)
    else:
        trace = [[]]
        for token in re.findall(r'"[^"]+"|[^\s,;]+|;' if dialect == SPOT else r"[^\s,;]+|;", text):
            if token == ";":
                trace.append([])
            else:
                trace[-1].append(token.strip('"') if dialect == SPOT else token)
    for step_number, step in enumerate(trace, 1):
        for name in step:
            if not isinstance(name, str) or not _is_atom(name, dialect):
                case = ", in lower case" * (dialect != SPOT)
                raise InputError(
                    f"{name!r} in step {step_number} is not an atom. "
                    f"A step lists only the atoms that are true{case}. {_FORMAT_HINT}"
                )
    return trace


def warn_of_unknown_atoms(trace: list[list[str]], atoms: Sequence[str]) -> None:
    for name in dict.fromkeys(name for step in trace for name in step):
        if name not in atoms:
            error = make_unknown_name_error("atom", name, atoms)
            message = f"the trace has an atom that the formula ignores: {error}"
            warnings.warn(message, SettingWarning, stacklevel=2)


def _is_atom(name: str, dialect: str) -> bool:
    if dialect == SPOT:
        # Any text can be a quoted atom, but these are far more likely to be operators.
        return not name.startswith(("!", "~", "&", "|"))
    return bool(NAME.fullmatch(name)) and name not in CONSTANTS


def _parse_json_trace(text: str) -> list[list[str]]:
    try:
        trace = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"it is not valid JSON. {_FORMAT_HINT}") from None
    if not all(isinstance(step, list) for step in trace):
        raise InputError(f"each step should be a list of its true atoms. {_FORMAT_HINT}")
    return trace
