"""Whether the runs that are being loaded may import or unpickle the code that they name."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from combatrl.storage.run_plugins import load_run_plugins

_is_trusted = ContextVar("is_trusted", default=False)


@contextmanager
def trust_runs(trust: bool, paths: Iterable[str | os.PathLike[str]] = ()) -> Iterator[None]:
    """With `trust`, import the plugins of the runs at `paths`, and trust what the block loads."""
    for path in paths if trust else ():
        load_run_plugins(Path(path).expanduser())
    token = _is_trusted.set(trust or _is_trusted.get())
    try:
        yield
    finally:
        _is_trusted.reset(token)


def is_trusted() -> bool:
    return _is_trusted.get()
