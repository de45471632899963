"""Wrappers that encode a gridworld's observations as vectors, planes or images."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from combatrl.arena.observations import to_float_observations
from combatrl.envs.adapters.grid_env import GridEnv
from combatrl.envs.adapters.parallel_env import Infos, StepOutcome, StepResult
from combatrl.envs.objectives.wrappers import unwrap_game_env
from combatrl.games.grid.encoders import (
    ImageEncoder,
    ObservationEncoder,
    PlanesEncoder,
    VectorEncoder,
)
from combatrl.games.grid.images import resize_images
from combatrl.games.grid.observation_settings import ImageSize, check_observation_size
from combatrl.validation.errors import InputError


class _GridObservationWrapper(BaseParallelWrapper):
    """Encodes the game's state directly, so the replaced observations are never computed."""

    game_env: ClassVar[type] = GridEnv

    def __init__(self, env: ParallelEnv) -> None:
        self._grid_env: GridEnv = unwrap_game_env(self, env)
        agent = self._grid_env.possible_agents[0]
        if env.observation_space(agent) != self._grid_env.observation_space(agent):
            raise InputError(
                f"{type(self).__name__} would discard the observations of {type(env).__name__}. "
                "Apply it before that wrapper."
            )
        super().__init__(env)

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], Infos]:
        _, infos = self.env.reset(seed=seed, options=options)
        return self._get_observations(), infos

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        outcome: StepOutcome = (
            self._grid_env.apply_actions(actions)
            if self.env is self._grid_env
            else self.env.step(actions)[1:]
        )
        return self._get_observations(), *outcome

    def _set_encoder(self, encoder: ObservationEncoder, shape: tuple[int, ...]) -> None:
        check_observation_size(encoder)
        self._encoder, self._shape = encoder, shape
        agents = self._grid_env.possible_agents
        self.observation_spaces = {agent: Box(0, 1, shape, np.float32) for agent in agents}

    def _get_observations(self) -> dict[str, np.ndarray]:
        encoded = self._postprocess_observations(self._grid_env.encode_observations(self._encoder))
        return dict(zip(self._grid_env.possible_agents, encoded, strict=True))

    def _postprocess_observations(self, encoded: np.ndarray) -> np.ndarray:
        return encoded.copy()


class NativeObjectObservationWrapper(_GridObservationWrapper):
    """Concatenates the fields, sorted by name, into one vector in [0, 1], without rendering."""

    def __init__(self, env: ParallelEnv) -> None:
        super().__init__(env)
        encoder = VectorEncoder(self._grid_env.rules)
        self._set_encoder(encoder, (encoder.size,))


class NativePlanesObservationWrapper(_GridObservationWrapper):
    """One-hot planes `[rows, columns, channels]`, with a channel for each id of each grid."""

    def __init__(self, env: ParallelEnv) -> None:
        super().__init__(env)
        encoder = PlanesEncoder(self._grid_env.rules)
        self._set_encoder(encoder, encoder.image_shape)
        self._channel_names = encoder.channel_names

    def channel_names(self) -> list[str]:
        return list(self._channel_names)

    def _postprocess_observations(self, encoded: np.ndarray) -> np.ndarray:
        return to_float_observations(self._encoder.view_as_images(encoded))


class NativeRGBObservationWrapper(_GridObservationWrapper):
    """Images `[height, width, 3]` in [0, 1], average-pooled from 8 pixels per cell."""

    def __init__(
        self,
        env: ParallelEnv,
        rgb_resize: int | tuple[int, int] | None = None,
        rgb_preprocessing: str = "tile_scale",
    ) -> None:
        super().__init__(env)
        rules = self._grid_env.rules
        size = ImageSize.parse({"rgb_resize": rgb_resize, "rgb_preprocessing": rgb_preprocessing})
        self._set_encoder(
            ImageEncoder(rules), (*size.get_image_shape(rules.view, rules.map_shape), 3)
        )

    def _postprocess_observations(self, encoded: np.ndarray) -> np.ndarray:
        frames = self._encoder.view_as_images(encoded)
        if frames.shape[1:] == self._shape:
            return to_float_observations(frames)
        images = np.empty((len(encoded), *self._shape), np.float32)
        resize_images(encoded, frames.shape[1], images, np.empty(3 * frames.shape[2], np.uint32))
        return images
