"""The files of a replay directory, and the interface of the classes that fill them."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

METADATA_FILE, SUMMARY_FILE = "metadata.json", "summary.json"
FRAMES_FILE, EVENTS_FILE, AGENTS_FILE = "frames.jsonl", "events.jsonl", "agents.jsonl"
#: A file name, with one line (.jsonl) or the entire content (.json) of that file.
ReplayRecord = tuple[str, Mapping[str, Any]]


class Replay(Protocol):
    """Yields the records of an episode while it runs, and retains none of them."""

    #: The suffix of the replay directory's name.
    name: str

    @property
    def time(self) -> int:
        """The current step, or the current tick in a format that counts ticks."""

    def abridge(self, step_count: int) -> int:
        """Limit the size of an episode of `step_count` steps. Return the steps per frame."""

    def record_start(self, players: Mapping[str, str]) -> Iterator[ReplayRecord]: ...

    def record_step(self, has_frame: bool, rewards: Mapping[str, float]) -> Iterator[ReplayRecord]:
        """`rewards` are those of the latest step, by agent id."""

    def record_end(self) -> Iterator[ReplayRecord]: ...
