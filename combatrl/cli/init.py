"""`combatrl init`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def init_command(
    directory: Annotated[Path, typer.Argument(help="The project's directory.")] = Path(),
    template: Annotated[
        str,
        typer.Option(
            metavar="combat|formula|own-env",
            help="A fighter against bots, a goal in temporal logic, or your own Gymnasium env.",
        ),
    ] = "combat",
    as_json: options.Json = False,
) -> None:
    """Write a small working project to edit. No existing file is overwritten."""
    run_and_print(partial(combatrl.create_project, directory, template=template), as_json)
