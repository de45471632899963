"""Limits torch's thread pool, whose threads take milliseconds to wake on a busy machine."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from combatrl.jit.threads import get_default_thread_count

#: With fewer multiplications in a forward pass, torch's threads save no time.
_MIN_THREADED_COST = 1 << 27


@contextmanager
def limit_torch_threads(
    multiplication_count: int = 0, max_threads: int | None = None
) -> Iterator[None]:
    """Use one thread, unless `multiplication_count` is large enough for `max_threads`."""
    previous_count = torch.get_num_threads()
    is_large = multiplication_count >= _MIN_THREADED_COST
    torch.set_num_threads(max_threads or get_default_thread_count() if is_large else 1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
