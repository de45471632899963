"""`combatrl plot`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def plot_command(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Runs, trials and sweeps, finished or not."),
    ],
    metric: Annotated[
        str | None,
        Option(
            help="What to plot. [default: satisfied_rate, win_alive_rate, win_rate or mean_return]"
        ),
    ] = None,
    steps: Annotated[
        float | None,
        Option(
            metavar="INTEGER",
            help="The step count to compare at. [default: the shortest run's end]",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="A directory for the report and its figures, or FILE.svg, .pdf or .png for the "
            "learning curves alone. [default: plots]",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Draw learning curves over seeds, and compare methods by their training scores."""
    function = partial(combatrl.plot_runs, runs, metric=metric, steps=steps, output_path=out)
    run_and_print(function, as_json)
