"""Collects a rollout on a CUDA device, as one graph."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from combatrl.algorithms.core.arrays import create_generator
from combatrl.algorithms.core.collector import Collector
from combatrl.algorithms.core.rollout import Rollout
from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.kernels import copy_rows
from combatrl.jit.batch import batch_kernel
from combatrl.jit.devices import move_to_device
from combatrl.jit.elementwise import exp
from combatrl.jit.graphs import GraphCache, use_tf32
from combatrl.policies.distribution import (
    apply_epsilon_greedy,
    convert_to_log_weights,
    sample_action,
)
from combatrl.policies.networks.actor import ActorNetwork

_NO_EPSILON = -1


class DeviceCollector(Collector):
    """`arena` and `actors` are on the device. Each rollout overwrites the previous one's tensors.

    A graph has fixed shapes, so an actor runs on every agent that it might control, and finished
    episodes are stored by step and env. They are selected after the graph.
    """

    def __init__(
        self, arena: Arena, actors: Sequence[ActorNetwork], exploring_starts: float, tf32: bool
    ) -> None:
        super().__init__(arena, actors, exploring_starts)
        self._policy_index_by_player, self._first_lengths, self._hidden_states = move_to_device(
            (self._policy_index_by_player, self._first_lengths, self._hidden_states), arena.device
        )
        self._agent_ranges = [
            slice(indices[0], indices[-1] + 1) for indices in arena.seating.learners.values()
        ]
        #: The least number of steps between two truncations in one env.
        self._truncation_interval = min(arena.max_steps, arena.game.max_steps)
        self._uses_tf32, self._num_steps = tf32, 0
        # A plugin's network may synchronise with the host, which a graph cannot capture.
        all_actors = [*actors, *(player.actor for player in arena.seating.players)]
        self._is_capturable = not any(getattr(actor, "decoder", None) for actor in all_actors)

    def collect_rollout(
        self, num_steps: int, rng: np.random.Generator
    ) -> tuple[Rollout, FinishedEpisodes]:
        """The episodes are on the host, and have no observations."""
        if num_steps != self._num_steps:
            self._allocate_tensors(num_steps)
        self._uniforms.uniform_(generator=create_generator(rng, self._uniforms.device))
        # A restore moves the parameters, and a graph reads them by address.
        addresses = tuple(p.data_ptr() for actor in self._actors for p in actor.parameters())
        run = self._graphs.run if self._is_capturable else operator.call
        self._epsilon.fill_(_NO_EPSILON if self.epsilon is None else self.epsilon)
        run(self._run_steps, self._step_count < self.arena.max_steps, addresses)
        self._step_count += num_steps
        if self.arena.shield:
            self.arena.shield.raise_faults()

        rollout: Any = self._rollout
        final_indices = rollout.truncated.nonzero()
        steps, env_indices = final_indices.T
        final_observations = rollout.final_observations[
            steps // self._truncation_interval, env_indices
        ]
        steps, env_indices = self._ended.nonzero().T
        columns = [column[steps, env_indices] for column in self._episode_columns]
        episodes = FinishedEpisodes._make([env_indices, *columns, np.empty((len(steps), 0, 0))])
        rollout = replace(
            rollout, final_observations=final_observations, final_indices=final_indices
        )
        if self.recorder:
            rollout = self.recorder.complete_rollout(rollout)
        self._reflect_inputs(rollout.final_observations, rollout.final_masks)
        return rollout, self._drop_exploring_starts(episodes.to_numpy())

    def _allocate_tensors(self, num_steps: int) -> None:
        arena: Any = self.arena

        def allocate(template: Tensor, dtype: Any = None, length: int = num_steps) -> Any:
            return template.new_zeros((length, *template.shape), dtype=dtype)

        interval_count = -(-num_steps // self._truncation_interval)
        self._rollout = Rollout(
            observations=allocate(arena.observations, length=num_steps + 1),
            masks=allocate(arena.masks, length=num_steps + 1),
            policy_indices=allocate(arena.actions, torch.int16),
            is_decision=allocate(arena.actions, torch.bool),
            actions=allocate(arena.actions, torch.int64),
            action_log_probs=allocate(arena.actions, torch.float32),
            rewards=allocate(arena.actions, torch.float32),
            terminated=allocate(arena.ended),
            truncated=allocate(arena.ended),
            hidden_states=allocate(self._hidden_states, length=1)[0],  # type: ignore[arg-type]
            final_observations=allocate(arena.observations, length=interval_count),
            final_indices=np.empty((0, 2), int),
        )
        self._uniforms, self._ended = allocate(arena.actions, torch.float64), allocate(arena.ended)
        self._episode_columns = [allocate(column) for column in arena.last_episodes[1:-1]]
        self._epsilon = self._uniforms.new_zeros(1)
        self._is_interrupted = torch.zeros_like(arena.ended)
        self._graphs, self._num_steps = GraphCache(), num_steps

    @torch.no_grad()
    def _run_steps(self, has_first_episodes: bool, _addresses: tuple[int, ...]) -> None:
        arena: Any = self.arena
        rollout: Any = self._rollout
        hidden_states: Any = self._hidden_states
        rollout.hidden_states.copy_(hidden_states)
        rollout.action_log_probs.zero_()
        columns = rollout.masks, rollout.policy_indices, rollout.is_decision
        for step in range(self._num_steps):
            # torch's copy is coalesced, so the kernel gets no observations to copy.
            observations = rollout.observations[step].copy_(arena.observations)
            self._record_step_inputs(
                *(self._uniforms[step], observations[:, :0], *(column[step] for column in columns)),
                rollout.actions[step, ..., None],
            )
            self._reflect_inputs(observations, rollout.masks[step])
            for policy_index in range(len(self._actors)):
                self._run_actor(policy_index, step)
            arena.actions.copy_(self._reflect_actions(rollout.actions[step]))
            self._advance_arena(step)
            _record_outputs(
                arena.num_envs,
                (arena.rewards, arena.terminated, arena.truncated, arena.ended, arena.lengths),
                *(arena.game.observations, arena.last_episodes[1:]),
                *(self._first_lengths, self._is_interrupted),
                *(rollout.rewards[step], rollout.terminated[step], rollout.truncated[step]),
                *(self._ended[step], tuple(column[step] for column in self._episode_columns)),
                rollout.final_observations[step // self._truncation_interval],
            )
            if has_first_episodes:
                arena.restart_where(self._is_interrupted)
            if hidden_states.numel():
                hidden_states.masked_fill_(arena.lengths[:, None, None] == 0, 0)
        rollout.observations[-1].copy_(arena.observations)
        rollout.masks[-1].copy_(arena.masks)
        self._reflect_inputs(rollout.observations[-1], rollout.masks[-1])

    def _run_actor(self, policy_index: int, step: int) -> None:
        rollout: Any = self._rollout
        actor, agents = self._actors[policy_index], self._agent_ranges[policy_index]
        states: Any = self._hidden_states[:, agents]
        with use_tf32(self._uses_tf32):
            logits, next_states = actor(
                rollout.observations[step, :, agents].flatten(0, 1), states.flatten(0, 1)
            )
        if actor.memory_size:
            is_acting = rollout.policy_indices[step, :, agents, None] == policy_index
            states.copy_(next_states.view(states.shape).where(is_acting, states))
        _sample_action(
            *(len(logits), logits.unflatten(0, states.shape[:2]), self._boundaries),
            *(policy_index, agents.start, self._epsilon),
            *(rollout.masks[step], rollout.policy_indices[step], self._uniforms[step]),
            *(rollout.actions[step, ..., None], rollout.action_log_probs[step]),
        )


@batch_kernel(chunk_size=256)
def _sample_action(
    index: int,
    logits: np.ndarray,
    boundaries: tuple[int, ...],
    policy_index: int,
    first_agent: int,
    epsilon: np.ndarray,
    masks: np.ndarray,
    policy_indices: np.ndarray,
    uniforms: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """`ActionDistribution`'s steps in one launch. This overwrites `logits [envs, agents, ...]`."""
    env_index, offset = divmod(index, logits.shape[1])
    row, weights = (env_index, first_agent + offset), logits[env_index, offset]
    if policy_indices[row] == policy_index:
        if epsilon[0] != _NO_EPSILON:
            apply_epsilon_greedy(weights, masks[row], epsilon[0])
        convert_to_log_weights(weights, masks[row], boundaries)
        for action in range(len(weights)):
            weights[action] = exp(weights[action])
        # No game with continuous actions runs on a device, so the log weights are not read.
        log_probs[row] = sample_action(weights, weights, boundaries, uniforms[row], actions[row])


@batch_kernel(chunk_size=256)
def _record_outputs(
    env_index: int,
    arena_outputs: tuple[np.ndarray, ...],
    game_observations: np.ndarray,
    last_episodes: tuple[np.ndarray, ...],
    first_lengths: np.ndarray,
    is_interrupted: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    ended: np.ndarray,
    episodes: tuple[np.ndarray, ...],
    final_observations: np.ndarray,
) -> None:
    """Fill one step of the last six arguments. Flag a first episode that has `first_lengths`."""
    arena_rewards, arena_terminated, arena_truncated, arena_ended, lengths = arena_outputs
    for agent in range(rewards.shape[1]):
        rewards[env_index, agent] = arena_rewards[env_index, agent]
    ended[env_index] = has_ended = arena_ended[env_index]
    interrupts = not has_ended and lengths[env_index] == first_lengths[env_index]
    terminated[env_index], is_interrupted[env_index] = arena_terminated[env_index], interrupts
    truncated[env_index] = arena_truncated[env_index] or interrupts
    if has_ended or interrupts:
        first_lengths[env_index] = 0
    if interrupts:
        copy_rows(final_observations[env_index], game_observations[env_index])
    if not has_ended:
        return
    seeds, episode_lengths, seating, components, outcomes, goal_states = episodes
    last_seeds, last_lengths, last_seating, last_components, last_outcomes = last_episodes[:5]
    last_goal_states, last_observations = last_episodes[5:]
    seeds[env_index], episode_lengths[env_index] = last_seeds[env_index], last_lengths[env_index]
    copy_rows(seating[env_index : env_index + 1], last_seating[env_index:])
    copy_rows(components[env_index], last_components[env_index])
    copy_rows(outcomes[env_index], last_outcomes[env_index])
    copy_rows(goal_states[env_index : env_index + 1], last_goal_states[env_index:])
    if arena_truncated[env_index]:
        copy_rows(final_observations[env_index], last_observations[env_index])
