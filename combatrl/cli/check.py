"""`combatrl check`"""

from functools import partial
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def check_command(
    *,
    env: options.EnvFlags,
    episodes: Annotated[int, typer.Option(help="The episode count.")] = 3,
    seed: Annotated[
        int | None, typer.Option(help="The first episode's seed. [default: the env file's]")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check an env file with its API's own checker, then play random episodes twice."""
    function = partial(combatrl.check_env, episodes=episodes, seed=seed, **env.to_keywords())
    run_and_print(function, as_json)
