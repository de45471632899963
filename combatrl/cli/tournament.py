"""`combatrl tournament`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def tournament_command(
    context: typer.Context,
    entrants: Annotated[
        list[str] | None,
        typer.Argument(
            help="Run directories and scripted policies. `bots` and `profiles` stand for all of "
            "those, and RUN/snapshots for a self-play run's snapshots. [default: bots profiles]"
        ),
    ] = None,
    env_id: Annotated[
        str | None,
        typer.Option("--env", metavar="ID", help="An env with two sides. [default: the runs' own]"),
    ] = None,
    env_file: Annotated[
        str | None,
        typer.Option(
            "--env-config",
            metavar="FILE",
            help="A teams env file. [default: the team runs' own, or 2v2]",
        ),
    ] = None,
    episodes: Annotated[
        int, typer.Option(help="Seeds for each pair. Each is played from both sides.")
    ] = 200,
    seed: Annotated[int, typer.Option(help="The first seed; the others count up.")] = 1000,
    sample: options.Sample = None,
    assignments: options.Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write tournament_result.json here.")
    ] = None,
    report: options.Report = None,
    device: options.Device = "cpu",
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Play a round robin of whole teams, and rate them."""
    function = partial(
        combatrl.run_tournament,
        entrants or ["bots", "profiles"],
        episodes=episodes,
        seed=seed,
        sample=sample,
        env=env_id,
        env_config=env_file,
        overrides=options.parse_assignments(assignments),
        output_directory=out,
        trust=trust,
        report=report,
        device=device,
        command=options.format_repeat_command(context, report),
    )
    run_and_print(function, as_json, report)
