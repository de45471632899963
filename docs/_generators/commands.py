"""Renders the help of every command as Markdown."""

import inspect
import re
from typing import Any

from typer.main import get_command

from combatrl.cli import app


def format_commands() -> str:
    commands = get_command(app).commands
    overview = [
        f"| [`{name}`](#{name}) | {_escape(command.get_short_help_str(200))} |"
        for name, command in commands.items()
    ]
    table = "\n".join(["| Command | Purpose |", "|---|---|", *overview])
    return "\n\n".join([table, *(_format_command(*item) for item in commands.items())])


def _format_command(name: str, command: Any) -> str:
    context = command.context_class(command)
    usage = " ".join(["combatrl", name, *command.collect_usage_pieces(context)])
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    rows = [
        f"| `{flags.replace('|', r'\|')}` | {_escape(description)} |"
        for flags, description in records
    ]
    description = _escape(inspect.cleandoc(command.help))
    table = "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
    return f"## {name}\n\n```text\n{usage}\n```\n\n{description}\n\n{table}"


def _escape(text: str) -> str:
    """Escape the characters that Markdown would interpret outside code spans."""
    return re.sub(r"(`.*?`)|([<*|])", lambda match: match[1] or f"\\{match[2]}", text)
