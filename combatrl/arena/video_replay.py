"""The replay format of an external env: each step's results, and images from its `render`."""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from typing import Any

from combatrl.arena.arena import Arena
from combatrl.arena.step_replay import StepReplay
from combatrl.games.replay_format import ReplayRecord

VIDEO_REPLAY_FORMAT = 1
VIDEO_FILE = "video.jsonl"
#: A longer episode skips frames, and a larger image is scaled down.
MAX_VIDEO_FRAMES, MAX_IMAGE_SIDE = 300, 480
#: The quality of an image drops until it fits, so a video takes about 8 MB at most.
_MAX_IMAGE_BYTES, _QUALITIES = 20_000, (80, 50, 20)


class VideoReplay(StepReplay):
    """Opening one runs none of the env's code. `render_error` says why it has no images, if so."""

    def __init__(self, arena: Arena, env_id: str, render_error: str | None) -> None:
        metadata = {"format_version": VIDEO_REPLAY_FORMAT, "env_id": env_id}
        super().__init__(arena, env_id, metadata | {"render_error": render_error})
        self._render_error = render_error
        self._active_columns = arena.game.list_active_columns(0)

    def abridge(self, step_count: int) -> int:
        return math.ceil(step_count / MAX_VIDEO_FRAMES)

    def record_start(self, players: Mapping[str, str]) -> Iterator[ReplayRecord]:
        yield from super().record_start(players)
        yield VIDEO_FILE, self._render_frame()

    def record_step(self, has_frame: bool, rewards: Mapping[str, float]) -> Iterator[ReplayRecord]:
        yield from super().record_step(has_frame, rewards)
        self._active_columns = self._arena.game.list_active_columns(0)
        if has_frame:
            yield VIDEO_FILE, self._render_frame()

    def _encode_actions(self) -> dict[str, Any]:
        agent_ids, game = self._arena.agent_ids, self._arena.game
        return {agent_ids[column]: game.format_action(0, column) for column in self._active_columns}

    def _render_frame(self) -> dict[str, Any]:
        image = None if self._render_error else _encode_image(self._arena.game.draw(0))
        return {"step": self.time, "image": image}


def _encode_image(pixels: Any) -> str:
    """Return a WebP image in base64."""
    # Imported here, because it takes 30 ms and only these replays need it.
    from PIL import Image

    image = Image.fromarray(pixels)
    image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE))
    while True:
        for quality in _QUALITIES:
            image.save(buffer := io.BytesIO(), "webp", quality=quality, method=2)
            if buffer.tell() <= _MAX_IMAGE_BYTES:
                return base64.b64encode(buffer.getvalue()).decode()
        image = image.reduce(2)
