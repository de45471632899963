"""Prints a command's result: text on stdout, or JSON there and the text on stderr."""

import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from combatrl.reports.layout import REPORT_PAGE_FILE
from combatrl.system.stop_signals import INTERRUPTED
from combatrl.validation.json_files import format_json

if TYPE_CHECKING:
    from combatrl.api.results import Result
    from combatrl.api.sweep import SweepResult
    from combatrl.api.training import TrainingResult


def _print_output(content: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    for line in lines:
        print(line, file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print(format_json(content))


def run_and_print[R: Result](
    function: Callable[[], R], as_json: bool, report: Path | None = None
) -> R:
    # Ray's libraries and users' code print, and stdout is reserved for the result.
    with redirect_stdout(sys.stderr):
        result = function()
    report_lines = [f"Report: {report.expanduser() / REPORT_PAGE_FILE}"] if report else []
    _print_output(result.to_dict(), [repr(result), *report_lines], as_json)
    return result


def train_and_print(
    function: Callable[[], TrainingResult | SweepResult], dry_run: bool, as_json: bool
) -> None:
    """Also prints the partial result after a stop signal or failed trials."""
    from combatrl.api.results import TrainingInterrupted, TrialsFailedError

    error: Exception | None = None
    try:
        with redirect_stdout(sys.stderr):
            result = function()
    except TrainingInterrupted as interruption:
        result, error = interruption.result, typer.Exit(INTERRUPTED)
    except TrialsFailedError as failure:
        result, error = failure.result, failure
    _print_output(result.to_dict(), [] if dry_run and as_json else [result.summary], as_json)
    if error:
        raise error
