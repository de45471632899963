"""A game's Gymnasium spaces and render modes."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box, Discrete

from combatrl.arena.observations import to_float_observations
from combatrl.games.game import Game
from combatrl.validation.errors import match_choice

RENDER_MODES = ["rgb_array"]


def create_observation_space(game: Game) -> Box:
    """Return the space of one agent's observations, after `to_float_observations`."""
    low, high = to_float_observations(np.array(game.observation_bounds, game.observations.dtype))
    return Box(low, high, game.observations.shape[2:], np.float32)


def create_action_space(game: Game) -> Discrete:
    return Discrete(len(game.action_names))


def validate_render_mode(mode: str | None, choices: Sequence[str] = RENDER_MODES) -> str | None:
    return None if mode is None else match_choice("render mode", mode, choices)
