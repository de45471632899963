"""Pursuit's settings and its `Game` implementation."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import permutations
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from combatrl.games.game import NO_EXTRA_COLUMNS, AgentStyle, ExtraColumns, GameEvent
from combatrl.games.pursuit.drawing import AGENT_STYLES, draw_board, format_board
from combatrl.games.pursuit.layout import ACTION_NAMES, DEFAULT_LAYOUT, GOAL, STAY, WALL, Layout
from combatrl.games.pursuit.rules import (
    FIRST_CELL_COLUMN,
    LABELS,
    OPTIONS,
    load_episodes,
    reset_episodes,
    step_episodes,
)
from combatrl.games.temporal import FiniteGame, Payoff, Rules, Steps
from combatrl.validation.errors import prefix_errors, warn_no_effect
from combatrl.validation.paths import SHIPPED_DIRECTORY
from combatrl.validation.settings import Fraction, Integer, declare_input

_DEFAULT_STEP_LIMIT, _DEFAULT_HORIZON = 10_000, 100


class PursuitRules(Rules):
    game_name: ClassVar[str] = "pursuit"
    payoff_keys = tuple(name for name in OPTIONS.names or () if name.startswith("reward_"))
    termination_keys = ("terminates_after_goal", "terminates_after_collision")

    #: The number of agents: one guard, and one or two intruders.
    num_agents: Annotated[Integer, Field(ge=2, le=3)] = 3
    #: The grid and the start cells, or the path of a YAML file that holds them. The default is
    #: `envs/pursuit/two_gaps.yaml`.
    layout: Annotated[Layout, declare_input(str | Layout)] = Field(
        default_factory=lambda: Layout.parse(SHIPPED_DIRECTORY / DEFAULT_LAYOUT)
    )
    #: The probability that the guard's action is replaced by a move to a random free neighbouring
    #: cell.
    slip_guard_prob: Fraction = 0.1
    #: The probability that an intruder's action is replaced by a move to a random free neighbouring
    #: cell.
    slip_intruder_prob: Fraction = 0.1
    #: Whether the episode ends one step after an intruder reaches a goal.
    terminates_after_goal: bool = True
    #: Whether the episode ends one step after two agents share a cell.
    terminates_after_collision: bool = True
    #: The step at which an episode is truncated, and the default horizon of an objective. Without
    #: it, they are 10,000 and 100.
    max_steps: Steps | None = None
    #: An intruder's reward for each step on a goal cell.
    reward_on_goal: Payoff = 0
    #: The guard's reward for each step in which an intruder is on a goal cell. It is paid only if
    #: `reward_on_goal` is not 0.
    reward_guard_failure: Payoff = 0
    #: The guard's reward for each intruder on its cell.
    reward_guard_agent_collision: Payoff = 0
    #: An intruder's reward for sharing a cell with another agent.
    reward_normal_agent_collision: Payoff = 0

    @property
    def num_players(self) -> int:
        return self.num_agents

    @property
    def channel_names(self) -> list[str]:
        return [
            "wall",
            "goal",
            "guard_0",
            *(f"agent_{index}" for index in range(1, self.num_agents)),
        ]

    @property
    def game_features(self) -> tuple[str, ...]:
        cells, channels = np.ndindex(self.layout.grid.shape), self.channel_names
        return tuple(f"{name}_at_{row}_{column}" for row, column in cells for name in channels)

    @property
    def label_names(self) -> tuple[str, ...]:
        return LABELS

    @property
    def step_limit(self) -> int:
        return self.max_steps or _DEFAULT_STEP_LIMIT

    @property
    def default_horizon(self) -> int:
        return self.max_steps or _DEFAULT_HORIZON

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        with prefix_errors("layout"):
            self.layout.get_start_cells(self.num_agents)
        if self.reward_guard_failure and not self.reward_on_goal:
            warn_no_effect("reward_guard_failure", "it applies only if reward_on_goal is not 0.")
        return self


class PursuitGame(FiniteGame):
    action_names = ACTION_NAMES
    idle_action = STAY
    label_events: ClassVar = {
        "guard_intruder_collision": GameEvent("the guard captures an intruder", is_key=True),
        "intruder_intruder_collision": GameEvent("the intruders collide", is_key=True),
        "goal_reached": GameEvent("an intruder reaches the goal", is_key=True),
        "intruder_in_gap": GameEvent("an intruder is in a gap"),
    }

    def __init__(
        self,
        rules: PursuitRules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        super().__init__(rules, controlled_indices, num_envs, extra_columns)
        self.layout, num_agents = rules.layout, rules.num_agents
        self._cells = rules.layout.build_cell_table()
        self._start_cells = rules.layout.get_start_cells(num_agents)
        self.states = np.zeros((num_envs, FIRST_CELL_COLUMN + num_agents), np.int64)
        self._slip_probabilities = np.array(
            [rules.slip_guard_prob, *[rules.slip_intruder_prob] * (num_agents - 1)], np.float64
        )
        grid = rules.layout.grid
        empty_board = np.stack([grid == WALL, grid == GOAL, *[grid == ""] * num_agents], -1)
        self.observations[..., : empty_board.size] = empty_board.ravel()
        options = np.array([tuple(getattr(rules, name) for name in OPTIONS.names or ())], OPTIONS)
        arrays = (
            *(self.actions, self.agent_columns, options, self._cells, self.streams, self.states),
            *(self.timesteps, self.observations, self.labels, self.components),
            *(self.terminated, self.truncated),
        )
        self._step = step_episodes.bind(num_envs, self._slip_probabilities, *arrays)
        self._step_without_slips = step_episodes.bind(num_envs, np.zeros(num_agents), *arrays)

    def reset(self, mask: np.ndarray) -> None:
        starts = self.seeds, self._start_cells, self.layout.starts is None
        outputs = self.observations, self.timesteps, self.terminated, self.truncated
        reset_episodes(self.num_envs, mask, *starts, self.streams, self.states, *outputs)

    def step(self) -> None:
        self._step()

    def list_initial_states(self) -> Iterator[tuple[int, ...]]:
        cells = self._start_cells.tolist()
        assignments = (
            permutations(cells, len(self.all_agent_ids)) if self.layout.starts is None else [cells]
        )
        return ((0,) * FIRST_CELL_COLUMN + tuple(assignment) for assignment in assignments)

    def count_min_states(self, horizon: int) -> int:
        """With fixed starts, grow a disjoint region without goals around each agent, in turns.

        Agents that stay in their regions never end the episode, so they reach every combination.
        """
        starts = self._start_cells.tolist()
        if self.layout.starts is None:
            return math.perm(len(starts), len(self.all_agent_ids))
        if self._cells["is_goal"][starts].any():
            return 1
        next_cells = self._cells["next_cells"].tolist()
        excluded_cells = {*starts, *np.flatnonzero(self._cells["is_goal"]).tolist()}
        queues, region_sizes = [deque([(cell, 0)]) for cell in starts], [0] * len(starts)
        while any(queues):
            for agent_index, queue in enumerate(queues):
                if queue:
                    cell, depth = queue.popleft()
                    region_sizes[agent_index] += 1
                    if depth + 1 < horizon:
                        new_cells = sorted({*next_cells[cell]} - excluded_cells)
                        excluded_cells.update(new_cells)
                        queue.extend((new_cell, depth + 1) for new_cell in new_cells)
        return math.prod(region_sizes)

    def load(self, states: np.ndarray, timestep: int) -> None:
        load_episodes(self.num_envs, states, self.states, self.observations)
        self.timesteps[:], self.terminated[:], self.truncated[:] = timestep, False, False

    def get_slip_probabilities(self) -> np.ndarray:
        return self._slip_matrices[
            self.states[:, FIRST_CELL_COLUMN:], np.arange(len(self.all_agent_ids))
        ]

    def step_deterministically(self, chance_indices: np.ndarray) -> None:
        self._step_without_slips()

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        rows, columns = np.divmod(self.states[:, FIRST_CELL_COLUMN:], len(self.layout.rows[0]))
        return {"row": rows, "column": columns}

    def get_positions(self, env_index: int) -> tuple[tuple[int, int], ...]:
        width = len(self.layout.rows[0])
        return tuple(
            divmod(cell, width) for cell in self.states[env_index, FIRST_CELL_COLUMN:].tolist()
        )

    def render_text(self, env_index: int) -> str:
        return format_board(self.layout, self.get_positions(env_index))

    def list_agent_styles(self, env_index: int) -> list[AgentStyle]:
        return list(AGENT_STYLES[: len(self.all_agent_ids)])

    def draw(self, env_index: int) -> np.ndarray:
        return draw_board(self.layout, self.get_positions(env_index))

    @cached_property
    def _slip_matrices(self) -> np.ndarray:
        identity, counts = np.eye(len(ACTION_NAMES)), self._cells["num_slips"][:, None]
        weights = (np.arange(STAY) < counts) / counts
        slips = np.einsum("cw,cwa->ca", weights, identity[self._cells["slips"]])
        probabilities = self._slip_probabilities[:, None, None]
        return (1 - probabilities) * identity + probabilities * slips[:, None, None]
