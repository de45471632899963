"""Each agent's automaton as a Graphviz graph and as a file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from combatrl.ltlf import Automaton, to_digraph
from combatrl.ltlf.drawing import encode_drawing
from combatrl.system.atomic_writes import create_file
from combatrl.validation.errors import InputError, prefix_errors

if TYPE_CHECKING:
    from graphviz import Digraph


def build_digraphs(goals: Mapping[Any, Automaton]) -> dict[Any, "Digraph"]:
    return {agent: to_digraph(goal, _format_title(agent, goal)) for agent, goal in goals.items()}


def write_graphs(
    goals: Mapping[Any, Automaton], directory: str | os.PathLike[str], filename: str
) -> None:
    """Write one file per agent. Its id replaces `{agent}` in `filename`, or precedes the suffix."""
    template = os.fspath(filename)
    if "{agent}" not in template:
        template = "_{agent}".join(os.path.splitext(template))
    agents: dict[Path, Any] = {}
    for agent in goals:
        name = re.sub(r"[^A-Za-z0-9._-]+", "_", str(agent))
        # A path component of `..` would escape `directory`.
        path = Path(directory, template.replace("{agent}", name if name.strip(".") else "_"))
        if path in agents:
            raise InputError(f"{agents[path]!r} and {agent!r} would both be written to {path}.")
        agents[path] = agent
    contents = {}
    for path, agent in agents.items():
        with prefix_errors(path):
            contents[path] = encode_drawing(goals[agent], _format_title(agent, goals[agent]), path)
    for path, content in contents.items():
        create_file(path, content)


def _format_title(agent: Any, goal: Automaton) -> str:
    return f"{agent}: {goal.caption}"
