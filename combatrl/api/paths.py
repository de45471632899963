"""Parses path arguments, and checks that an output would replace none of the user's files."""

import os
from pathlib import Path
from typing import Any

from combatrl.reports.layout import REPORT_ENTRIES
from combatrl.validation.errors import InputError

#: A `Run` is path-like too.
PathLike = str | os.PathLike[str]


def parse_path_string(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a string, a path or a Run; got {value!r}.")
    return os.fspath(value)


def parse_path(name: str, value: Any) -> Path:
    return Path(parse_path_string(name, value)).expanduser()


def parse_optional_path(name: str, value: Any) -> Path | None:
    return None if value is None else parse_path(name, value)


def check_new_file(path: Path, flag: str = "--out") -> None:
    if any(parent.is_file() for parent in path.parents):
        raise InputError(
            f"{flag} {path.parent}: must be a directory, but it or a parent is a file."
        )
    if path.exists():
        raise InputError(f"{path} already exists. Choose another {flag}.")


def check_output_directories(
    output_directory: Path | None, report_directory: Path | None, result_file: str
) -> None:
    """Check the outputs of a command that saves policies, and so needs a directory of its own."""
    if output_directory:
        check_new_file(output_directory / result_file)
        if any(output_directory.glob("*")):
            raise InputError(f"{output_directory} is not empty. Choose another --out.")
    if report_directory:
        check_report_directory(report_directory, result_file)
        if output_directory and output_directory.resolve() == report_directory.resolve():
            raise InputError(f"--out and --report must be different; both are {report_directory}.")


def check_report_directory(directory: Path, result_file: str, flag: str = "--report") -> None:
    """`directory` may hold other files, but none that a report writes."""
    for name in (*REPORT_ENTRIES, result_file):
        check_new_file(directory / name, flag)
