"""`combatrl play`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print

_POLICY_HELP = (
    "A run directory, or a scripted policy such as kiter or profiled:balanced. [default: random]"
)


def play_command(
    *,
    env: options.EnvFlags,
    policy: Annotated[str, typer.Option(help=_POLICY_HELP, show_default=False)] = "random",
    seed: Annotated[
        int | None, typer.Option(help="The episode's seed. [default: the env file's]")
    ] = None,
    sample: options.Sample = None,
    save_replay: Annotated[
        bool, typer.Option("--save-replay", help="Write a replay directory.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The replay's parent directory. [default: replays]"),
    ] = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Play one episode and print its events."""
    function = partial(
        combatrl.play_episode,
        policy,
        seed=seed,
        sample=sample,
        save_replay=save_replay,
        output_directory=out,
        trust=trust,
        **env.to_keywords(),
    )
    run_and_print(function, as_json)
