"""Writes TensorBoard's event files in the calling thread, with one event for each result.

tensorboardX sends each scalar through a multiprocessing queue, for which Python starts a helper
process, and calls `fsync` after each result.
"""

import socket
import struct
import time
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboardX import SummaryWriter, summary
from tensorboardX.proto.event_pb2 import Event, SessionLog

from combatrl.jit.decorators import kernel


class EventWriter(SummaryWriter):
    """TensorBoard drops the events of earlier files from `purge_step` on."""

    def __init__(self, directory: str, purge_step: int) -> None:
        # The suffix keeps the names of files that began in the same second distinct and ordered.
        file_count = len(list(Path(directory).glob("events.out.tfevents.*")))
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{file_count:04}"
        self._file = Path(directory, name).open("xb")  # noqa: SIM115
        self._event = Event()
        super().__init__(directory, write_to_disk=False)
        self._write_event(Event(file_version="brain.Event:2"))
        self._write_event(Event(step=purge_step, session_log=SessionLog(status=SessionLog.START)))

    def add_scalar(self, tag: str, scalar_value: Any, global_step: int) -> None:
        self._event.step = global_step
        self._event.summary.value.add(tag=_sanitize_tag(tag), simple_value=float(scalar_value))

    def add_summary(self, content: Any, global_step: int, walltime: None) -> None:
        """The base class passes histograms, images and videos to its file writer's method."""
        self._event.step = global_step
        self._event.summary.MergeFrom(content)

    def flush(self) -> None:
        self._write_event(self._event)
        self._event = Event()

    def close(self) -> None:
        self._file.close()

    def _get_file_writer(self) -> Self:
        return self

    def _write_event(self, event: Any) -> None:
        event.wall_time = time.time()
        payload = event.SerializeToString()
        for part in (struct.pack("<Q", len(payload)), payload):
            checksum = _compute_masked_crc32c(np.frombuffer(part, np.uint8))
            self._file.write(part + struct.pack("<I", checksum))
        self._file.flush()


@kernel
def _compute_masked_crc32c(content: np.ndarray) -> int:
    """Return the checksum of a TFRecord. tensorboardX's takes 0.5 ms for each result."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@cache
def _sanitize_tag(tag: str) -> str:
    return summary.scalar(tag, 0).value[0].tag
