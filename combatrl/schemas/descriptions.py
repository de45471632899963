"""Reads each key's description from the `#:` comment above its field.

The source is read only when a schema is built, so descriptions cost nothing at import time.
"""

import inspect
import re
from functools import cache

from pydantic import BaseModel

_COMMENTED_FIELD_PATTERN = re.compile(r"((?:^[ \t]+#:.*\n)+)[ \t]+(\w+):", re.MULTILINE)


def find_description(model: type[BaseModel], field_name: str) -> str | None:
    """A field that is redefined without a comment keeps the description of its base class."""
    comments = (read_field_comments(cls).get(field_name) for cls in model.__mro__)
    return model.model_fields[field_name].description or next(filter(None, comments), None)


@cache
def read_field_comments(cls: type) -> dict[str, str]:
    """Return the `#:` comment of each field that `cls` itself defines."""
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError):  # The class was created at run time, or in a REPL.
        return {}
    return {
        name: " ".join(line.strip().removeprefix("#:").strip() for line in comment.splitlines())
        for comment, name in _COMMENTED_FIELD_PATTERN.findall(source)
    }
