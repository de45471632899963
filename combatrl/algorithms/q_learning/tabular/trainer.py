"""Steps an arena, and updates a Q-table after every step. Imports no Ray."""

from typing import Any, cast

import numpy as np

from combatrl.algorithms.core.rollout import NO_POLICY
from combatrl.algorithms.core.settings import interpolate_schedule
from combatrl.algorithms.q_learning.tabular import kernels
from combatrl.algorithms.q_learning.tabular.q_table import QTable
from combatrl.algorithms.q_learning.tabular.settings import INDEPENDENT, MINIMAX, TabularQSettings
from combatrl.algorithms.q_learning.tabular.stage_games import StageGame
from combatrl.algorithms.q_learning.tabular.table_size import list_goal_states
from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.state_index import MISSING
from combatrl.envs.config.base import EnvConfig
from combatrl.games.temporal import FiniteGame
from combatrl.ltlf.reward_machine import RewardMachine
from combatrl.validation.errors import InputError

_NEGLIGIBLE_DISCOUNT = 0.01


def create_table(config: EnvConfig, settings: TabularQSettings) -> QTable:
    omits_time_left = (
        config.feature_names != config.game_features and not settings.observe_time_left
    )
    key_size, is_joint = (
        len(config.feature_names) - omits_time_left,
        settings.equilibrium != INDEPENDENT,
    )
    return QTable(
        config.action_layout.mask_size, key_size, is_joint, settings.get_initial_q(config)
    )


class TabularTrainer:
    """`arena` must have `autoreset=False`, so that an episode's last observation can be read."""

    def __init__(self, arena: Arena, table: QTable, settings: TabularQSettings) -> None:
        self.arena, self.table, self._settings = arena, table, settings
        game, monitors, shape = arena.game, arena.monitors, arena.rewards.shape
        names = sorted(arena.seating.learners)
        indices = [names.index(p.name) if p.learns else NO_POLICY for p in arena.seating.players]
        self._policy_index_by_player = np.array(indices)
        #: `[envs, trained agents]`: the part of the table that each agent trains.
        self.policy_indices = np.zeros(shape, np.int64)
        self._step_arrays = kernels.StepArrays(
            self.policy_indices, *np.zeros((2, *shape), np.int64)
        )

        game_size, state_count = len(game.feature_names), 1
        self._monitor_columns = game_size, max(game_size, len(arena.feature_names) - 1)
        if settings.counterfactual:
            assert monitors
            goals = monitors.automata[: len(monitors.agents)]
            goal_states = list_goal_states(monitors.objective, goals)
            state_count = len(goal_states)
            self._relabelling = kernels.Relabelling(
                goal_states,
                np.zeros((state_count, shape[1]), np.int64),
                game.observations[0].copy(),
                game.components[0].copy(),
                np.zeros(shape[1], np.int64),
            )
            kernels.hash_goal_states(
                table.coefficients, self._monitor_columns, monitors.tables, self._relabelling
            )
        action_count, batch_shape = len(game.action_names), (shape[0], state_count, shape[1])
        self._experiences = kernels.Experiences(
            rows=np.zeros(batch_shape, np.int32),
            next_rows=np.zeros(batch_shape, np.int32),
            rewards=np.zeros(batch_shape),
            masks=np.zeros((*batch_shape, action_count), np.int8),
            next_masks=np.zeros((*batch_shape, action_count), np.int8),
            next_states=np.zeros(
                (*batch_shape[:2], len(monitors.sizes) if monitors else 0), np.int32
            ),
        )
        self._stage_game = StageGame.allocate(action_count)
        self._has_pools = any(len(pool) > 1 for pool in arena.seating.candidates.values())
        # A table without the time left would take the horizon for a random failure, which all envs
        # have at once. A reward machine pays no verdict there, so that step teaches nothing else.
        self._skips_last_step = bool(
            monitors
            and all(isinstance(goal, RewardMachine) for goal in monitors.objective.goals.values())
            and not settings.observe_time_left
            and settings.gamma**monitors.objective.horizon < _NEGLIGIBLE_DISCOUNT
        )
        arena.reset()
        self._assign_policies()

    def train_steps(
        self, step_count: int, env_steps: int, rng: np.random.Generator
    ) -> tuple[FinishedEpisodes, dict[str, float]]:
        """Step every env `step_count` times. Return the finished episodes, and metrics."""
        settings, arena = self._settings, self.arena
        epsilon = interpolate_schedule(settings.epsilon, env_steps)
        lr = -1.0 if settings.lr is None else interpolate_schedule(settings.lr, env_steps)
        finished, error_sum = [arena.get_empty_episodes()], 0.0
        for uniforms in rng.random((step_count, *arena.rewards.shape, 2)):
            error_sum += self.train_step(uniforms, epsilon, lr)
            if episodes := arena.finished:
                finished.append(episodes)
                self.restart_episodes()
        metrics = {
            "td_error_mean": error_sum / step_count,
            "epsilon": epsilon,
            "table_rows": len(self.table.index),
        }
        return FinishedEpisodes.concatenate(finished), metrics

    def train_step(self, uniforms: np.ndarray, epsilon: float, lr: float) -> float:
        """Return the mean absolute TD error. `uniforms` has the shape `[envs, agents, 2]`."""
        settings, arena, table, game = self._settings, self.arena, self.table, self.arena.game
        step, experiences = self._step_arrays, self._experiences
        if game.agent_status and not game.agent_status.is_active.all():
            raise InputError(
                "TabularQ needs every agent to act in every step, and this env's agents take turns "
                "or leave. Use BatchedPQN."
            )
        table.reserve_rows(2 * experiences.rows.size + step.actions.size)
        lookup = (*table.index.tables, table.index.count), table.coefficients
        kernels.select_actions(
            *(*lookup, table.rows, self._monitor_columns, game.observations, game.masks),
            *(epsilon, uniforms, step, experiences, game.actions),
        )
        if settings.counterfactual:
            self._step_counterfactually(lookup)
        else:
            arena.advance()
            results = game.observations, game.masks, arena.rewards, arena.terminated
            kernels.complete_experiences(*lookup, *results, step, experiences)
        if self._skips_last_step and arena.monitors:
            experiences.rows[arena.monitors.timesteps == arena.max_steps] = MISSING

        arguments = table.rows, step.actions, experiences, float(settings.gamma), lr
        if settings.equilibrium == INDEPENDENT:
            return kernels.update_independently(*arguments)
        error = kernels.update_jointly(
            *arguments, settings.equilibrium == MINIMAX, self._stage_game
        )
        if error < 0:
            raise InputError(
                f"equilibrium: {settings.equilibrium} needs both agents to observe the same state, "
                "and here one distinguishes states that the other cannot."
            )
        return error

    def restart_episodes(self) -> None:
        """Start the next episode in each env whose episode has just ended."""
        self.arena.restart_where(self.arena.ended)
        if self._has_pools:
            self._assign_policies()

    def _step_counterfactually(self, lookup: tuple[Any, np.ndarray]) -> None:
        arena, monitors, game = self.arena, self.arena.monitors, cast(FiniteGame, self.arena.game)
        assert monitors
        step, experiences, relabelling = self._step_arrays, self._experiences, self._relabelling
        previous_states = monitors.states.copy()
        previous_game_states = game.states.copy() if arena.shield else np.empty(0)
        arena.advance()
        kernels.relabel_experiences(
            *(*lookup, self._monitor_columns, monitors.tables, relabelling, previous_states),
            *(game.labels, monitors.is_last_step, game.observations, game.masks, game.components),
            *(arena.weights, step, experiences),
        )
        if arena.shield:
            kernels.apply_shield(
                *(arena.shield.lookup, relabelling.goal_states, previous_game_states, game.states),
                *(monitors.timesteps, step.actions, experiences),
            )

    def _assign_policies(self) -> None:
        players = self.arena.select_agent_columns(self.arena.game.seating)
        self.policy_indices[:] = self._policy_index_by_player[players]
