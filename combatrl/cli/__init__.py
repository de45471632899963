"""The command line. Each command imports what it needs when it runs, so `--help` is quick."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

from combatrl.cli.automaton import automaton_command
from combatrl.cli.balance import balance_command
from combatrl.cli.best_response import best_response_command
from combatrl.cli.check import check_command
from combatrl.cli.evaluate import evaluate_command
from combatrl.cli.export import export_command
from combatrl.cli.init import init_command
from combatrl.cli.listing import list_command
from combatrl.cli.options import expand_flag_groups
from combatrl.cli.play import play_command
from combatrl.cli.plot import plot_command
from combatrl.cli.replay import replay_command
from combatrl.cli.schema import schema_command
from combatrl.cli.sweep import sweep_command
from combatrl.cli.tiers import tiers_command
from combatrl.cli.tournament import tournament_command
from combatrl.cli.train import train_command
from combatrl.cli.verify import verify_command
from combatrl.storage.plugins import load_inherited_plugins, load_plugin
from combatrl.system.temporary import remove_orphaned_directories
from combatrl.validation.errors import InputError, RunError, SettingWarning

app = typer.Typer(
    help="Train and evaluate agents in team combat, and in games with temporal-logic goals.",
    epilog="Every command takes --plugin FILE, for your own games, policies and rewards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    init_command,
    train_command,
    sweep_command,
    evaluate_command,
    verify_command,
    tournament_command,
    balance_command,
    best_response_command,
    plot_command,
    play_command,
    replay_command,
    export_command,
    tiers_command,
    check_command,
    automaton_command,
    list_command,
    schema_command,
):
    _name = _command.__name__.removesuffix("_command").replace("_", "-")
    app.command(_name)(expand_flag_groups(_command))


def _load_plugin_flags(arguments: list[str]) -> list[str]:
    """Load each --plugin, which every command accepts, and return the remaining arguments."""
    parser = argparse.ArgumentParser("combatrl", add_help=False, allow_abbrev=False)
    parser.add_argument("--plugin", action="append", default=[])
    parsed, remaining = parser.parse_known_args(arguments)
    load_inherited_plugins()
    for plugin in parsed.plugin:
        load_plugin(plugin)
    return remaining if parsed.plugin else arguments


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 2 for bad input, and with 1 for a job that failed."""
    if arguments is None:
        import_module("combatrl.system.deferred_gc")
    remove_orphaned_directories()
    printed_warnings: set[str] = set()

    def print_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, SettingWarning) and str(message) not in printed_warnings:
            printed_warnings.add(str(message))
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = print_warning
        try:
            command_line = list(sys.argv[1:] if arguments is None else arguments)
            program_name = "rllib" if Path(sys.argv[0]).name == "rllib" else "combatrl"
            app(_load_plugin_flags(command_line), prog_name=program_name, obj=command_line)
        except (InputError, RunError, OSError, MemoryError) as error:
            prefix = "out of memory. " * isinstance(error, MemoryError)
            print(f"error: {prefix}{error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, InputError) else 1)
