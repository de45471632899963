"""Runs users' code in a forked process, so that a hang or a crash becomes an exception.

A command travels through shared memory and two semaphores. Only results and errors use a pipe.
"""

import faulthandler
import fcntl
import gc
import math
import mmap
import multiprocessing
import os
import re
import signal
import sys
import sysconfig
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from combatrl.validation.errors import InputError

#: Calls a command on the envs. `progress[0]` is set to the index of the env that it works on.
CommandHandler = Callable[[int, memoryview], Any]

CLOSE = -1
#: A waiting process polls for this long, yielding its core, before it sleeps.
_POLL_SECONDS = 300e-6
_SLEEP_SECONDS, _CLOSE_TIMEOUT_SECONDS = 0.05, 5.0
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])
_LIBRARY_DIRECTORIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib")))
#: The write ends of the pipes whose closing kills this process's workers.
_liveness_descriptors: set[int] = set()


class WorkerError(Exception):
    """The message is the cause of the failure. `env_index` is that of the env that failed."""

    def __init__(self, cause: str, env_index: int) -> None:
        super().__init__(cause)
        self.env_index = env_index


def allocate_shared(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Return zeros that workers share. The memory has no name, so it cannot outlive its users."""
    count = math.prod(shape)
    memory = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize))
    return np.frombuffer(memory, dtype, count).reshape(shape)


class InlineWorker:
    """Has the interface of `ForkedWorker`, and runs each command in the calling process."""

    def __init__(self, handler: CommandHandler) -> None:
        self._handler, self._progress = handler, np.zeros(1, np.int64).data

    def submit(self, command: int) -> None:
        self._command = command

    def wait(self, timeout: float, polls: bool = True) -> Any:
        try:
            return self._handler(self._command, self._progress)
        except Exception as error:
            raise WorkerError(_describe_exception(error), self._progress[0]) from error

    def close(self) -> None:
        with suppress(Exception):
            self._handler(CLOSE, self._progress)


class ForkedWorker:
    def __init__(self, handler: CommandHandler) -> None:
        context = multiprocessing.get_context("fork")
        self._request, self._response = context.Semaphore(0), context.Semaphore(0)
        self._command, self._has_message, self._progress = (
            row.data for row in allocate_shared((3, 8), np.int64)
        )
        self._reader, writer = context.Pipe(duplex=False)
        self._fault_log = tempfile.TemporaryFile()  # noqa: SIM115
        liveness_reader, self._liveness_writer = os.pipe()
        _liveness_descriptors.add(self._liveness_writer)
        self._parent_id, self._is_busy = os.getpid(), False
        self._exit_code: int | None = None
        # The child uses none of the locks that this process's other threads may hold.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._process_id = os.fork()
        if not self._process_id:
            self._run_child(handler, writer, liveness_reader)
        writer.close()
        os.close(liveness_reader)

    def submit(self, command: int) -> None:
        self._command[0], self._is_busy = command, True
        self._request.release()

    def wait(self, timeout: float, polls: bool = True) -> Any:
        """Return the command's result. `timeout` is in seconds, and applies to each env."""
        if not (polls and _poll_semaphore(self._response)):
            self._sleep_until_response(timeout)
        self._is_busy = False
        if not self._has_message[0]:
            return None
        result, cause = self._reader.recv()
        if cause:
            raise WorkerError(cause, self._progress[0])
        return result

    def close(self) -> None:
        if os.getpid() != self._parent_id or self._reader.closed:
            return
        if not self._is_busy:
            with suppress(WorkerError):
                self.submit(CLOSE)
                self.wait(_CLOSE_TIMEOUT_SECONDS)
        # The worker's group includes the processes that its envs have started.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process_id, signal.SIGKILL)
        if self._exit_code is None:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self._process_id, signal.SIGKILL)
                os.waitpid(self._process_id, 0)
        _liveness_descriptors.discard(self._liveness_writer)
        os.close(self._liveness_writer)
        self._reader.close()
        self._fault_log.close()

    def _sleep_until_response(self, timeout: float) -> None:
        # Counting the sleeps excludes any time for which this process was suspended.
        sleep_count, env_index = 0, self._progress[0]
        while not self._response.acquire(timeout=_SLEEP_SECONDS):
            sleep_count = sleep_count + 1 if self._progress[0] == env_index else 0
            env_index = self._progress[0]
            if cause := self._describe_exit():
                raise WorkerError(cause + self._read_fault_location(), env_index)
            if sleep_count * _SLEEP_SECONDS > timeout:
                os.kill(self._process_id, signal.SIGUSR1)
                time.sleep(4 * _SLEEP_SECONDS)
                cause = f"it did not return within {timeout:g} s (step_timeout_s)"
                raise WorkerError(cause + self._read_fault_location(), env_index)

    def _describe_exit(self) -> str | None:
        try:
            process_id, status = os.waitpid(self._process_id, os.WNOHANG)
        except ChildProcessError:
            self._exit_code = 0
            return "its process died"
        if not process_id:
            return None
        self._exit_code = code = os.waitstatus_to_exitcode(status)
        if code < 0:
            return f"its process died of signal {-code} ({signal.strsignal(-code)})"
        return f"its process died with exit status {code}"

    def _read_fault_location(self) -> str:
        self._fault_log.seek(0)
        log = self._fault_log.read().decode(errors="replace")
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', log)[::-1]
        return _format_location(
            [traceback.FrameSummary(file, int(line), name) for file, line, name in frames]
        )

    def _run_child(self, handler: CommandHandler, writer: Any, liveness_reader: int) -> NoReturn:
        try:
            self._detach_from_parent(liveness_reader)
            while os.getppid() == self._parent_id:
                if not (_poll_semaphore(self._request) or self._request.acquire(timeout=1)):
                    continue
                result = cause = None
                try:
                    result = handler(self._command[0], self._progress)
                except BaseException as error:
                    cause = _describe_exception(error)
                self._has_message[0] = has_message = bool(cause) or result is not None
                self._response.release()
                if has_message:
                    writer.send((result, cause))
        finally:
            os._exit(1)

    def _detach_from_parent(self, liveness_reader: int) -> None:
        # The collector would copy the parent's pages, and finalise its objects.
        gc.freeze()
        # In a new session, a terminal's Ctrl-C does not reach the processes that an env starts.
        os.setsid()
        # The parent handles these signals, and needs the envs until it has saved a checkpoint.
        signal.set_wakeup_fd(-1)
        _set_stop_signal_handler(lambda *_: None)
        os.register_at_fork(after_in_child=lambda: _set_stop_signal_handler(signal.SIG_DFL))
        # When the parent dies, Linux sends SIGIO to the group, which ends even a hanging process.
        while _liveness_descriptors:
            os.close(_liveness_descriptors.pop())
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        fcntl.fcntl(liveness_reader, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(liveness_reader, fcntl.F_SETFL, os.O_ASYNC)
        # `enable` alone would keep the signal handler that Ray has installed since an earlier call.
        faulthandler.disable()
        faulthandler.enable(self._fault_log, all_threads=False)
        faulthandler.register(signal.SIGUSR1, self._fault_log, all_threads=False)
        # Standard output is reserved for a command's result, which may be JSON.
        os.dup2(2, 1)
        sys.stdout = sys.stderr = os.fdopen(2, "w", 1, closefd=False)
        # An AsyncVectorEnv could not use a fork server that the parent has started.
        multiprocessing.set_start_method("fork", force=True)
        if "torch" in sys.modules:
            # OpenMP's threads do not survive a fork.
            sys.modules["torch"].set_num_threads(1)


def _set_stop_signal_handler(handler: Any) -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, handler)


def _poll_semaphore(semaphore: Any) -> bool:
    deadline = time.perf_counter() + _POLL_SECONDS
    while not semaphore.acquire(False):
        if time.perf_counter() > deadline:
            return False
        os.sched_yield()
    return True


def _describe_exception(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, InputError) and frames[-1].filename.startswith(_PACKAGE_DIRECTORY):
        return str(error).removesuffix(".")
    return f"{type(error).__name__}: {str(error).removesuffix('.')}{_format_location(frames)}"


def _format_location(frames: Sequence[traceback.FrameSummary]) -> str:
    """Describe the innermost frame of the user's own code, or else that of a library."""
    # A forked process's stack starts with the frames of its parent.
    worker_indices = [index for index, frame in enumerate(frames) if frame.filename == __file__]
    frames = [
        frame
        for frame in frames[max(worker_indices, default=0) :]
        if not frame.filename.startswith((_PACKAGE_DIRECTORY, "<"))
    ]
    user_frames = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_DIRECTORIES)]
    for frame in (user_frames or frames)[-1:]:
        return f", at {frame.filename}, line {frame.lineno}, in {frame.name}: {frame.line}"
    return ""
