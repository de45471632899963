"""`combatrl tiers`"""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def tiers_command(
    context: typer.Context,
    run: Annotated[Path, typer.Argument(help="A run, a checkpoint or a policy's directory.")],
    count: Annotated[int, typer.Option(help="The number of tiers. tier_1 is the weakest.")] = 3,
    episodes: Annotated[int, typer.Option(help="Episodes for each measurement.")] = 1000,
    seed: Annotated[int, typer.Option(help="The first seed of the final measurement.")] = 1000,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The measure of strength. [default: as in evaluate]"),
    ] = None,
    sample: options.Sample = None,
    env_id: Annotated[
        str | None, typer.Option("--env", metavar="ID", help="An env id. [default: the run's own]")
    ] = None,
    env_file: Annotated[
        str | None,
        typer.Option("--env-config", metavar="FILE", help="An env file with other opponents."),
    ] = None,
    assignments: options.Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new directory for the tiers. [default: RUN/tiers]"),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write report.html here.")
    ] = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Save difficulty tiers of a trained policy, and measure their order."""
    new_output = shlex.quote(f"{(out or run / 'tiers').expanduser()}-again")
    function = partial(
        combatrl.create_tiers,
        run,
        count=count,
        episodes=episodes,
        seed=seed,
        metric=metric,
        sample=sample,
        env=env_id,
        env_config=env_file,
        overrides=options.parse_assignments(assignments),
        output_directory=out,
        report=report,
        trust=trust,
        command=f"{options.format_repeat_command(context, report)} --out {new_output}",
    )
    run_and_print(function, as_json, report)
