"""`combatrl replay`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def replay_command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A replay directory.")],
    validate: Annotated[
        bool, typer.Option("--validate", help="Only check the replay, and write nothing.")
    ] = False,
    gif: Annotated[bool, typer.Option("--gif", help="Write a GIF instead of a web page.")] = False,
    speed: Annotated[
        float | None,
        typer.Option(help="The playback speed, as a multiple of real time. [default: 2]"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A new .html or .gif. [default: DIR/replay.html]"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Turn a replay into a page that plays it, or into a GIF."""
    function = partial(
        combatrl.render_replay, directory, validate=validate, gif=gif, speed=speed, output_file=out
    )
    run_and_print(function, as_json)
