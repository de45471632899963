"""`combatrl export`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def export_command(
    run: Annotated[Path, typer.Argument(help="A run, a checkpoint or a policy's directory.")],
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of several. [default: all]")
    ] = None,
    target: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="onnx, unity or godot. An engine's model has the tensors that it expects, a "
            "description and test vectors.",
        ),
    ] = "onnx",
    env_config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="For an entity network, the env whose team size the model takes. "
            "[default: the training env]",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="A directory, or a new .onnx file. [default: RUN/TARGET]"
        ),
    ] = None,
    trust: options.Trust = False,
    as_json: options.Json = False,
) -> None:
    """Write trained policies as ONNX models, including normalisation and action masking."""
    function = partial(
        combatrl.export_policies,
        run,
        policy=policy,
        target=target,
        env_config=env_config,
        output_path=out,
        trust=trust,
    )
    run_and_print(function, as_json)
