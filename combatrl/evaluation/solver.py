"""Exact satisfaction and best responses, by backward induction over game, monitors and time."""

from typing import NamedTuple

import numpy as np

from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.arena.product_graph import ProductGraph
from combatrl.arena.state_graph import NotEnumerableError, StateGraph
from combatrl.envs.config.base import EnvConfig
from combatrl.games.temporal import FiniteGame
from combatrl.jit.decorators import helper, kernel

#: The limit on the number of transitions times the horizon.
MAX_BACKUPS = 20_000_000_000
#: Small enough that a chunk's observations stay in the CPU cache.
_STATES_PER_CHUNK = 256


class Solution(NamedTuple):
    #: By agent id: the probability that its formula is satisfied.
    satisfaction: dict[str, float]
    #: By agent id: the maximum of that probability with the other agents' policies fixed.
    best_response: dict[str, float]
    mean_length: float
    num_states: int


def solve_game(config: EnvConfig, assignment: PolicyAssignment) -> Solution:
    """Solve `assignment`, which must contain no learner, or raise NotEnumerableError."""
    if any(len(set(players)) > 1 for players in assignment.candidates.values()):
        raise NotEnumerableError("a seat is drawn from a pool")
    if any(player.actor and player.actor.memory_size for player in assignment.players):
        raise NotEnumerableError("a policy has memory")
    graph = StateGraph(config.to_arena_spec(assignment))
    arena = config.create_arena(_STATES_PER_CHUNK, autoreset=False, assignment=assignment)
    product, game, agent_ids = ProductGraph(graph, arena), arena.game, assignment.all_agent_ids
    assert isinstance(game, FiniteGame)
    num_states = len(product.states)
    if product.successors.size * graph.horizon > MAX_BACKUPS:
        raise NotEnumerableError(f"it has {num_states:,} states, over {graph.horizon:,} steps")
    players = [assignment.candidates[agent][0] for agent in agent_ids]

    # Columns: each agent's satisfaction, each agent's best-response value, and the remaining steps.
    # The last rows are the terminal outcomes, which the graph's negative successors index.
    values = np.zeros((num_states + (1 << len(agent_ids)), 2 * len(agent_ids) + 1))
    for verdicts in range(1 << len(agent_ids)):
        values[~verdicts, :-1] = np.tile(verdicts >> np.arange(len(agent_ids)) & 1, 2)
    next_values = values.copy()
    action_count = len(game.action_names)
    branches = np.arange(graph.branch_count, dtype=np.uint32)
    branches = branches.reshape(*[action_count] * len(agent_ids), -1)
    branches = np.array([np.moveaxis(branches, axis, 0) for axis in range(len(agent_ids))])
    branches = branches.reshape(len(agent_ids), action_count, -1)
    scratch = np.empty(branches.shape[:2]), np.empty(action_count), np.empty(branches.shape[2])
    for timestep in reversed(range(graph.horizon)):
        values, next_values = next_values, values
        successors = (
            product.last_successors if timestep == graph.horizon - 1 else product.successors
        )
        reachable_count = product.state_counts[min(timestep, len(product.state_counts) - 1)]
        for start in range(0, reachable_count, _STATES_PER_CHUNK):
            chunk = slice(start, min(start + _STATES_PER_CHUNK, reachable_count))
            product.load_states(chunk, timestep)
            probs = [_compute_action_probs(game, *item) for item in enumerate(players)]
            transitions = (
                branches,
                game.chance_probs,
                successors[chunk].reshape(-1, graph.branch_count),
            )
            policies = np.stack(probs, 1), game.masks.take(game.agent_columns, 1)
            slip_probs = game.get_slip_probabilities()
            _apply_bellman_backup(
                *transitions, *policies, slip_probs, next_values, values[chunk], *scratch
            )

    *agent_values, mean_length = (graph.initial_probs @ values[: len(graph.initial_probs)]).tolist()
    satisfaction, best_response = np.clip(agent_values, 0, 1).reshape(2, -1)
    return Solution(
        dict(zip(agent_ids, satisfaction.tolist(), strict=True)),
        dict(zip(agent_ids, np.maximum(satisfaction, best_response).tolist(), strict=True)),
        mean_length,
        num_states,
    )


def _compute_action_probs(game: FiniteGame, agent_index: int, player: Player) -> np.ndarray:
    """Return the player's action weights `[states, actions]` in the loaded states."""
    assert player.actor
    observation_index = game.agent_columns[agent_index]
    observations = game.observations[:, observation_index, : player.num_features]
    masks = game.masks[:, observation_index].copy()
    if not player.samples:
        return np.eye(len(game.action_names))[
            player.actor.select_actions(observations, masks, None)
        ]
    probs = np.asarray(player.actor.probabilities(observations, masks), np.float64)
    if masks.all():
        return probs
    # As in `sample_legal_action`, a script that selects no legal action samples one uniformly.
    return np.where((probs * masks).any(1, keepdims=True), probs * masks, masks)


@kernel
def _apply_bellman_backup(
    branches: np.ndarray,
    chance_probs: np.ndarray,
    successors: np.ndarray,
    action_probs: np.ndarray,
    masks: np.ndarray,
    slip_probs: np.ndarray,
    next_values: np.ndarray,
    values: np.ndarray,
    executed_probs: np.ndarray,
    q_values: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Compute `values` from `next_values` with one Bellman backup.

    `branches[agent, action]` has the columns of `successors` in which `agent` executes `action`, in
    ascending order. `slip_probs[state, agent, chosen, executed]` is the game's action noise. The
    last three arguments are scratch arrays, whose actions are the executed ones.
    """
    agent_count, action_count = executed_probs.shape
    for state in range(len(values)):
        executed_probs[:] = 0.0
        for agent in range(agent_count):
            total = action_probs[state, agent].sum()
            for chosen in range(action_count):
                prob = action_probs[state, agent, chosen] / total
                for action in range(action_count):
                    executed_probs[agent, action] += prob * slip_probs[state, agent, chosen, action]

        for agent in range(agent_count):
            _fill_branch_weights(executed_probs, chance_probs, agent, weights)
            # Unsigned indices save a check for negative values at each access.
            column, best_column = np.uint64(agent), np.uint64(agent_count + agent)
            length_column = np.uint64(2 * agent_count)
            satisfaction, length = 0.0, 1.0
            for action in range(action_count):
                action_satisfaction = action_length = q_value = 0.0
                for index in range(np.uint64(len(weights))):
                    row = next_values[successors[state, branches[agent, action, index]]]
                    action_satisfaction += weights[index] * row[column]
                    q_value += weights[index] * row[best_column]
                    action_length += weights[index] * row[length_column]
                satisfaction += executed_probs[agent, action] * action_satisfaction
                length += executed_probs[agent, action] * action_length
                q_values[action] = q_value
            best_value = 0.0
            for chosen in range(action_count):
                value = 0.0
                for action in range(action_count):
                    value += slip_probs[state, agent, chosen, action] * q_values[action]
                best_value = max(best_value, value * masks[state, agent, chosen])
            values[state, column], values[state, best_column] = satisfaction, best_value
            values[state, length_column] = length


@helper
def _fill_branch_weights(
    executed_probs: np.ndarray, chance_probs: np.ndarray, agent: int, weights: np.ndarray
) -> None:
    """Write the flat outer product of the other agents' `executed_probs` and `chance_probs`."""
    size = np.uint64(len(chance_probs))
    for index in range(size):
        weights[index] = chance_probs[index]
    for other in range(len(executed_probs) - 1, -1, -1):
        if other != agent:
            # Action 0 is last, because its block overwrites the factors of the others.
            for action in range(executed_probs.shape[1] - 1, -1, -1):
                prob, offset = executed_probs[other, action], np.uint64(action) * size
                for index in range(size):
                    weights[offset + index] = prob * weights[index]
            size *= np.uint64(executed_probs.shape[1])
