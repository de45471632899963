"""Backward induction over a game's state graph and one goal's automaton."""

import math
from typing import Any

import numpy as np

from combatrl.arena.state_graph import ENDED, NotEnumerableError, StateGraph
from combatrl.jit.decorators import kernel

#: The limit on game transitions times automaton states, summed over the steps that are solved.
MAX_BACKUPS = 10_000_000_000
MAX_TABLE_BYTES = 1 << 29
#: A game is refused at once unless the limits allow this many steps.
_MIN_SOLVED_STEPS = 8


class SafetyGame:
    """`agent` must make the episode end with its goal in a state where `is_target` is true.

    The other agents and chance are adversaries. With `is_adversarial`, so is the agent itself,
    and a state is winning if every episode from it ends in a target state.
    """

    def __init__(
        self, graph: StateGraph, agent: str, is_target: np.ndarray, is_adversarial: bool = False
    ) -> None:
        objective, agent_index = graph.objective, graph.game.all_agent_ids.index(agent)
        assert objective
        self._graph, self._is_adversarial = graph, is_adversarial
        # Other goals matter only if they can end the episode before this one is decided.
        goals = (
            objective.goals if objective.stop_when_satisfied else {agent: objective.goals[agent]}
        )
        sizes = [goal.num_states for goal in goals.values()]
        self._shape = len(graph.index), math.prod(sizes), len(graph.game.action_names)
        self._check_size(min(graph.horizon, _MIN_SOLVED_STEPS))
        #: By agent id. A *goal state* is the sum of the automata's states times these.
        self.strides = {owner: math.prod(sizes[index + 1 :]) for index, owner in enumerate(goals)}
        states = dict(zip(goals, np.indices(sizes).reshape(len(sizes), -1), strict=True))
        self._next_goal_states: Any = sum(
            graph.tabulate_automaton(goal)[states[owner]] * self.strides[owner]
            for owner, goal in goals.items()
        )
        self._is_target = is_target[states[agent]]
        self._is_final = np.all(
            [np.take(objective.list_final_flags(goals[owner]), states[owner]) for owner in goals], 0
        )
        self._ego_actions = graph.joint_actions[:, agent_index].copy()
        supports = graph.action_supports
        self._support = np.ascontiguousarray(supports[:, agent_index])
        #: `[states, joint_actions]`: whether the agents can execute that joint action.
        self._is_possible = np.ones(graph.successors.shape[:2], bool)
        for index, actions in enumerate(graph.joint_actions.T):
            self._is_possible &= supports[:, index].any(1)[:, actions]

        #: `[game states, goal states, actions]` for each distinct result: the winning actions.
        self.masks: list[np.ndarray] = []
        #: The index into `masks` at each timestep.
        self.mask_indices = self._solve_backwards()[::-1]

    @property
    def wins_initially(self) -> np.ndarray:
        """Whether each initial state of the graph is winning."""
        is_winning = self._find_winning_states(self.masks[self.mask_indices[0]])
        return is_winning[: len(self._graph.initial_probs), 0]

    def _solve_backwards(self) -> np.ndarray:
        """Return an index into `masks` for 1, 2, ... steps left. They cycle if a region recurs."""
        graph, index_by_region = self._graph, dict[bytes, int]()
        indices, region = np.arange(graph.horizon), np.zeros(self._shape[:2], bool)
        all_ended = np.full_like(graph.successors, ENDED)
        self.masks.append(self._compute_masks(all_ended, graph.last_letters, region))
        for index in range(1, graph.horizon):
            region = self._find_winning_states(self.masks[-1])
            if (first := index_by_region.setdefault(region.tobytes(), index)) < index:
                indices[first:] = first + (indices[first:] - first) % (index - first)
                break
            self._check_size(index + 1)
            self.masks.append(self._compute_masks(graph.successors, graph.letters, region))
        return indices

    def _compute_masks(
        self, successors: np.ndarray, letters: np.ndarray, next_region: np.ndarray
    ) -> np.ndarray:
        masks = np.empty(self._shape, bool)
        next_region = np.where(self._is_final, self._is_target, next_region)
        _fill_winning_actions(
            *(successors, letters, self._is_possible, self._ego_actions, self._support),
            *(self._next_goal_states, self._is_target, next_region, masks),
            np.empty(self._shape[2], bool),
        )
        return masks

    def _find_winning_states(self, masks: np.ndarray) -> np.ndarray:
        if self._is_adversarial:
            return (masks == self._support.any(2)[:, None]).all(2)
        return masks.any(2)

    def _check_size(self, step_count: int) -> None:
        state_count, goal_state_count, action_count = self._shape
        size = step_count * state_count * goal_state_count
        if size * self._graph.branch_count > MAX_BACKUPS or size * action_count > MAX_TABLE_BYTES:
            raise NotEnumerableError(
                f"{state_count:,} game states times {goal_state_count:,} automaton states, over "
                f"{step_count:,} steps or more, exceed the limit of {MAX_BACKUPS:,} transitions "
                f"or {MAX_TABLE_BYTES:,} mask entries"
            )


@kernel
def _fill_winning_actions(
    successors: np.ndarray,
    letters: np.ndarray,
    is_possible: np.ndarray,
    ego_actions: np.ndarray,
    support: np.ndarray,
    next_goal_states: np.ndarray,
    is_target: np.ndarray,
    next_region: np.ndarray,
    masks: np.ndarray,
    wins_if_executed: np.ndarray,
) -> None:
    """An action wins if it is legal, and every transition that it can lead to wins."""
    for state, goal_state in np.ndindex(masks.shape[:2]):
        wins_if_executed[:] = True
        for joint_index, action in enumerate(ego_actions):
            if not (wins_if_executed[action] and is_possible[state, joint_index]):
                continue
            for chance in range(successors.shape[2]):
                successor = successors[state, joint_index, chance]
                next_goal_state = next_goal_states[goal_state, letters[state, joint_index, chance]]
                wins_if_executed[action] &= (
                    is_target[next_goal_state]
                    if successor == ENDED
                    else next_region[successor, next_goal_state]
                )
        for selected in range(masks.shape[2]):
            is_legal, wins = False, True
            for executed in range(masks.shape[2]):
                if support[state, selected, executed]:
                    is_legal, wins = True, wins and wins_if_executed[executed]
            masks[state, goal_state, selected] = is_legal and wins
