"""The kernels that reset, load and step a batch of Pursuit episodes. Agent 0 is the guard."""

import numpy as np

from combatrl.games.pursuit.layout import STAY
from combatrl.games.streams import draw_uniform, seed_stream
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import Record, fill_zeros, helper, make_record_dtype

LABELS = (
    *("goal_reached", "collision", "collision_ever", "guard_intruder_collision"),
    *("intruder_intruder_collision", "intruder_in_gap", "timeout"),
)
#: A state is the first three labels of the latest step, then each agent's cell.
GOAL_REACHED, COLLISION, COLLISION_EVER, FIRST_CELL_COLUMN = range(4)
#: In an observation, the wall and goal channels come before the agents'.
FIXED_CHANNELS = 2
OPTIONS = make_record_dtype(
    float64="reward_on_goal reward_guard_failure reward_guard_agent_collision "
    "reward_normal_agent_collision",
    int64="step_limit",
    bool="terminates_after_goal terminates_after_collision",
)


@batch_kernel(chunk_size=1024)
def reset_episodes(
    env_index: int,
    mask: np.ndarray,
    seeds: np.ndarray,
    start_cells: np.ndarray,
    sample_starts: bool,
    streams: np.ndarray,
    states: np.ndarray,
    observations: np.ndarray,
    timesteps: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    if not mask[env_index]:
        return
    timesteps[env_index], terminated[env_index], truncated[env_index] = 0, False, False
    state = states[env_index]
    seed_stream(streams[env_index], seeds[env_index])
    fill_zeros(state[:FIRST_CELL_COLUMN])
    for agent_index in range(len(state) - FIRST_CELL_COLUMN):
        cell = start_cells[agent_index]
        while sample_starts:
            cell = start_cells[int(draw_uniform(streams[env_index]) * len(start_cells))]
            if not _count_agents_on_cell(cell, state, 0, agent_index):
                break
        _move_agent(state, agent_index, cell, observations[env_index])


@batch_kernel(chunk_size=1024)
def load_episodes(
    env_index: int, source_states: np.ndarray, states: np.ndarray, observations: np.ndarray
) -> None:
    for column in range(FIRST_CELL_COLUMN):
        states[env_index, column] = source_states[env_index, column]
    for agent_index in range(states.shape[1] - FIRST_CELL_COLUMN):
        _move_agent(
            states[env_index],
            agent_index,
            source_states[env_index, FIRST_CELL_COLUMN + agent_index],
            observations[env_index],
        )


@batch_kernel(chunk_size=256)
def step_episodes(
    env_index: int,
    slip_probabilities: np.ndarray,
    actions: np.ndarray,
    agent_columns: np.ndarray,
    all_options: np.ndarray,
    cells: np.ndarray,
    streams: np.ndarray,
    states: np.ndarray,
    timesteps: np.ndarray,
    observations: np.ndarray,
    labels: np.ndarray,
    components: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    options = all_options[0]
    if terminated[env_index] | truncated[env_index]:
        fill_zeros(components[env_index])
        return
    state = states[env_index]
    # Termination depends on the previous step's event, so one extra step always runs.
    terminated[env_index] = (state[GOAL_REACHED] & options.terminates_after_goal) | (
        state[COLLISION] & options.terminates_after_collision
    )
    for agent_index in range(len(agent_columns)):
        cell = cells[state[FIRST_CELL_COLUMN + agent_index]]
        requested = actions[env_index, agent_columns[agent_index]]
        sample = draw_uniform(streams[env_index])
        if sample < slip_probabilities[agent_index]:
            slip_index = int(sample / slip_probabilities[agent_index] * cell.num_slips)
            action = np.uint8(cell.slips[slip_index])
        else:
            action = np.uint8(min(np.uint64(requested), np.uint64(STAY)))
        _move_agent(state, agent_index, cell.next_cells[action], observations[env_index])
    timesteps[env_index] += 1
    timeout = timesteps[env_index] >= options.step_limit
    truncated[env_index] = timeout & ~terminated[env_index]
    _write_rewards_and_labels(
        options, cells, state, timeout, agent_columns, labels[env_index], components[env_index]
    )


@helper
def _move_agent(state: np.ndarray, agent_index: int, cell: int, observations: np.ndarray) -> None:
    """Move an agent. Observations persist between steps, so only two cells are updated."""
    num_channels, channel = (
        FIXED_CHANNELS + len(state) - FIRST_CELL_COLUMN,
        FIXED_CHANNELS + agent_index,
    )
    for agent_column in range(len(observations)):
        observations[
            agent_column, state[FIRST_CELL_COLUMN + agent_index] * num_channels + channel
        ] = 0
        observations[agent_column, cell * num_channels + channel] = 1
    state[FIRST_CELL_COLUMN + agent_index] = cell


@helper
def _count_agents_on_cell(cell: int, state: np.ndarray, start_index: int, end_index: int) -> int:
    count = 0
    for agent_index in range(start_index, end_index):
        count += state[FIRST_CELL_COLUMN + agent_index] == cell
    return count


@helper
def _write_rewards_and_labels(
    options: Record,
    cells: np.ndarray,
    state: np.ndarray,
    timeout: bool,
    agent_columns: np.ndarray,
    labels: np.ndarray,
    components: np.ndarray,
) -> None:
    """Fill the native reward `components`, and `labels` in the order of LABELS."""
    capture_count = _count_agents_on_cell(state[FIRST_CELL_COLUMN], state, 1, len(agent_columns))
    goal_reached = collision = in_gap = False
    for agent_index in range(1, len(agent_columns)):
        cell = state[FIRST_CELL_COLUMN + agent_index]
        on_goal = cells[cell].is_goal
        is_colliding = _count_agents_on_cell(cell, state, 0, len(agent_columns)) > 1
        goal_reached, collision = goal_reached | on_goal, collision | is_colliding
        in_gap |= cells[cell].is_gap
        components[agent_columns[agent_index], 0] = (
            on_goal * options.reward_on_goal + is_colliding * options.reward_normal_agent_collision
        )
    has_failed = goal_reached & (options.reward_on_goal != 0)
    components[agent_columns[0], 0] = (
        has_failed * options.reward_guard_failure
        + capture_count * options.reward_guard_agent_collision
    )

    state[GOAL_REACHED], state[COLLISION] = goal_reached, collision
    state[COLLISION_EVER] |= collision
    labels[0], labels[1], labels[2] = goal_reached, collision, state[COLLISION_EVER]
    labels[3], labels[4] = capture_count > 0, collision & (capture_count == 0)
    labels[5], labels[6] = in_gap, timeout
