"""Renders the signatures and docstrings of the public API as Markdown."""

import dataclasses
import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from typing import Any

import combatrl
from combatrl import algorithms, extend, ltlf
from combatrl.api.results import ReportResult, Result
from combatrl.arena.arena import Arena
from combatrl.policies.policy import Policy
from combatrl.schemas.descriptions import read_field_comments

#: The documented members of each class. Some of these classes are only returned, not exported.
_MEMBERS: dict[type, tuple[str, ...]] = {
    combatrl.Run: ("metrics", "trials", "checkpoint", "load_policy"),
    combatrl.SimulationEngine: ("step", "run"),
    Policy: ("act", "probabilities", "new_memory"),
    Arena: ("reset", "step", "close"),
    Result: ("to_dict",),
    ReportResult: ("to_dataframe", "write_report"),
}
_MAX_SIGNATURE_WIDTH = 80


def format_python_api() -> str:
    return "\n\n".join(_generate_paragraphs())


def _generate_paragraphs() -> Iterator[str]:
    for module in (combatrl, extend, algorithms, ltlf):
        yield f"## {module.__name__}"
        # Functions come before classes.
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            yield from _format_object(name, getattr(module, name))
        if module is combatrl:
            yield "## Returned objects"
            for returned_class in _MEMBERS:
                if returned_class.__name__ not in combatrl.__all__:
                    yield from _format_object(returned_class.__name__, returned_class)


def _format_object(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    if not inspect.isclass(value) or dataclasses.is_dataclass(value):
        yield _format_signature(name, value)
    yield from _format_docstring(name, value)
    if dataclasses.is_dataclass(value):
        yield "\n".join(f"- `{key}`: {text}" for key, text in read_field_comments(value).items())
    for member_name in _MEMBERS.get(value, ()):
        member = getattr(value, member_name)
        yield f"#### {name}.{member_name}"
        if callable(member):
            yield _format_signature(member_name, member)
        yield from _format_docstring(f"{name}.{member_name}", member)


def _format_signature(name: str, function: Any) -> str:
    """Omit the parameters' annotations, which mostly name internal aliases."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = name + str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return f"```py\n{textwrap.fill(text, _MAX_SIGNATURE_WIDTH, subsequent_indent='    ')}\n```"


def _format_docstring(name: str, value: Any) -> Iterator[str]:
    """Convert Google-style sections to lists, and doctests to code blocks."""
    if not value.__doc__:
        raise ValueError(f"{name} is public, but has no docstring.")
    for paragraph in inspect.cleandoc(value.__doc__).split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif heading in ("Args:", "Raises:"):
            if heading == "Raises:":
                yield heading
            items = re.sub(r"\n +", " ", textwrap.dedent(body))
            yield re.sub(r"(?m)^(\w+):", r"- `\1`:", items)
        else:
            yield paragraph
