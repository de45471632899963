"""The episode runner: every evaluation steps its arena in `run_episodes`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial

import numpy as np

from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.assignment import PolicyAssignment
from combatrl.envs.config.base import EnvConfig
from combatrl.games.game import validate_seed
from combatrl.jit.devices import CPU, to_numpy
from combatrl.jit.threads import use_threads
from combatrl.validation.errors import InputError

MAX_EPISODES = 10_000_000
_BATCHES_PER_DEVICE_RUN = 16

_device = ContextVar("device", default=CPU)


@contextmanager
def use_device(device: str) -> Iterator[None]:
    """Make `run_episodes` step its envs on `device` in this block. The results do not change."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


class EpisodeHook:
    """Records data during `run_episodes`. A hook reads the arena and must not modify it."""

    def on_batch_start(self, arena: Arena) -> None:
        """Called after the reset of each batch."""

    def on_step(self, arena: Arena, was_running: np.ndarray) -> None:
        """Called after each step. `was_running[num_envs]` masks the episodes that took it."""

    def on_batch_end(self, arena: Arena, episodes: FinishedEpisodes) -> None:
        """Called when all episodes of the batch have ended."""


def run_episodes(
    config: EnvConfig,
    assignment: PolicyAssignment,
    seeds: np.ndarray,
    hooks: Sequence[EpisodeHook] = (),
) -> Iterator[FinishedEpisodes]:
    """Run one episode per seed, and yield the results in batches, in the order of `seeds`.

    `assignment` must contain no learner. Every episode runs to its end, so the results are not
    biased towards short episodes.
    """
    device, batch_size = _device.get(), config.evaluation_batch_size
    run_size = batch_size * (1 if hooks or device == CPU else _BATCHES_PER_DEVICE_RUN)
    create_arena = partial(config.create_arena, autoreset=False, assignment=assignment)
    arena = None
    with ExitStack() as stack:
        for start in range(0, len(seeds), run_size):
            run_seeds = seeds[start : start + run_size]
            # Creating an external env can take longer than its episode.
            if not (arena and arena.game.is_external and arena.num_envs == len(run_seeds)):
                stack.close()
                arena = create_arena(len(run_seeds), device=device)
                stack.callback(arena.close)
            # Hooks read NumPy arrays, so they get a copy of an arena that is on a device.
            observed = create_arena(len(run_seeds)) if hooks and device != CPU else arena
            episodes = _run_batch(arena, observed, run_seeds, hooks)
            # Callers sum by batch, so the batch size must not depend on the device.
            for offset in range(0, len(run_seeds), batch_size):
                columns = (column[offset : offset + batch_size] for column in episodes)
                yield FinishedEpisodes(*columns)


def _run_batch(
    arena: Arena, observed: Arena, seeds: np.ndarray, hooks: Sequence[EpisodeHook]
) -> FinishedEpisodes:
    if arena.frozen_policies:
        arena.frozen_policies.matches_cpu = True
    # An external env's first reset starts up to one worker for each thread.
    with use_threads(None if arena.game.is_external else 1):
        arena.reset(seeds)
    if observed is not arena:
        observed.copy_state_from(arena)
    for hook in hooks:
        hook.on_batch_start(observed)
    with use_threads(None if arena.is_threaded else 1):
        while (was_running := to_numpy(arena.running).copy()).any():
            arena.advance()
            if observed is not arena:
                observed.copy_state_from(arena)
            for hook in hooks:
                hook.on_step(observed, was_running)
    episodes = arena.last_episodes.to_numpy()
    if arena.game.is_external:  # The next batch overwrites these arrays.
        episodes = arena.get_finished_episodes(np.arange(arena.num_envs))
    for hook in hooks:
        hook.on_batch_end(observed, episodes)
    return episodes


def make_seed_range(first_seed: int, count: int) -> np.ndarray:
    if not 1 <= count <= MAX_EPISODES:
        raise InputError(f"the number of episodes must be from 1 to {MAX_EPISODES:,}; got {count}.")
    validate_seed(validate_seed(first_seed) + count - 1)
    return first_seed + np.arange(count)


def find_seeds_for_steps(
    config: EnvConfig,
    assignment: PolicyAssignment,
    first_seed: int,
    steps: int,
    max_episodes: int | None = None,
) -> np.ndarray:
    """Return the shortest seed range whose episodes total `steps`, capped at `max_episodes`."""
    limit = max_episodes or MAX_EPISODES
    limit_error = InputError(
        f"--steps {steps:,} needs more than the limit of {MAX_EPISODES:,} episodes."
    )
    if not max_episodes and steps > limit * config.create_arena(1, assignment=assignment).max_steps:
        raise limit_error
    lengths = np.zeros(0, int)
    while lengths.sum() < steps and len(lengths) < limit:
        seeds = make_seed_range(first_seed, min(2 * len(lengths) + 16, limit))[len(lengths) :]
        # The caller runs these seeds again, so recording here would save each replay twice.
        batches = run_episodes(config.without_recording(), assignment, seeds)
        lengths = np.concatenate([lengths, *(batch.lengths for batch in batches)])
    if lengths.sum() < steps and not max_episodes:
        raise limit_error
    episode_count = int(np.searchsorted(lengths.cumsum(), steps)) + 1
    return make_seed_range(first_seed, min(episode_count, limit))
