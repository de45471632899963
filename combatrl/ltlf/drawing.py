"""An automaton as a Graphviz graph, and as a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from combatrl.ltlf.automaton import Automaton
from combatrl.ltlf.limits import MAX_RENDERED_EDGES
from combatrl.system.atomic_writes import create_file
from combatrl.system.formatting import format_percent
from combatrl.validation.errors import InputError, RunError

if TYPE_CHECKING:
    from graphviz import Digraph

_DOT_SUFFIXES = (".dot", ".gv")
_SUFFIXES = (*_DOT_SUFFIXES, ".svg", ".png", ".pdf")


def to_digraph(
    automaton: Automaton, title: str | None = None, visit_fractions: Sequence[float] = ()
) -> "Digraph":
    """Return the Graphviz graph. Only rendering it needs the `dot` program.

    `visit_fractions` holds the fraction of episodes that reach each state.
    """
    import graphviz

    graph = graphviz.Digraph(graph_attr={"rankdir": "LR"})
    if title:
        graph.attr(label=_escape_label(title), labelloc="t")
    graph.node("start", label="", shape="point")
    for state, is_accepting in enumerate(automaton.accepting):
        attributes = {"shape": "doublecircle" if is_accepting else "circle"}
        if visit_fractions:
            fraction = visit_fractions[state]
            fill_color = f"0.56 {0.45 * fraction:.2f} 1"
            attributes |= {
                "label": f"{state}\\n{format_percent(fraction, 0)}",
                "style": "filled",
                "fillcolor": fill_color,
            }
        graph.node(str(state), **attributes)
    graph.edge("start", "0")
    for source, target, guard in automaton.edges():
        graph.edge(str(source), str(target), label=_escape_label(guard))
    return graph


def _escape_label(text: str) -> str:
    import graphviz

    # Graphviz decodes entities such as `&lt;` even in plain labels.
    return graphviz.escape(re.sub(r"&(?=#?\w+;)", "&amp;", text))


def save_drawing(automaton: Automaton, path: Path) -> None:
    """Write a new file, in the format that its suffix names, with the formula as its title."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"should end in one of {', '.join(_SUFFIXES)}.")
    create_file(path, encode_drawing(automaton, automaton.caption, path))


def encode_drawing(automaton: Automaton, title: str, path: Path) -> bytes:
    """Return the content for the new file `path`: an image if its suffix names one, else DOT."""
    import graphviz

    suffix = path.suffix.lower()
    if os.path.lexists(path):
        raise InputError("it already exists. Choose another name.")
    if suffix in _DOT_SUFFIXES or suffix[1:] not in graphviz.FORMATS:
        return to_digraph(automaton, title).source.encode()
    if len(automaton.edges()) > MAX_RENDERED_EDGES:
        raise InputError(
            f"more than {MAX_RENDERED_EDGES} edges take too long to lay out. Use .dot instead."
        )
    return render_graph(to_digraph(automaton, title), suffix[1:])


def render_graph(graph: "Digraph", image_format: str) -> bytes:
    import graphviz

    try:
        return graph.pipe(format=image_format, quiet=True)
    except graphviz.ExecutableNotFound:
        raise InputError(
            f".{image_format} needs Graphviz's `dot` program. Install it, or use .dot instead."
        ) from None
    except graphviz.CalledProcessError as error:
        stderr = error.stderr.decode(errors="replace").strip()
        raise RunError(f"Graphviz's `dot` failed: {stderr}") from None
