"""`combatrl automaton`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import combatrl
from combatrl.cli import options
from combatrl.cli.output import run_and_print


def automaton_command(
    formula: Annotated[
        str,
        typer.Argument(
            metavar="FORMULA",
            help="LTLf, such as 'F goal & G !crash', or a file of it or of a reward machine.",
        ),
    ],
    dialect: Annotated[
        str,
        typer.Option(metavar="NAME", help="default, or spot: Spot's notation, where X is weak."),
    ] = "default",
    trace: Annotated[
        str | None,
        typer.Option(
            metavar="STEPS",
            help="""Check a trace: "a; a,b; ; b" or '[["a"], ["a", "b"]]'. """
            f"Exits with {options.NOT_MET} if it violates the formula.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Draw it: .dot, or .svg, .png or .pdf if Graphviz is installed."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show the minimal automaton of a temporal formula, and check a trace against it."""
    function = partial(
        combatrl.describe_automaton, formula, dialect=dialect, trace=trace, output_file=out
    )
    if run_and_print(function, as_json).get("holds") is False:
        raise typer.Exit(options.NOT_MET)
