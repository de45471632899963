"""Counterfactual experiences (Toro Icarte et al. 2022, arXiv:2010.03950) for one trained agent."""

from dataclasses import replace

import numpy as np

from combatrl.algorithms.core.arrays import get_namespace
from combatrl.algorithms.core.rollout import NO_POLICY, Rollout
from combatrl.algorithms.core.step_recorder import StepRecorder
from combatrl.arena.arena import Arena
from combatrl.arena.monitors import Monitors
from combatrl.arena.shield import write_counterfactual_masks
from combatrl.games.temporal import FiniteGame
from combatrl.jit.batch import batch_kernel
from combatrl.jit.devices import Array


class CounterfactualRecorder(StepRecorder):
    """Appends a copy of every env for each state of the agent's automaton that is not final.

    Each step of a copy is an episode of its own, so its target has one step: later actions were
    chosen for the real state. A step in the real state is padding, and so is one that the shield
    would have prevented.
    """

    def __init__(self, arena: Arena, num_steps: int) -> None:
        super().__init__(arena, num_steps)
        assert arena.monitors
        self._monitors: Monitors = arena.monitors
        monitors, game = self._monitors, arena.game
        final_flags = monitors.objective.list_final_flags(monitors.automata[0])
        self._live_states = [state for state, is_final in enumerate(final_flags) if not is_final]
        self._states = self._add_buffer(self._inputs, monitors.states)
        self._next_observations, self._labels, self._is_last_step, self._components = (
            self._add_buffer(self._results, source)
            for source in (arena.observations, game.labels, monitors.is_last_step, game.components)
        )
        if arena.shield:
            assert isinstance(game, FiniteGame)
            self._shield_inputs = (
                self._add_buffer(self._inputs, game.states),
                self._add_buffer(self._results, game.states),
                self._add_buffer(self._results, monitors.timesteps),
            )

    def complete_rollout(self, rollout: Rollout) -> Rollout:
        rollout = replace(super().complete_rollout(rollout), states=None, final_states=None)
        parts = [rollout, *(self._relabel_rollout(rollout, state) for state in self._live_states)]
        return replace(Rollout.concatenate(parts), columns_per_env=len(parts))

    def _relabel_rollout(self, rollout: Rollout, state: int) -> Rollout:
        xp, monitors = get_namespace(rollout.rewards), self._monitors
        states, next_states, components, observations, next_observations, ended = (
            xp.asarray(array, copy=True)
            for array in (
                *(self._states, self._states, self._components),
                *(rollout.observations, self._next_observations, self._is_last_step),
            )
        )
        states[..., 0] = state
        inputs = states, self._labels, self._is_last_step
        monitors.compute_transitions(*map(_flatten, (*inputs, next_states, components, ended)))
        monitors.write_features(_flatten(states), _flatten(observations))
        monitors.write_features(_flatten(next_states), _flatten(next_observations))

        is_padding, masks, next_masks = (
            self._states[..., 0] == state,
            rollout.masks,
            self._next_masks,
        )
        if shield := self._arena.shield:
            masks, next_masks = xp.asarray(masks, copy=True), xp.asarray(next_masks, copy=True)
            arrays = states, next_states, rollout.actions, ended, masks, next_masks, is_padding
            rows = [*map(_flatten, (*self._shield_inputs, *arrays))]
            _apply_shield(len(rows[0]), *rows, shield.lookup)
        truncated = ~(ended | is_padding)
        return replace(
            rollout,
            observations=observations,
            masks=masks,
            policy_indices=xp.where(is_padding[..., None], NO_POLICY, rollout.policy_indices),
            rewards=xp.asarray(components[:, :, :1] @ self._arena.weights, dtype=xp.float32),
            terminated=~truncated,
            truncated=truncated,
            final_observations=next_observations[truncated],
            final_indices=xp.argwhere(truncated),
            final_masks=next_masks[truncated],
        )


@batch_kernel(chunk_size=512)
def _apply_shield(
    row: int,
    game_states: np.ndarray,
    next_game_states: np.ndarray,
    next_timesteps: np.ndarray,
    states: np.ndarray,
    next_states: np.ndarray,
    actions: np.ndarray,
    ended: np.ndarray,
    masks: np.ndarray,
    next_masks: np.ndarray,
    is_padding: np.ndarray,
    lookup: tuple[np.ndarray, ...],
) -> None:
    is_padding[row] |= not write_counterfactual_masks(
        lookup,
        (game_states[row], next_game_states[row]),
        (states[row], next_states[row]),
        (masks[row], next_masks[row]),
        actions[row],
        next_timesteps[row],
        ended[row],
    )


def _flatten(array: Array) -> Array:
    """Return a view with one row for each step of each env."""
    return array.reshape(len(array) * array.shape[1], *array.shape[2:])
