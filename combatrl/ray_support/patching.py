"""Temporary replacement of attributes, for behaviour that Ray has no option for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patch_attributes(target: object, **values: Any) -> Iterator[None]:
    """Set attributes of any object. On exit, restore them, or delete those that were new."""
    originals = dict(vars(target))
    for name, value in values.items():
        setattr(target, name, value)
    try:
        yield
    finally:
        for name in values:
            if name in originals:
                setattr(target, name, originals[name])
            else:
                delattr(target, name)
