"""One step of TabularQ: select actions, turn the step into experiences, and learn from them.

The envs share one table, so these kernels are serial.
"""

from typing import NamedTuple

import numpy as np

from combatrl.algorithms.core.rollout import NO_POLICY
from combatrl.algorithms.q_learning.tabular.q_table import Rows, find_row
from combatrl.algorithms.q_learning.tabular.stage_games import (
    StageGame,
    compute_payoff,
    solve_stage_game,
)
from combatrl.arena.kernels import copy_rows
from combatrl.arena.monitor_transitions import (
    MonitorTables,
    compute_transition,
    write_state_features,
)
from combatrl.arena.sampling import sample_legal_action
from combatrl.arena.shield import write_counterfactual_masks
from combatrl.arena.state_index import MISSING
from combatrl.jit.decorators import helper, kernel
from combatrl.policies.networks.lookup_table import add_keys, hash_features

#: Without a learning rate, a Q-value's n-th update has the rate `H / (H + n - 1)`, as in Jin et
#: al. (2018). That forgets early targets sooner than the rate `1 / n`.
_RATE_HORIZON = 100.0


class StepArrays(NamedTuple):
    """The latest step. Each array starts with the axes `[envs, trained agents]`."""

    policy_indices: np.ndarray
    actions: np.ndarray
    #: The hash of the features other than the monitors' states, before the step.
    partial_keys: np.ndarray


class Experiences(NamedTuple):
    """Each array starts with the axes `[envs, monitor states, trained agents]`."""

    #: `MISSING` where there is no experience.
    rows: np.ndarray
    #: `MISSING` where the episode terminates.
    next_rows: np.ndarray
    rewards: np.ndarray
    masks: np.ndarray
    next_masks: np.ndarray
    #: `[envs, monitor states, monitors]`, for counterfactual experiences.
    next_states: np.ndarray


class Relabelling(NamedTuple):
    #: `[monitor states, goals]`: the combinations in which an episode continues.
    goal_states: np.ndarray
    #: `[monitor states, trained agents]`: the hash of each combination's features.
    keys: np.ndarray
    #: Scratch space for one env's observations, reward components and `StepArrays.partial_keys`.
    features: np.ndarray
    components: np.ndarray
    next_partial_keys: np.ndarray


@kernel
def select_actions(
    index_arrays: tuple[np.ndarray, ...],
    coefficients: np.ndarray,
    table: Rows,
    monitor_columns: tuple[int, int],
    observations: np.ndarray,
    masks: np.ndarray,
    epsilon: float,
    uniforms: np.ndarray,
    step: StepArrays,
    experiences: Experiences,
    game_actions: np.ndarray,
) -> None:
    """Act epsilon-greedily. Fill `step`, and the `rows` and `masks` of the real experiences."""
    for env_index in range(len(uniforms)):
        for agent in range(uniforms.shape[1]):
            policy_index, mask = step.policy_indices[env_index, agent], masks[env_index, agent]
            if policy_index == NO_POLICY:
                experiences.rows[env_index, 0, agent] = MISSING
                continue
            observation = observations[env_index, agent]
            key = _hash_other_features(coefficients, observation, monitor_columns)
            step.partial_keys[env_index, agent] = key
            key = add_keys(key, hash_features(coefficients, observation, *monitor_columns))
            experiences.rows[env_index, 0, agent] = row = find_row(index_arrays, policy_index, key)
            _copy_mask(experiences.masks[env_index, 0, agent], mask)

            uniform = uniforms[env_index, agent, 1]
            if uniforms[env_index, agent, 0] < epsilon:
                action = sample_legal_action(mask, None, uniform)[0]
            elif len(table.strategies):
                action = sample_legal_action(table.strategies[row], mask, uniform)[0]
            else:
                action = _select_greedy_action(table.q_values[row], mask, uniform)
            step.actions[env_index, agent] = game_actions[env_index, agent] = action


@kernel
def complete_experiences(
    index_arrays: tuple[np.ndarray, ...],
    coefficients: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    step: StepArrays,
    experiences: Experiences,
) -> None:
    """Record the results of the real step."""
    for env_index in range(len(rewards)):
        for agent in range(rewards.shape[1]):
            policy_index, next_row = step.policy_indices[env_index, agent], MISSING
            if policy_index != NO_POLICY and not terminated[env_index]:
                observation = observations[env_index, agent]
                key = hash_features(coefficients, observation, 0, len(coefficients))
                next_row = find_row(index_arrays, policy_index, key)
            experiences.next_rows[env_index, 0, agent] = next_row
            experiences.rewards[env_index, 0, agent] = rewards[env_index, agent]
            _copy_mask(experiences.next_masks[env_index, 0, agent], masks[env_index, agent])


@kernel
def hash_goal_states(
    coefficients: np.ndarray,
    monitor_columns: tuple[int, int],
    tables: MonitorTables,
    relabelling: Relabelling,
) -> None:
    """Fill `relabelling.keys`."""
    for index in range(len(relabelling.keys)):
        write_state_features(tables, relabelling.goal_states[index], relabelling.features)
        for agent in range(relabelling.keys.shape[1]):
            features = relabelling.features[agent]
            relabelling.keys[index, agent] = hash_features(coefficients, features, *monitor_columns)


@kernel
def relabel_experiences(
    index_arrays: tuple[np.ndarray, ...],
    coefficients: np.ndarray,
    monitor_columns: tuple[int, int],
    tables: MonitorTables,
    relabelling: Relabelling,
    previous_states: np.ndarray,
    labels: np.ndarray,
    is_last_step: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
    real_components: np.ndarray,
    weights: np.ndarray,
    step: StepArrays,
    experiences: Experiences,
) -> None:
    """Record the step as it would have been from each of `relabelling.goal_states`."""
    goal_states, keys, features, components, next_partial_keys = relabelling
    for env_index in range(len(labels)):
        copy_rows(components, real_components[env_index])
        for agent in range(keys.shape[1]):
            observation = observations[env_index, agent]
            next_partial_keys[agent] = _hash_other_features(
                coefficients, observation, monitor_columns
            )
        for index in range(len(goal_states)):
            states = experiences.next_states[env_index, index]
            for monitor in range(len(states)):
                is_goal = monitor < goal_states.shape[1]
                states[monitor] = (
                    goal_states[index, monitor] if is_goal else previous_states[env_index, monitor]
                )
            has_ended, has_changed = compute_transition(
                tables, states, labels[env_index], is_last_step[env_index], states, components
            )
            if has_changed:
                write_state_features(tables, states, features)
            for agent in range(keys.shape[1]):
                policy_index, entry = (
                    step.policy_indices[env_index, agent],
                    (env_index, index, agent),
                )
                experiences.rows[entry] = experiences.next_rows[entry] = MISSING
                if policy_index == NO_POLICY:
                    continue
                key = keys[index, agent]
                full_key = add_keys(key, step.partial_keys[env_index, agent])
                experiences.rows[entry] = find_row(index_arrays, policy_index, full_key)
                if has_changed:
                    key = hash_features(coefficients, features[agent], *monitor_columns)
                if not has_ended:
                    full_key = add_keys(key, next_partial_keys[agent])
                    experiences.next_rows[entry] = find_row(index_arrays, policy_index, full_key)
                reward = 0.0
                for column in range(len(weights)):
                    reward += components[agent, column] * weights[column]
                experiences.rewards[entry] = reward
                _copy_mask(experiences.masks[entry], experiences.masks[env_index, 0, agent])
                _copy_mask(experiences.next_masks[entry], masks[env_index, agent])


@kernel
def apply_shield(
    lookup: tuple[np.ndarray, ...],
    goal_states: np.ndarray,
    previous_game_states: np.ndarray,
    game_states: np.ndarray,
    timesteps: np.ndarray,
    actions: np.ndarray,
    experiences: Experiences,
) -> None:
    """Give counterfactual experiences their own masks, and drop those that the shield prevents."""
    for env_index, index in np.ndindex(experiences.rows.shape[:2]):
        entry = env_index, index
        if not write_counterfactual_masks(
            lookup,
            (previous_game_states[env_index], game_states[env_index]),
            (goal_states[index], experiences.next_states[entry]),
            (experiences.masks[entry], experiences.next_masks[entry]),
            actions[env_index],
            timesteps[env_index],
            experiences.next_rows[entry][0] == MISSING,
        ):
            experiences.rows[env_index, index, :] = MISSING


@kernel
def update_independently(
    table: Rows, actions: np.ndarray, experiences: Experiences, gamma: float, lr: float
) -> float:
    """Apply Q-learning's update for each experience. Return the mean absolute TD error."""
    error_sum, count = 0.0, 0
    for env_index, index, agent in np.ndindex(experiences.rows.shape):
        entry: tuple[int, int, int] = env_index, index, agent
        row, next_row = experiences.rows[entry], experiences.next_rows[entry]
        if row != MISSING:
            target = experiences.rewards[entry]
            if next_row != MISSING:
                next_mask = experiences.next_masks[entry]
                target += gamma * _get_max_value(table.q_values[next_row], next_mask)
            error_sum += _update_value(table, row, actions[entry[0], entry[2]], target, lr)
            count += 1
    return error_sum / max(count, 1)


@kernel
def update_jointly(
    table: Rows,
    actions: np.ndarray,
    experiences: Experiences,
    gamma: float,
    lr: float,
    is_minimax: bool,
    game: StageGame,
) -> float:
    """Update two agents' values of their joint action, and then that state's equilibrium.

    Return the mean absolute TD error, or -1 if the agents' observations do not correspond.
    """
    error_sum, count, action_count = 0.0, 0, game.masks.shape[1]
    for env_index, index in np.ndindex(experiences.rows.shape[:2]):
        rows = experiences.rows[env_index, index]
        if rows[0] == MISSING or rows[1] == MISSING:
            continue
        for agent in range(2):
            row, entry = rows[agent], (env_index, index, agent)
            if MISSING != table.partner_rows[row] != rows[1 - agent]:
                return -1.0
            table.partner_rows[row], target = rows[1 - agent], experiences.rewards[entry]
            if experiences.next_rows[entry] != MISSING:
                target += gamma * table.values[experiences.next_rows[entry]]
            column = actions[env_index, agent] * action_count + actions[env_index, 1 - agent]
            error_sum += _update_value(table, row, column, target, lr)
            count += 1
            _copy_mask(game.masks[agent], experiences.masks[entry])

        # Nash-Q solves one game. In minimax-Q each agent solves its own, against an adversary.
        for agent in range(2):
            if is_minimax or agent == 0:
                for ego, other in np.ndindex(action_count, action_count):
                    column = ego * action_count + other
                    game.payoffs[agent, ego, other] = table.q_values[rows[agent], column]
                    if is_minimax:
                        game.payoffs[1 - agent, other, ego] = -game.payoffs[agent, ego, other]
                    else:
                        game.payoffs[1, ego, other] = table.q_values[rows[1], column]
                solve_stage_game(game)
            table.values[rows[agent]] = compute_payoff(game, agent)
            for action in range(action_count):
                table.strategies[rows[agent], action] = game.strategies[agent, action]
    return error_sum / max(count, 1)


@helper
def _update_value(table: Rows, row: int, column: int, target: float, lr: float) -> float:
    """A negative `lr` selects the rate by visits. Return the absolute TD error."""
    if lr < 0:
        lr = _RATE_HORIZON / (_RATE_HORIZON + table.visit_counts[row, column])
    error = target - table.q_values[row, column]
    table.q_values[row, column] += lr * error
    table.visit_counts[row, column] += 1
    return abs(error)


@helper
def _get_max_value(q_values: np.ndarray, mask: np.ndarray) -> float:
    """Return 0 if no action is legal, as can happen after an episode's last step."""
    max_value = -np.inf
    for action in range(len(q_values)):
        if mask[action]:
            max_value = max(max_value, q_values[action])
    return max_value if max_value > -np.inf else 0.0


@helper
def _select_greedy_action(q_values: np.ndarray, mask: np.ndarray, uniform: float) -> int:
    """Break ties at random."""
    max_value, tie_count = _get_max_value(q_values, mask), 0
    for action in range(len(q_values)):
        tie_count += mask[action] and q_values[action] == max_value
    ties_to_skip = int(uniform * tie_count)
    for action in range(len(q_values)):
        ties_to_skip -= mask[action] and q_values[action] == max_value
        if ties_to_skip < 0:
            return action
    return 0


@helper
def _hash_other_features(
    coefficients: np.ndarray, observation: np.ndarray, monitor_columns: tuple[int, int]
) -> int:
    return add_keys(
        hash_features(coefficients, observation, 0, monitor_columns[0]),
        hash_features(coefficients, observation, monitor_columns[1], len(coefficients)),
    )


@helper
def _copy_mask(target: np.ndarray, source: np.ndarray) -> None:
    for action in range(len(target)):
        target[action] = source[action]
