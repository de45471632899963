"""`combatrl balance`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def balance_command(
    context: typer.Context,
    file: Annotated[
        str, typer.Argument(help="A balance file, such as configs/balance/all_teams.yaml.")
    ],
    policies: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            metavar="POLICY",
            help="A bot or a run directory to play both teams. May be repeated. "
            "[default: the file's]",
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(help="Seeds for each pair, played from both sides. [default: the file's]"),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The first seed. [default: the file's]")] = None,
    assignments: options.Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write balance_result.json here.")
    ] = None,
    report: options.Report = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Find overpowered units in Battle, or the stat that makes two teams even."""
    function = partial(
        combatrl.run_balance_study,
        file,
        policies=policies or None,
        episodes=episodes,
        seed=seed,
        overrides=options.parse_assignments(assignments),
        output_directory=out,
        report=report,
        trust=trust,
        command=options.format_repeat_command(context, report),
    )
    run_and_print(function, as_json, report)
