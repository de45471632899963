"""Cell appearance: sprite layers whose mask and color are each selected by a field of CELL."""

import colorsys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from combatrl.games.grid.fields import get_bit_offset
from combatrl.games.grid.world import FLOOR, WALL

SPRITE_SIZE = 8
Color = tuple[int, int, int]
WHITE: Color = (245, 245, 245)
DARK: Color = (20, 22, 28)
ZAP_COLOR: Color = (255, 240, 110)

_NUM_IDS = 256


def parse_mask(rows: str) -> np.ndarray:
    """Parse an 8 x 8 alpha mask, in which `#` is 1, `+` is 0.5 and `.` is 0."""
    return np.array(
        [[".+#".index(character) / 2 for character in row] for row in rows.split()], np.float32
    )


def make_rotations(north: np.ndarray) -> dict[int, np.ndarray]:
    return {direction + 1: np.rot90(north, -direction) for direction in range(4)}


FULL = parse_mask("######## " * SPRITE_SIZE)
TRANSLUCENT = FULL / 2
BALL = parse_mask("........ ..+##+.. .+####+. .######. .######. .+####+. ..+##+.. ........")
BADGE = parse_mask("........ ........ ........ ..####.. ..####.. ..####.. ........ ........")
_BRICKS = parse_mask("...+.... ...+.... ...+.... ++++++++ .......+ .......+ .......+ ++++++++")
_BODY = parse_mask("...##... ..####.. ..####.. .######. .######. ######## ######## ##....##")
_NOSE = parse_mask("...##... ...##... ........ ........ ........ ........ ........ ........")


class Layer(NamedTuple):
    """`masks` and `colors` map ids to values, skipping missing ids, or apply to all ids but 0."""

    mask_field: str
    masks: np.ndarray | Mapping[int, np.ndarray]
    color_field: str
    colors: Color | Mapping[int, Color]

    @classmethod
    def from_field(
        cls,
        field: str,
        masks: np.ndarray | Mapping[int, np.ndarray],
        colors: Color | Mapping[int, Color],
    ) -> "Layer":
        return cls(field, masks, field, colors)


def _get_agent_color(agent_index: int) -> Color:
    """Return hues separated by the golden angle, so that any number of agents are distinct."""
    rgb = colorsys.hsv_to_rgb(
        (0.58 + 0.381966 * agent_index) % 1, (0.75, 0.45)[agent_index // 8 % 2], 250
    )
    return (round(rgb[0]), round(rgb[1]), round(rgb[2]))


AGENT_COLORS = {
    agent_index + 1: _get_agent_color(agent_index) for agent_index in range(_NUM_IDS - 1)
}


def make_terrain_layers(extra_colors: Mapping[int, Color] | None = None) -> list[Layer]:
    colors = {FLOOR: (44, 48, 58), WALL: (128, 132, 144), **(extra_colors or {})}
    return [
        Layer.from_field("terrain", FULL, colors),
        Layer.from_field("terrain", {WALL: _BRICKS}, DARK),
    ]


def make_avatar_layers(
    field: str = "avatar", colors: Mapping[int, Color] = AGENT_COLORS
) -> list[Layer]:
    """Return the layers of an arrowhead with a white tip."""
    return [
        Layer("facing", make_rotations(_BODY), field, colors),
        Layer.from_field("facing", make_rotations(_NOSE), WHITE),
    ]


class LayerTables(NamedTuple):
    shifts: np.ndarray  # [layers, 2], bit offsets of the mask field and the color field
    masks: np.ndarray  # [layers, ids, SPRITE_SIZE, SPRITE_SIZE]
    colors: np.ndarray  # [layers, ids, 4], RGB and a flag that is 1 if the id has a color


def build_layer_tables(layers: Sequence[Layer]) -> LayerTables:
    shifts = [
        (get_bit_offset(layer.mask_field), get_bit_offset(layer.color_field)) for layer in layers
    ]
    masks = np.zeros((len(layers), _NUM_IDS, SPRITE_SIZE, SPRITE_SIZE), np.float32)
    colors = np.zeros((len(layers), _NUM_IDS, 4), np.float32)
    for index, layer in enumerate(layers):
        for ids, mask in _get_id_items(layer.masks):
            masks[index, ids] = mask
        for ids, color in _get_id_items(layer.colors):
            colors[index, ids] = (*color, 1)
    return LayerTables(np.array(shifts, np.int64), masks, colors)


def _get_id_items(values: Any) -> Iterable[tuple[int | slice, Any]]:
    return values.items() if isinstance(values, Mapping) else [(slice(1, None), values)]
