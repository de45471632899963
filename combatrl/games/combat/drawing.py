"""Combat rendering: tanks are squares, ranged units circles, and supports triangles."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

_MAX_IMAGE_SIZE = 800
_MAX_RADIUS = 2 * _MAX_IMAGE_SIZE
_UNIT_RADIUS = 9
_BACKGROUND_COLOR = (24, 27, 33)
TEAM_COLORS = ((86, 164, 255), (255, 138, 76))
_ZONE_COLOR = (232, 200, 90)
_OBSTACLE_COLOR = (70, 77, 90)
_HEALING_COLOR = (110, 220, 140)
_DEAD_COLOR = (92, 96, 104)
_TEXT_COLOR = (220, 224, 230)
_VERTEX_COUNTS = {"tank": 4, "ranged_dps": 32, "support": 3}


def draw_units(
    scenario: Mapping[str, Any],
    agents: Sequence[Mapping[str, Any]],
    hits: Iterable[tuple[str, str]],
    scoreboard: Mapping[str, Any],
    caption: str,
) -> np.ndarray:
    """Render arguments in the replay format. `hits` are (source, target) agent ids."""
    width, height = scenario["arena_width"], scenario["arena_height"]
    scale = _MAX_IMAGE_SIZE / max(width, height)
    # Video encoders require even dimensions.
    size = (max(2, round(width * scale / 2) * 2), max(2, round(height * scale / 2) * 2))
    image = Image.new("RGB", size, _BACKGROUND_COLOR)
    drawer = ImageDraw.Draw(image, "RGBA")
    if zone := scenario.get("zone"):
        center, radius = (zone["x"] * scale, zone["y"] * scale), zone["radius"] * scale
        drawer.circle(center, min(radius, _MAX_RADIUS), (*_ZONE_COLOR, 30), _ZONE_COLOR, 2)
        scores = [scoreboard[f"team{team}_zone_score"] for team in (0, 1)]
        caption = f"zone {scores[0]}:{scores[1]} of {zone['ticks_to_win']}  {caption}"
    for box in scenario.get("obstacles", ()):
        corners = box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]
        drawer.rectangle([scale * coordinate for coordinate in corners], _OBSTACLE_COLOR)
    positions = {
        agent["agent_id"]: [scale * coordinate for coordinate in agent["position"]]
        for agent in agents
    }
    colors = {agent["agent_id"]: TEAM_COLORS[agent["team_id"]] for agent in agents}

    for agent in agents:
        if agent["alive"]:
            position, color = positions[agent["agent_id"]], colors[agent["agent_id"]]
            radius = min(agent["attack_range"] * scale, _MAX_RADIUS)
            drawer.circle(position, radius, (*color, 14), (*color, 60))
    for source, target in hits:
        color = _HEALING_COLOR if colors[source] == colors[target] else colors[source]
        drawer.line([*positions[source], *positions[target]], color, 2)
    for agent in sorted(agents, key=lambda agent: agent["alive"]):
        x, y = positions[agent["agent_id"]]
        color = colors[agent["agent_id"]] if agent["alive"] else _DEAD_COLOR
        drawer.regular_polygon((x, y, _UNIT_RADIUS), _VERTEX_COUNTS[agent["role"]], fill=color)
        if agent["alive"]:
            left, top = x - 14, y - _UNIT_RADIUS - 8
            drawer.rectangle((left, top, left + 28, top + 3), _DEAD_COLOR)
            drawer.rectangle(
                (left, top, left + 28 * agent["hp"] / agent["max_hp"], top + 3), _TEXT_COLOR
            )
    drawer.text((8, 6), caption, _TEXT_COLOR, font_size=14)
    return np.array(image)
