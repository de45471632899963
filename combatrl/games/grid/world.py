"""The arrays that store a batch of gridworld episodes, and the view of one episode.

Cell indices are row-major. A map has one padding column and row, whose terrain is ABSENT. Every
move or ray that leaves the map enters the padding, so kernels need no bounds checks.
"""

from typing import NamedTuple

import numpy as np

from combatrl.jit.decorators import helper, make_record_dtype

#: A cell's observable fields, packed in one 64-bit word, with 0 for none. `avatar` and `owner` are
#: an agent index plus 1, and `facing` a direction plus 1. Each game defines `item`, `claim` and
#: `state`.
CELL = make_record_dtype(uint8="terrain item owner claim avatar facing state beam")
ABSENT, FLOOR, WALL = range(3)
#: A cell's kind, which is set by the map and is not observable.
PLAIN, SITE, SPAWN, FIRST_SPAWN, FORBIDDEN = range(5)

FACINGS = ("N", "E", "S", "W")
#: `events` and `cumulative_events` have one bit per event. `fire_step` and `move_step` are the
#: first steps at which the avatar can fire and move again.
AVATAR = make_record_dtype(
    float64="reward",
    int64="events cumulative_events",
    int32="cell target facing action state fire_step move_step",
    bool="is_present",
)
#: From `first_step`, every 100th step terminates the episode with `probability`.
TERMINATION = make_record_dtype(int64="max_steps first_step", float64="probability")


class Terrain(NamedTuple):
    """The arrays shared by all episodes."""

    adjacent: np.ndarray  # [cells, facings], the neighboring cell in each direction
    spawns: np.ndarray  # the candidate spawn cells, starting with those of kind FIRST_SPAWN
    sites: np.ndarray  # the candidate SITE cells


class World(NamedTuple):
    """The per-episode arrays. The shapes below omit the leading env axis."""

    cells: np.ndarray  # [cells] of CELL
    kinds: np.ndarray  # [cells]
    avatars: np.ndarray  # [agents] of AVATAR
    scalars: np.ndarray  # [agents, scalars], observed along with the window
    beam_cells: np.ndarray  # the number of cells that have a beam, then their indices
    agent_order: np.ndarray  # [agents], scratch for a random permutation
    counters: np.ndarray  # [counters], event counts since the reset
    streams: np.ndarray
    timesteps: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class EpisodeState(NamedTuple):
    env_index: int
    #: The current step, counted from 1. It is 0 during a reset.
    timestep: int
    cells: np.ndarray
    kinds: np.ndarray
    avatars: np.ndarray
    scalars: np.ndarray
    beam_cells: np.ndarray
    agent_order: np.ndarray
    counters: np.ndarray
    stream: np.ndarray
    adjacent: np.ndarray
    spawns: np.ndarray
    sites: np.ndarray


@helper
def get_episode_state(world: World, terrain: Terrain, env_index: int) -> EpisodeState:
    return EpisodeState(
        env_index,
        world.timesteps[env_index],
        world.cells[env_index],
        world.kinds[env_index],
        world.avatars[env_index],
        world.scalars[env_index],
        world.beam_cells[env_index],
        world.agent_order[env_index],
        world.counters[env_index],
        world.streams[env_index],
        terrain.adjacent,
        terrain.spawns,
        terrain.sites,
    )


@helper
def record_event(episode: EpisodeState, agent_index: int, event: int) -> None:
    episode.avatars[agent_index].events |= 1 << event
    episode.counters[event] += 1


@helper
def is_solid(episode: EpisodeState, cell: int) -> bool:
    """Return whether `cell` is a wall or outside the map."""
    terrain = episode.cells[cell].terrain
    return (terrain == WALL) | (terrain == ABSENT)
