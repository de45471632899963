"""`combatrl schema`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def schema_command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")] = Path(
        "schemas"
    ),
    as_json: options.Json = False,
) -> None:
    """Write JSON Schemas, with which an editor completes and checks your YAML files."""
    run_and_print(partial(combatrl.write_schemas, out), as_json)
