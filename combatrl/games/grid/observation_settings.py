"""The settings that select a gridworld's observation encoding."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator

from combatrl.games.grid.encoders import (
    ImageEncoder,
    ObservationEncoder,
    PlanesEncoder,
    VectorEncoder,
)
from combatrl.games.grid.rules import GridRules
from combatrl.games.grid.sprites import SPRITE_SIZE
from combatrl.games.grid.windows import View, get_window_shape
from combatrl.validation.errors import InputError, warn_no_effect
from combatrl.validation.settings import Count, Settings, one_of

MAX_FEATURES = 4_000_000
OBSERVATIONS = ("vector", "planes", "rgb")

_DEFAULT_DOWNSCALE = 4


def check_observation_size(encoder: ObservationEncoder) -> None:
    if encoder.size > MAX_FEATURES:
        raise InputError(
            f"fully_observable: an observation has {encoder.size:,} values, and the limit is "
            f"{MAX_FEATURES:,}. Set it to false, or use a smaller map."
        )


def _convert_to_pair(size: Any) -> Any:
    return size if size is None or isinstance(size, list | tuple) else (size, size)


class ImageSize(Settings):
    #: The size in pixels of an RGB observation: `[height, width]`, or one number for both. It must
    #: give 1, 2, 4 or 8 pixels per cell. The default is 2 per cell.
    rgb_resize: Annotated[
        tuple[Count, Count] | None,
        BeforeValidator(_convert_to_pair, Count | tuple[Count, Count] | None),
    ] = None
    #: Whether an RGB view of the whole map is shrunk by default (`tile_scale`), or keeps all 8
    #: pixels per cell (`native`).
    rgb_preprocessing: Annotated[str, one_of("preprocessing", ("tile_scale", "native"))] = (
        "tile_scale"
    )

    def check_unused(self, hint: str) -> None:
        for key, field in ImageSize.model_fields.items():
            if getattr(self, key) != field.default:
                raise InputError(f"{key}: does nothing unless observations are RGB. {hint}")

    def get_image_shape(self, view: View, map_shape: tuple[int, int]) -> tuple[int, int]:
        height, width = (SPRITE_SIZE * cells for cells in get_window_shape(view, *map_shape))
        is_native = self.rgb_preprocessing == "native"
        if not self.rgb_resize:
            if is_native and view == "local":
                warn_no_effect(
                    "rgb_preprocessing", f"for the whole local view, set rgb_resize={height}."
                )
            downscale = 1 if is_native and view != "local" else _DEFAULT_DOWNSCALE
            return height // downscale, width // downscale
        if height % self.rgb_resize[0] or width % self.rgb_resize[1]:
            raise InputError(
                f"rgb_resize: {list(self.rgb_resize)} does not divide the frame, "
                f"which is [{height}, {width}]."
            )
        return self.rgb_resize


class ObservedRules(ImageSize, GridRules):
    """The settings of a game that encodes its observations itself, as a batch does."""

    #: The form of an observation. `vector` is a flat list of scaled ids, `planes` is an image with
    #: a channel for each kind of object, and `rgb` is a rendered image.
    observation: Annotated[str, one_of("observation", OBSERVATIONS)] = "vector"
    _features: tuple[str, ...] = ()

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.observation != "rgb":
            self.check_unused("Set `observation: rgb`.")
        check_observation_size(self.create_encoder())

    @property
    def game_features(self) -> tuple[str, ...]:
        self._features = self._features or tuple(self.create_encoder().list_feature_names())
        return self._features

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        return self.create_encoder().image_shape

    @property
    def pixels_per_cell(self) -> int:
        return (
            encoder.pixels_per_cell
            if isinstance(encoder := self.create_encoder(), ImageEncoder)
            else 1
        )

    @property
    def state_size(self) -> int:
        return math.prod(self.map_shape)

    def create_encoder(self) -> ObservationEncoder:
        if self.observation != "rgb":
            return VectorEncoder(self) if self.observation == "vector" else PlanesEncoder(self)
        rows, columns = get_window_shape(self.view, *self.map_shape)
        tile_sizes = {
            (tile_size * rows, tile_size * columns): tile_size
            for tile_size in (1, 2, 4, SPRITE_SIZE)
        }
        if (shape := self.get_image_shape(self.view, self.map_shape)) not in tile_sizes:
            choices = ", ".join(str(list(size)) for size in tile_sizes)
            raise InputError(
                f"rgb_resize: a batch requires an integer cell size. Choices: {choices}."
            )
        return ImageEncoder(self, tile_sizes[shape], highlight_self=True)
