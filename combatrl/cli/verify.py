"""`combatrl verify`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print
from combatrl.validation.errors import InputError


def verify_command(
    context: typer.Context,
    *,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run directory or a scripted policy.")
    ] = None,
    policy: Annotated[str | None, typer.Option(help="The same as the argument.")] = None,
    env: options.EnvFlags,
    thresholds: Annotated[
        list[str] | None,
        typer.Option(
            "--threshold",
            metavar="[AGENT=]PROBABILITY",
            help="Require at least this probability; or use >, <=, <. May be repeated.",
        ),
    ] = None,
    episodes: Annotated[int, typer.Option(help="How many episodes to sample.")] = 10_000,
    seed: Annotated[
        int, typer.Option(help="The first episode's seed; the others count up.")
    ] = 1000,
    sample: options.Sample = None,
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate", help="Train best responses even if the game can be solved exactly."
        ),
    ] = False,
    deviation_steps: Annotated[
        float,
        typer.Option(help="The training steps for each estimated best response. 0 skips them."),
    ] = 1_000_000,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write verification_result.json here.")
    ] = None,
    report: options.Report = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Say how likely each agent's formula is to hold, and whether any could do better alone.

    Exits with 3 if a threshold is not met.
    """
    if not (names := options.merge_policy_flags([run] if run else [], policy)):
        raise InputError("name a run directory, or a scripted policy such as `--policy random`.")
    function = partial(
        combatrl.verify_policy,
        names[0],
        thresholds=thresholds or (),
        episodes=episodes,
        seed=seed,
        sample=sample,
        estimate=estimate,
        deviation_steps=deviation_steps,
        output_directory=out,
        trust=trust,
        report=report,
        command=options.format_repeat_command(context, report),
        **env.to_keywords(),
    )
    if not run_and_print(function, as_json, report)["met"]:
        raise typer.Exit(options.NOT_MET)
