"""`combatrl sweep`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import train_and_print


def sweep_command(
    *,
    file: Annotated[
        str | None, typer.Argument(help="A sweep file, such as tune/combat_rewards.yaml.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The first training seed. [default: 0]")] = None,
    device: options.TrainingDevice = None,
    assignments: options.Overrides = None,
    out: options.RunDirectory = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The report's directory. [default: OUT/report]"),
    ] = None,
    resume: options.Resume = False,
    dry_run: options.DryRun = False,
    trust: options.Trust = False,
    ray: options.RayFlags,
    trackers: options.TrackerFlags,
    as_json: options.Json = False,
) -> None:
    """Train each candidate of FILE on several seeds, and rank them by how well they play."""
    from combatrl.storage.plugins import format_command

    if device:
        assignments = [*(assignments or ()), f"config.device={device}"]
    # Only the flags that affect the result: a URL and the other flags can hold credentials.
    flags = [part for assignment in assignments or () for part in ("--set", assignment)]
    flags += [] if seed is None else ["--seed", str(seed)]
    function = partial(
        combatrl.run_sweep,
        file,
        seed=seed,
        output_directory=out,
        overrides=options.parse_assignments(assignments),
        report=report,
        resume=resume,
        trust=trust,
        ray=ray.to_options(),
        trackers=combatrl.TrackerOptions(**vars(trackers)),
        dry_run=dry_run,
        command=format_command("sweep", file, *flags) if file and "://" not in file else None,
    )
    train_and_print(function, dry_run, as_json)
