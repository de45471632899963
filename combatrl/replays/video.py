"""Reads the replay of an external env, and checks its files against each other."""

import base64
import io
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from combatrl.arena.video_replay import MAX_IMAGE_SIDE, VIDEO_FILE, VIDEO_REPLAY_FORMAT
from combatrl.games.game import AgentStyle
from combatrl.games.replay_format import FRAMES_FILE, METADATA_FILE
from combatrl.replays.animation import AgentFrame, Animation, require
from combatrl.replays.events import EventLog
from combatrl.replays.steps import StepFrame, StepSummary, choose_frame_rate
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.json_files import check_version
from combatrl.validation.settings import Seed, StoredModel


class _Metadata(StoredModel):
    env_id: str
    seed: Seed
    players: dict[str, str]
    render_error: str | None


class _Frame(StepFrame):
    actions: dict[str, str]


class _VideoFrame(StoredModel):
    step: int
    image: str | None


class VideoAnimation(Animation):
    time_unit = "step"

    def __init__(self, directory: Path, raw_metadata: dict[str, Any]) -> None:
        with prefix_errors(directory / METADATA_FILE):
            check_version(raw_metadata, "format_version", VIDEO_REPLAY_FORMAT)
            metadata = _Metadata.parse(raw_metadata)
        summary = StepSummary.read(directory, metadata.seed)
        video = list(_VideoFrame.read_lines(directory / VIDEO_FILE))
        self.times, self.render_error = [frame.step for frame in video], metadata.render_error
        self._images = [frame.image or "" for frame in video if not self.render_error]
        with prefix_errors(directory / VIDEO_FILE):
            is_rising = all(first < second for first, second in pairwise(self.times))
            are_ends_equal = self.times[:1] + self.times[-1:] == [0, summary.steps]
            require(is_rising and are_ends_equal, f"steps must rise from 0 to {summary.steps}.")
            sizes = [_decode_image(image).size for image in self._images]
        self._size = max(sizes, default=(0, 0))

        self._frames, event_log = list(_Frame.read_lines(directory / FRAMES_FILE)), EventLog()
        with prefix_errors(directory / FRAMES_FILE):
            summary.check_frames(self._frames, metadata.players)
        for frame in self._frames:
            event_log.add_labels(frame.step, frame.labels)
        event_log.promote_if_few()
        self.title, self.players = f"{metadata.env_id}, seed {metadata.seed}", metadata.players
        self.ending, self.styles = summary.ending, [AgentStyle()] * len(self.players)
        self.frames_per_second = choose_frame_rate(len(self.times) - 1)
        super().__init__(directory, event_log)

    def read_agent_frames(self) -> Iterator[AgentFrame]:
        for start, stop in pairwise(self.times):
            frames = self._frames[start:stop]
            rewards = {
                agent: sum(frame.rewards[agent] for frame in frames) for agent in self.players
            }
            yield AgentFrame(
                actions={**frames[-1].actions}, rewards=rewards, labels=frames[-1].labels
            )

    def render_frames(self, frames: range) -> Iterator[np.ndarray]:
        if self.render_error:
            raise InputError(f"this replay has no video: {self.render_error}")
        for index in frames:
            yield np.asarray(_decode_image(self._images[index]).resize(self._size))

    def build_scene(self) -> dict[str, Any]:
        return {
            "kind": "video",
            "size": self._size,
            "images": [f"data:image/webp;base64,{image}" for image in self._images],
        }


def _decode_image(text: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(base64.b64decode(text, validate=True)), formats=["webp"])
        if max(image.size) <= MAX_IMAGE_SIDE:
            return image.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError):
        pass
    raise InputError(
        f"each image must be WebP in base64, of at most {MAX_IMAGE_SIDE} pixels a side."
    )
