"""Derives each episode's seed, and the random numbers that depend on that seed."""

import numpy as np
from numpy.typing import ArrayLike

from combatrl.games.game import validate_seed
from combatrl.games.streams import derive_seed, derive_uniform
from combatrl.jit.decorators import helper, kernel
from combatrl.validation.errors import InputError
from combatrl.validation.settings import MAX_SEED

# Counter offsets of the random streams of one seed. They are 2**60 apart, so none overlap.
NEXT_EPISODE_STREAM = 1 << 60
ASSIGNMENT_STREAM = 2 << 60
ACTION_STREAM = 3 << 60
REPLAY_STREAM = 4 << 60
EXPLORING_START_STREAM = 5 << 60
EXPLOITER_DAMAGE_STREAM = 6 << 60


def spawn_seeds(count: int, *key: int) -> np.ndarray:
    """Return `count` seeds that are independent of those of any other `key`."""
    state = np.random.SeedSequence(key[0], spawn_key=key[1:]).generate_state(count, np.uint64)
    return (state >> np.uint64(11)).astype(np.int64)


def expand_seeds(seed: int | ArrayLike, count: int) -> np.ndarray:
    """Return `count` validated seeds: `seed`, `seed + 1`, ..., or the entries of an array."""
    if np.ndim(seed) == 0:
        return (validate_seed(seed) + np.arange(count)) & MAX_SEED
    seeds = np.asarray(seed)
    if seeds.shape != (count,):
        raise InputError(f"expected one seed or {count}, not an array of shape {seeds.shape}.")
    if seeds.dtype.kind not in "iu" or (seeds < 0).any() or (seeds > MAX_SEED).any():
        for value in seeds.tolist():
            validate_seed(value)
    return seeds.astype(np.int64)


@helper
def derive_episode_seed(root_seed: int, episode_index: int) -> int:
    """An env's first episode uses its root seed, and each later one a seed derived from that."""
    if episode_index == 0:
        return root_seed
    return derive_seed(root_seed, NEXT_EPISODE_STREAM + episode_index)  # type: ignore[return-value]


@kernel
def derive_next_seed(root_seed: np.ndarray, episode_count: np.ndarray) -> int:
    """Return the seed of a single env's next episode, and increment `episode_count[0]`."""
    episode_count[0] += 1
    return derive_episode_seed(root_seed[0], episode_count[0] - 1)


@kernel
def _fill_uniforms(seeds: np.ndarray, streams: np.ndarray, uniforms: np.ndarray) -> None:
    for index in range(len(uniforms)):
        uniforms[index] = derive_uniform(seeds[index], streams[index])


def derive_uniforms(seeds: np.ndarray, streams: np.ndarray) -> np.ndarray:
    """Return one uniform number in [0, 1) for each pair of seed and stream offset."""
    uniforms = np.empty(len(seeds))
    _fill_uniforms(seeds, streams, uniforms)
    return uniforms
