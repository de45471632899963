"""`combatrl best-response`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def best_response_command(
    context: typer.Context,
    *,
    run: Annotated[str, typer.Argument(help="A run directory or a scripted policy.")],
    steps: Annotated[
        float | None,
        Option(help="Env steps for each attacker. [default: 10e6, or 500e3 in an external env]"),
    ] = None,
    initial_weights: Annotated[
        list[Path] | None,
        Option(
            metavar="RUN", help="Also start attackers from this run's weights. May be repeated."
        ),
    ] = None,
    episodes: Annotated[int, Option(help="Seeds for the score of each side.")] = 2000,
    seed: Annotated[int, Option(help="The first seed. It also seeds the training.")] = 1000,
    sample: Annotated[
        bool | None,
        Option(
            "--sample/--greedy",
            help="Attack the policy's sampled actions, or its likeliest. [default: sampled]",
            show_default=False,
        ),
    ] = None,
    env: options.EnvFlags,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Save the attackers here. [default: runs/best_response-TIME]"),
    ] = None,
    report: options.Report = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Train attackers against a frozen policy, and report how exploitable it is."""
    function = partial(
        combatrl.measure_exploitability,
        run,
        steps=steps,
        initial_weights=initial_weights,
        episodes=episodes,
        seed=seed,
        sample=sample,
        output_directory=out,
        report=report,
        trust=trust,
        command=options.format_repeat_command(context, report),
        **env.to_keywords(),
    )
    run_and_print(function, as_json, report)
