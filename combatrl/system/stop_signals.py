"""Ctrl-C, SIGTERM and SIGHUP end a command with status 130."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from combatrl.system.temporary import remove_own_directories

INTERRUPTED = 130
_SHOW_CURSOR = b"\x1b[?25h"
_POLL_SECONDS = 0.5
#: `timeout` sends each signal twice: to the process, then to its group.
_DUPLICATE_SECONDS = 0.2
_is_deferring = threading.Event()
_exit_lock = threading.RLock()


def exit_on_stop_signal() -> None:
    """Exit from the handler, which is safe because every write is atomic.

    An exception would be lost in a finaliser, or abort an extension module that is loading.
    """
    _set_handlers(_exit_now)
    # After such an exit, multiprocessing's helper process would warn as it frees the semaphores.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=_watch_signals, args=[reader], daemon=True).start()


def ignore_stop_signals() -> None:
    _set_handlers(signal.SIG_IGN)


@contextmanager
def defer_stop_signal() -> Iterator[threading.Event]:
    """The first signal only sets the event. A second one goes to the previous handler."""
    received, first_time = threading.Event(), math.inf

    def defer(number: int, _: Any) -> None:
        nonlocal first_time
        first_time = min(first_time, time.monotonic())
        received.set()
        if time.monotonic() - first_time > _DUPLICATE_SECONDS:
            _restore_handlers(previous)
            signal.raise_signal(number)

    if threading.current_thread() is not threading.main_thread():
        # Only the main thread may set handlers.
        yield received
        return
    previous = _get_handlers()
    _set_handlers(defer)
    _is_deferring.set()
    try:
        yield received
    finally:
        _is_deferring.clear()
        _restore_handlers(previous)


@contextmanager
def keep_signal_handlers() -> Iterator[None]:
    """For a block that installs handlers of its own, as starting Ray does."""
    previous = _get_handlers()
    try:
        yield
    finally:
        # Only the main thread may set handlers.
        if threading.current_thread() is threading.main_thread():
            _restore_handlers(previous)


def _exit_now(*_: Any) -> NoReturn:
    # The main thread and the watcher can both get here. Only the first goes on.
    _exit_lock.acquire()
    try:
        remove_own_directories()
        os.write(2, (_SHOW_CURSOR + b"\n") * os.isatty(2) + b"Stopped.\n")
    finally:
        os._exit(INTERRUPTED)


def _watch_signals(wakeup_reader: int) -> None:
    """Act on a signal even if the main thread is blocked, or Ray has replaced the handler."""
    while os.read(wakeup_reader, 1)[0] not in _get_handlers():
        pass
    if _is_deferring.is_set():
        # systemd and Slurm signal every process, and a call to a dead Ray blocks for minutes.
        while not (_is_deferring.is_set() and _is_ray_running() and _has_dead_child()):
            time.sleep(_POLL_SECONDS)
    _exit_now()


def _is_ray_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _has_dead_child() -> bool:
    """WNOWAIT leaves the child's exit status for its owner to collect."""
    with suppress(ChildProcessError):
        return os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
    return False


def _get_handlers() -> dict[signal.Signals, Any]:
    # Under `nohup`, SIGHUP stays ignored.
    hangup = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    return {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, *hangup)}


def _set_handlers(handler: Any) -> None:
    _restore_handlers(dict.fromkeys(_get_handlers(), handler))


def _restore_handlers(handlers: dict[signal.Signals, Any]) -> None:
    for number, handler in handlers.items():
        if signal.getsignal(number) != handler:
            signal.signal(number, handler)
