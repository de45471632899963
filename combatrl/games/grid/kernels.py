"""Builds the kernels that reset and step a batch from one gridworld's rules.

A game supplies two helpers, `reset_episode` and `step_episode`. Both take `(episode, data)`, where
`data` holds the game's own settings and arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from combatrl.games.grid.beams import clear_beams
from combatrl.games.grid.maps import CellTemplate
from combatrl.games.grid.moves import NOOP
from combatrl.games.grid.world import PLAIN, EpisodeState, Terrain, World, get_episode_state
from combatrl.games.streams import draw_uniform, seed_stream
from combatrl.jit.batch import BatchKernel
from combatrl.jit.decorators import copy_bytes, fill_zeros, helper

EpisodeFunction = Callable[[EpisodeState, Any], None]

_TERMINATION_INTERVAL = 100
_CHUNK_SIZE = 16


class Kernels(NamedTuple):
    reset: BatchKernel
    step: BatchKernel


def build_kernels(
    reset_episode: EpisodeFunction, step_episode: EpisodeFunction, num_actions: int
) -> Kernels:
    """The module that defines `step_episode` must store the result as `KERNELS`."""

    def reset(
        env_index: int,
        mask: np.ndarray,
        seeds: np.ndarray,
        template: CellTemplate,
        is_changed: np.ndarray,
        world: World,
        terrain: Terrain,
        data: Any,
    ) -> None:
        is_changed[env_index] = mask[env_index]
        if not mask[env_index]:
            return
        seed_stream(world.streams[env_index], seeds[env_index])
        world.timesteps[env_index] = 0
        world.terminated[env_index] = world.truncated[env_index] = False
        episode = get_episode_state(world, terrain, env_index)
        _apply_template(episode, template)
        reset_episode(episode, data)

    def step(
        env_index: int,
        actions: np.ndarray,
        agent_columns: np.ndarray,
        terminations: np.ndarray,
        components: np.ndarray,
        is_changed: np.ndarray,
        world: World,
        terrain: Terrain,
        data: Any,
    ) -> None:
        is_changed[env_index] = not (world.terminated[env_index] | world.truncated[env_index])
        if not is_changed[env_index]:
            fill_zeros(components[env_index])
            return
        world.timesteps[env_index] += 1
        episode = get_episode_state(world, terrain, env_index)
        clear_beams(episode)
        for agent_index, avatar in enumerate(episode.avatars):
            action = actions[env_index, agent_columns[agent_index]]
            avatar.action = action if 0 <= action < num_actions else NOOP
            avatar.reward, avatar.events = 0.0, 0
        step_episode(episode, data)
        for agent_index, avatar in enumerate(episode.avatars):
            components[env_index, agent_columns[agent_index], 0] = avatar.reward
            avatar.cumulative_events |= avatar.events
        termination = terminations[0]
        elapsed_steps = episode.timestep - termination.first_step
        if elapsed_steps >= 0 and elapsed_steps % _TERMINATION_INTERVAL == 0:
            world.terminated[env_index] = draw_uniform(episode.stream) < termination.probability
        world.truncated[env_index] = (
            episode.timestep >= termination.max_steps and not world.terminated[env_index]
        )

    # Numba derives symbols and cache files from these names, and pickle finds a kernel by them.
    for function in (reset, step):
        function.__module__ = step_episode.__module__
        function.__qualname__ = f"KERNELS.{function.__name__}"
    return Kernels(BatchKernel(reset, 16 * _CHUNK_SIZE), BatchKernel(step, _CHUNK_SIZE))


@helper
def _apply_template(episode: EpisodeState, template: CellTemplate) -> None:
    copy_bytes(episode.cells, 0, template.cells, 0, template.cells.nbytes)
    copy_bytes(episode.kinds, 0, template.kinds, 0, template.kinds.nbytes)
    fill_zeros(episode.avatars)
    fill_zeros(episode.scalars)
    fill_zeros(episode.counters)
    episode.beam_cells[0] = 0
    for index, cell in enumerate(template.random_cells):
        if draw_uniform(episode.stream) >= template.probabilities[index]:
            episode.cells[cell].item, episode.kinds[cell] = 0, PLAIN
