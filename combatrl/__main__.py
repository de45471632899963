"""The `combatrl` and `rllib` programs."""

import atexit
import os
import sys

from combatrl.system.stop_signals import exit_on_stop_signal, ignore_stop_signals


def run_program() -> None:
    exit_on_stop_signal()
    exit_statuses: list[int] = []
    # Registered first, so that it runs after every other exit handler.
    atexit.register(_skip_teardown, exit_statuses)
    from combatrl.cli import main

    try:
        main()
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int):
            exit_statuses.append(exit_request.code)
        raise
    finally:
        # The exit status is final. A signal must not interrupt the cleanup.
        ignore_stop_signals()


def _skip_teardown(exit_statuses: list[int]) -> None:
    """After training, exit as a Ray worker does: freeing torch and RLlib takes half a second."""
    if exit_statuses and "ray.rllib" in sys.modules:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_statuses[0])


if __name__ == "__main__":
    run_program()
