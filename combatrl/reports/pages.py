"""Renders the templates. A page is self-contained and may load no other resource."""

import base64
import hashlib
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2

from combatrl.replays.animation import Animation
from combatrl.reports.document import Figure, Report
from combatrl.reports.player_data import build_player_data

_SCRIPT_FILES = ("scenes.js", "panels.js", "timeline.js", "player.js")
# An underscore inside a word needs no escaping.
_MARKDOWN_SPECIAL_CHARACTERS = re.compile(
    r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )"
)


def render_report_page(report: Report, files: Mapping[str, str]) -> str:
    """`files` are the descriptions of the data files to link to, by path."""
    return _render_template("report.html", report=report, files=files, speed=2)


def render_player_page(animation: Animation, speed: float) -> str:
    return _render_template("player.html", animation=animation, speed=speed)


def render_report_markdown(report: Report, files: Mapping[str, str]) -> str:
    return re.sub(r"\n{3,}", "\n\n", _render_template("report.md", report=report, files=files))


def render_model_markdown(description: Mapping[str, Any]) -> str:
    return re.sub(r"\n{3,}", "\n\n", _render_template("model.md", **description))


def _render_template(template: str, **values: Any) -> str:
    return _create_environment().get_template(template).render(values)


@cache
def _create_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("combatrl.reports")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "get_type_name": lambda block: type(block).__name__,
        "escape_markdown": _escape_markdown,
        "to_data_url": _to_data_url,
        "to_player_data": build_player_data,
    }
    script = "\n".join(loader.get_source(environment, name)[0] for name in _SCRIPT_FILES)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {"script": script, "script_digest": digest}
    return environment


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", " ".join(text.split()))


def _to_data_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(figure.files['svg']).decode()}"
