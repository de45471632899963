"""Encodes a replay as an animated GIF."""

import io
import math

from PIL import Image

from combatrl.replays.animation import Animation

#: Frames of a longer episode are skipped.
MAX_FRAMES = 600
_MIN_WIDTH = 480
#: Browsers slow down shorter frames, and GIF cannot store much longer ones.
_MIN_FRAME_MS, _MAX_FRAME_MS, _FINAL_PAUSE_MS = 20, 60_000, 1500


def encode_gif(animation: Animation, speed: float) -> bytes:
    frame_count, frame_ms = len(animation.times), 1000 / (animation.frames_per_second * speed)
    stride = math.ceil(max(frame_count / MAX_FRAMES, _MIN_FRAME_MS / frame_ms))
    images = []
    # Align the stride with the last frame, so that it is always included.
    for pixels in animation.render_frames(range((frame_count - 1) % stride, frame_count, stride)):
        image = Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE)
        scale = math.ceil(_MIN_WIDTH / max(image.size))
        images.append(image.resize((image.width * scale, image.height * scale)))
    durations = [min(frame_ms * stride, _MAX_FRAME_MS)] * len(images)
    durations[-1] += _FINAL_PAUSE_MS
    buffer = io.BytesIO()
    images[0].save(buffer, "gif", append_images=images[1:], duration=durations, loop=0)
    return buffer.getvalue()
