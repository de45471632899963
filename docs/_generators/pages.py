"""The generated files of the manual. They are committed, so that a git host shows them too."""

from pathlib import Path

from combatrl.schemas.reference import format_config_reference
from docs._generators.commands import format_commands
from docs._generators.games import format_games
from docs._generators.notebook import convert_to_notebook
from docs._generators.python_api import format_python_api

DOCS_DIRECTORY = Path(__file__).parents[1]
#: A page's text above this line is written by hand.
MARKER = "<!-- The rest is generated from the code. Edit the code, then run `make docs`. -->"
_FORMATTERS = {
    "reference/commands.md": format_commands,
    "reference/configuration.md": format_config_reference,
    "reference/games/index.md": format_games,
    "reference/python-api.md": format_python_api,
}


def generate_pages() -> dict[Path, str]:
    """Return the current content of each generated file, by path."""
    tutorial = DOCS_DIRECTORY / "tutorial.md"
    pages = {tutorial.with_suffix(".ipynb"): convert_to_notebook(tutorial.read_text("utf-8"))}
    for name, format_body in _FORMATTERS.items():
        path = DOCS_DIRECTORY / name
        introduction = path.read_text("utf-8").partition(MARKER)[0].rstrip()
        pages[path] = f"{introduction}\n\n{MARKER}\n\n{format_body()}\n"
    return pages
