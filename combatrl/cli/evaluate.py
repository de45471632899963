"""`combatrl evaluate`"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import combatrl
from combatrl.api.console import StatusPrinter
from combatrl.cli import options
from combatrl.cli.output import run_and_print


@dataclass
class LegacyFlags:
    """The flags of the old `rllib evaluate`."""

    algo: Annotated[str | None, Option("--algo", "--run", "-a", "-r", hidden=True)] = None
    render: Annotated[bool, Option(help="Show a Gymnasium env's window.")] = False
    save_info: Annotated[bool, Option(hidden=True)] = False
    use_shelve: Annotated[bool, Option(hidden=True)] = False
    track_progress: Annotated[bool, Option(hidden=True)] = False


def evaluate_command(
    context: typer.Context,
    *,
    policies: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[POLICY]...",
            help="Run directories, and scripted policies such as kiter or profiled:balanced. "
            "`bots` and `profiles` stand for all of those. [default: random]",
        ),
    ] = None,
    policy: Annotated[str | None, Option(help="The same as the argument.")] = None,
    report: options.Report = None,
    metric: Annotated[
        str | None,
        Option(
            help="What a comparison ranks by. [default: satisfied_rate, win_alive_rate or win_rate]"
        ),
    ] = None,
    episodes: Annotated[int | None, Option(help="The episode count. [default: 1000]")] = None,
    steps: Annotated[
        float | None,
        Option(metavar="INTEGER", help="End with the episode that reaches this many steps."),
    ] = None,
    seed: Annotated[int, Option(help="The first episode's seed; the others count up.")] = 1000,
    sample: options.Sample = None,
    env: options.EnvFlags,
    out: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="A directory for evaluation_result.json, or FILE.pkl for every step.",
        ),
    ] = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
    trust: options.Trust = False,
    legacy: LegacyFlags,
    local_mode: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Measure trained and scripted policies on the same seeds, with 95% intervals."""
    StatusPrinter().print_notes([options.LOCAL_MODE_NOTE] * local_mode)
    is_rollout_file = out and (legacy.use_shelve or out.suffix.lower() in (".pkl", ".pickle"))
    function = partial(
        combatrl.evaluate_policies,
        options.merge_policy_flags(policies or (), policy) or "random",
        episodes=episodes,
        steps=steps,
        seed=seed,
        metric=metric,
        sample=sample,
        output_directory=None if is_rollout_file else out,
        rollout_file=out if is_rollout_file else None,
        report=report,
        device=device,
        trust=trust,
        command=options.format_repeat_command(context, report),
        **env.to_keywords(),
        **vars(legacy),
    )
    run_and_print(function, as_json, report)
