"""`combatrl list`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print
from combatrl.validation.errors import InputError


def list_command(
    topic: Annotated[
        str | None,
        typer.Argument(help="`runs`, or a topic such as envs, labels or rewards. [default: all]"),
    ] = None,
    directory: Annotated[
        Path | None, typer.Argument(help="For `runs`, where to search. [default: runs, or else .]")
    ] = None,
    env_id: Annotated[
        str | None, typer.Option("--env", metavar="ID", help="List the names in this env alone.")
    ] = None,
    env_json: options.EnvJson = None,
    assignments: options.Overrides = None,
    as_json: options.Json = False,
) -> None:
    """List your runs, or envs, shipped files, policies, rewards, actions, labels and so on."""
    if topic and topic.casefold() == "runs":
        if env_id or env_json or assignments:
            raise InputError("`list runs` takes a directory, and no --env, --config or --set.")
        run_and_print(partial(combatrl.list_runs, directory), as_json)
        return
    if directory:
        raise InputError(f"only `list runs` takes a directory; got {topic} {directory}.")
    config, overrides = (
        options.parse_json_object("--config", env_json),
        options.parse_assignments(assignments),
    )
    function = partial(combatrl.list_names, topic, env=env_id, config=config, overrides=overrides)
    run_and_print(function, as_json)
