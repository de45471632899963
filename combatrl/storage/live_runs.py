"""Reads the policies of a run while another process commits and prunes its checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from combatrl.storage.run_layout import get_only_trial, list_committed_checkpoints

_MAX_ATTEMPTS = 50
_pinned: ContextVar[dict[Path, Any] | None] = ContextVar("pinned", default=None)


@contextmanager
def pin_runs() -> Iterator[None]:
    """Read each run once in this block, so that all results are of the same checkpoint."""
    token = _pinned.set({})
    try:
        yield
    finally:
        _pinned.reset(token)


def read_pinned[T](run: Path, read: Callable[[], T]) -> T:
    """Call `read`, but inside `pin_runs` only the first time for each `run`."""
    if (pinned := _pinned.get()) is None:
        return read()
    if (key := run.expanduser().absolute()) not in pinned:
        pinned[key] = read()
    return pinned[key]


def read_consistently[T](run: Path, read: Callable[[], T]) -> T:
    """Call `read` again if `run` committed a checkpoint meanwhile. This takes no lock.

    A trainer replaces published policies and prunes checkpoints only after a commit.
    """
    for _ in range(_MAX_ATTEMPTS):
        latest = _find_latest_checkpoint(run)
        try:
            result = read()
        except Exception:
            if _find_latest_checkpoint(run) == latest:
                raise
        else:
            if _find_latest_checkpoint(run) == latest:
                return result
    return read()


def _find_latest_checkpoint(run: Path) -> list[Path]:
    return list_committed_checkpoints(get_only_trial(run.expanduser()))[-1:]
