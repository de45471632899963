"""Status messages on stderr, which `progress=False` turns off."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple


class StatusPrinter(NamedTuple):
    is_enabled: bool = True

    def print_line(self, message: str) -> None:
        if self.is_enabled:
            print(message, file=sys.stderr)

    def print_notes(self, notes: Iterable[str]) -> None:
        for note in dict.fromkeys(notes):
            self.print_line(f"note: {note}")

    @contextmanager
    def report_compilation(self) -> Iterator[None]:
        """Print one line if Numba compiles anything inside the block."""
        from numba.core import event

        print_line = self.print_line

        class CompilationListener(event.Listener):
            has_printed = False

            def on_start(self, _: Any) -> None:
                if not self.has_printed:
                    self.has_printed = True
                    print_line("Compiling kernels. Later runs load them from a cache.")

            def on_end(self, _: Any) -> None:
                pass

        with event.install_listener("numba:compile", CompilationListener()):
            yield
