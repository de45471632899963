"""The arena's bookkeeping around a game's step and reset."""

import numpy as np

from combatrl.arena.assignment import sample_players
from combatrl.arena.seeding import derive_episode_seed
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import copy_bytes, helper


@batch_kernel(chunk_size=512)
def finish_step(
    env_index: int,
    components: np.ndarray,
    weights: np.ndarray,
    shaping_column: int,
    game_terminated: np.ndarray,
    game_truncated: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    ended: np.ndarray,
    outcomes: np.ndarray,
    monitor_states: np.ndarray,
    observations: np.ndarray,
    last_episodes: tuple[np.ndarray, ...],
    restarts: bool,
    seeds: np.ndarray,
    lengths: np.ndarray,
    seating: np.ndarray,
    component_returns: np.ndarray,
    running: np.ndarray,
    root_seeds: np.ndarray,
    episode_counts: np.ndarray,
    assignment_tables: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Sum the weighted components. Store an episode that ended, and if `restarts`, replace it.

    The stored return omits `shaping_column`, if that is not -1, because shaping is not a score.
    """
    if not running[env_index]:
        rewards[env_index] = 0.0
        terminated[env_index] = truncated[env_index] = ended[env_index] = False
        return
    for agent_index in range(np.uint64(rewards.shape[1])):
        unweighted = components[env_index, agent_index]
        returns, reward = component_returns[env_index, agent_index], 0.0
        for component in range(np.uint64(len(weights))):
            term = unweighted[component] * weights[component]
            reward += term
            returns[component] += term
        rewards[env_index, agent_index] = reward
    lengths[env_index] += 1
    terminated[env_index] = is_terminated = game_terminated[env_index]
    truncated[env_index] = is_truncated = game_truncated[env_index]
    ended[env_index] = has_ended = is_terminated | is_truncated
    if not has_ended:
        return

    running[env_index] = False
    last_seeds, last_lengths, last_seating, last_returns, last_outcomes = last_episodes[:5]
    last_goal_states, last_observations = last_episodes[5:]
    last_seeds[env_index], last_lengths[env_index] = seeds[env_index], lengths[env_index]
    for agent_index in range(seating.shape[1]):
        last_seating[env_index, agent_index] = seating[env_index, agent_index]
    copy_rows(last_returns[env_index], component_returns[env_index])
    if shaping_column >= 0:
        last_returns[env_index, :, shaping_column] = 0.0
    copy_rows(last_outcomes[env_index], outcomes[env_index])
    copy_rows(last_goal_states[env_index : env_index + 1], monitor_states[env_index:])
    copy_rows(last_observations[env_index], observations[env_index])
    if restarts:
        _start_episode(
            env_index,
            ended,
            seeds,
            lengths,
            seating,
            component_returns,
            running,
            root_seeds,
            episode_counts,
            assignment_tables,
        )


def _start_episode(
    env_index: int,
    is_selected: np.ndarray,
    seeds: np.ndarray,
    lengths: np.ndarray,
    seating: np.ndarray,
    component_returns: np.ndarray,
    running: np.ndarray,
    root_seeds: np.ndarray,
    episode_counts: np.ndarray,
    assignment_tables: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Select the seed and the players that the game's reset then reads."""
    if is_selected[env_index]:
        seeds[env_index] = derive_episode_seed(root_seeds[env_index], episode_counts[env_index])
        episode_counts[env_index] += 1
        sample_players(seeds[env_index], assignment_tables, seating[env_index])
        lengths[env_index], running[env_index] = 0, True
        component_returns[env_index] = 0.0


start_episodes = batch_kernel(chunk_size=1024)(_start_episode)


@batch_kernel(chunk_size=64)
def copy_observations(env_index: int, target: np.ndarray, source: np.ndarray) -> None:
    """`target` has the leading agents of `source`."""
    copy_bytes(target[env_index], 0, source[env_index], 0, target[env_index].nbytes)


@helper
def copy_rows(target: np.ndarray, source: np.ndarray) -> None:
    """Fill `target` from the leading rows of `source`."""
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            target[row, column] = source[row, column]
