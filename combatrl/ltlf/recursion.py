"""A trampoline for recursion beyond Python's limit: a generator yields each recursive call."""

from collections.abc import Generator
from typing import Any

type Recursive[T] = Generator[Any, T, T]


def run_trampoline[T](call: Recursive[T]) -> T:
    calls = [call]
    result: Any = None
    while calls:
        try:
            calls.append(calls[-1].send(result))
            result = None
        except StopIteration as returned:
            calls.pop()
            result = returned.value
    return result
