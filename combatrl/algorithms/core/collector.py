"""Steps an arena with the actors of the trained policies, and records the transitions."""

from collections.abc import Iterator, Sequence

import numpy as np

from combatrl.algorithms.core.rollout import NO_POLICY, Rollout
from combatrl.algorithms.core.step_recorder import StepRecorder
from combatrl.algorithms.core.trajectories import split_trajectories
from combatrl.algorithms.population.exploiter import ExploiterRules
from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.sampling import sample_uniform_action
from combatrl.arena.seeding import EXPLORING_START_STREAM
from combatrl.games.streams import derive_uniform
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import copy_bytes, helper
from combatrl.jit.devices import Array
from combatrl.policies.distribution import apply_epsilon_greedy, sample_rows
from combatrl.policies.fused.network import OutputFunction
from combatrl.policies.networks.actor import ActorNetwork


class Collector:
    """`actors` are in the order of `arena.seating.learners`.

    A fraction `exploring_starts` of the episodes begin with a random number of uniformly random
    actions, which no policy is trained on.

    If agents take turns or leave, each gets a trajectory of its own actions. With `aligns_agents`,
    for a learner that combines a step's agents, an inactive agent instead takes its one legal
    action, as a dead one does in combat. So it does with an objective, whose verdict may come late.

    With `mirror_sides`, a rollout holds team 1's observations, masks and actions reflected.
    """

    #: If set, the actors' outputs are Q-values, and the actions are epsilon-greedy.
    epsilon: float | None = None
    recorder: StepRecorder | None = None
    exploiter_rules: ExploiterRules | None = None

    def __init__(
        self,
        arena: Arena,
        actors: Sequence[ActorNetwork],
        exploring_starts: float = 0,
        aligns_agents: bool = False,
    ) -> None:
        self.arena, self._actors = arena, actors
        self._agent_status = None if aligns_agents or arena.monitors else arena.game.agent_status
        self._reflector = arena.reflector if actors[0].mirrors_sides else None
        self._agents = slice(len(arena.agent_ids))
        self._boundaries = arena.game.action_layout.boundaries
        self._exploration = float(exploring_starts), arena.max_steps
        names = list(arena.seating.learners)
        indices = [names.index(p.name) if p.learns else NO_POLICY for p in arena.seating.players]
        self._policy_index_by_player = np.array(indices, np.int16)
        # Episodes that start together stay synchronised, so each batch would cover only one phase
        # of the game. Each env's first episode is therefore truncated, at evenly spaced steps.
        self._first_lengths = np.linspace(arena.max_steps, 0, arena.num_envs, False).astype(int)
        self._step_count, self._observations = 0, arena.observations[:0]
        self._hidden_states = np.zeros((*arena.rewards.shape, actors[0].memory_size), np.float32)
        arena.reset()

    def collect_rollout(
        self, num_steps: int, rng: np.random.Generator
    ) -> tuple[Rollout, FinishedEpisodes]:
        """Return the next steps of every env, and the finished episodes without random starts.

        The next call overwrites the rollout's observations, which saves page faults.
        """
        arena = self.arena
        shape = (num_steps, *arena.rewards.shape)
        observations = self._observations
        if len(observations) != num_steps + 1:
            observations = np.empty((num_steps + 1, *arena.observations.shape), observations.dtype)
            self._observations = observations
        masks = np.empty((num_steps + 1, *arena.masks.shape), np.int8)
        policy_indices, is_decision = np.empty(shape, np.int16), np.empty(shape, bool)
        actions = np.empty((num_steps, *arena.actions.shape), arena.actions.dtype)
        log_probs = np.zeros(shape, np.float32)
        rewards, (terminated, truncated) = (
            np.empty(shape, np.float32),
            np.empty((2, *shape[:2]), bool),
        )
        uniforms = rng.random(shape)
        finished, initial_hidden_states = [arena.get_empty_episodes()], self._hidden_states.copy()
        final_observations, final_indices = [arena.observations[:0]], [np.empty((0, 2), int)]
        actors = [actor.create_logits_function() for actor in self._actors]
        columns = observations, masks, policy_indices, is_decision, actions.reshape(*shape, -1)

        status, agent_count = self._agent_status, shape[2]
        agent_terminated, agent_truncated = np.zeros((2, *shape), bool)
        global_states, states, final_states = arena.game.global_states, [], []

        for step in range(num_steps):
            self._record_step_inputs(uniforms[step], *(column[step] for column in columns))
            self._reflect_inputs(observations[step], masks[step])
            if status:
                policy_indices[step][~status.is_active[:, :agent_count]] = NO_POLICY
            if global_states:
                states.append(global_states.current.copy())
            self._sample_actions(
                actors, *(column[step] for column in (*columns, uniforms)), log_probs[step]
            )
            arena.actions[:] = self._reflect_actions(actions[step])
            self._advance_arena(step)
            rewards[step] = arena.rewards
            terminated[step], truncated[step] = arena.terminated, arena.truncated
            if status:
                agent_terminated[step] = status.terminated[:, :agent_count]
                agent_truncated[step] = status.truncated[:, :agent_count]
                # An agent may be truncated in the step in which another's termination ends the env.
                truncated[step] |= terminated[step] & agent_truncated[step].any(1)
                self._hidden_states[agent_terminated[step] | agent_truncated[step]] = 0
            if arena.finished:
                finished.append(arena.finished)
            for envs, last_observations in self._truncate_episodes(truncated[step]):
                truncated[step, envs] = True
                final_observations.append(last_observations)
                final_indices.append(np.column_stack([np.full(len(envs), step), envs]))
                if global_states:
                    final_states.append(global_states.before_reset[envs])
            if self._hidden_states.size:
                self._hidden_states[arena.lengths == 0] = 0
        observations[num_steps], masks[num_steps] = arena.observations, arena.masks
        self._reflect_inputs(observations[num_steps], masks[num_steps])

        rollout = Rollout(
            *(*columns[:-1], actions, log_probs, rewards, terminated, truncated),
            hidden_states=initial_hidden_states,
            final_observations=np.concatenate(final_observations),
            final_indices=np.concatenate(final_indices),
        )
        if global_states:
            rollout.states = np.stack([*states, global_states.current])
            rollout.final_states = np.concatenate([global_states.current[:0], *final_states])
        if self.recorder:
            rollout = self.recorder.complete_rollout(rollout)
        self._reflect_inputs(rollout.final_observations, rollout.final_masks)
        if status:
            is_active = status.is_active[:, :agent_count]
            rollout = split_trajectories(rollout, agent_terminated, agent_truncated, is_active)
        return rollout, self._drop_exploring_starts(FinishedEpisodes.concatenate(finished))

    def _reflect_inputs(self, observations: Array, masks: Array | None) -> None:
        if self._reflector:
            self._reflector.reflect_observations(observations, self._agents)
            if masks is not None:
                self._reflector.reflect_action_columns(masks, self._agents)

    def _reflect_actions(self, actions: Array) -> Array:
        reflector = self._reflector
        return reflector.reflect_actions(actions, self._agents) if reflector else actions

    def _advance_arena(self, step: int) -> None:
        if self.exploiter_rules:
            self.exploiter_rules.prepare_step()
        if self.recorder:
            self.recorder.advance_arena(step)
        else:
            self.arena.advance()
        if self.exploiter_rules:
            self.exploiter_rules.replace_rewards()

    def _record_step_inputs(self, uniforms: np.ndarray, *columns: np.ndarray) -> None:
        arena, game = self.arena, self.arena.game
        _record_inputs(
            arena.num_envs,
            *(game.observations, game.masks, game.seating, game.controlled_indices),
            *(self._policy_index_by_player, game.seeds, arena.lengths, uniforms),
            *(self._exploration, self._boundaries, *columns),
        )

    def _drop_exploring_starts(self, episodes: FinishedEpisodes) -> FinishedEpisodes:
        if not self._exploration[0]:
            return episodes
        counts = np.empty_like(episodes.seeds)
        _count_each_random_start(len(counts), episodes.seeds, self._exploration, counts)
        return episodes.where(counts == 0)

    def _sample_actions(self, actors: Sequence[OutputFunction], *columns: np.ndarray) -> None:
        """Fill one step's `actions` and `log_probs` wherever a trained policy acts.

        Where only one action is legal, the actor runs only if it is recurrent.
        """
        observations, masks, policy_indices, is_decision, actions, uniforms, log_probs = columns
        row_count = policy_indices.size
        observations, masks = observations.reshape(row_count, -1), masks.reshape(row_count, -1)
        outputs = actions.reshape(row_count, -1), log_probs.ravel()
        states = self._hidden_states.reshape(row_count, self._hidden_states.shape[2])
        for policy_index, compute_logits in enumerate(actors):
            is_selected = policy_indices == policy_index
            (rows,) = (is_selected if states.size else is_selected & is_decision).ravel().nonzero()
            if states.size and len(rows) < row_count:
                selected_states = states[rows]
                logits = compute_logits(observations, rows, selected_states)
                states[rows] = selected_states
            else:
                logits = compute_logits(observations, rows, states)
            if self.epsilon is not None:
                _explore_row(len(rows), logits, rows, masks, self.epsilon)
            sample_rows(logits, rows, self._boundaries, masks, uniforms.ravel(), *outputs)

    def _truncate_episodes(self, truncated: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the env indices and last observations of timeouts and of staggered first episodes.

        The arena has restarted the former, and this restarts the latter.
        """
        arena = self.arena
        if (episodes := arena.finished) and (timed_out := truncated[episodes.env_indices]).any():
            yield episodes.env_indices[timed_out], episodes.observations[timed_out]
        self._step_count += 1
        if self._step_count < arena.max_steps:
            is_first = arena.lengths == self._step_count
            env_indices = np.flatnonzero(is_first & (self._first_lengths == self._step_count))
            if len(env_indices):
                yield env_indices, arena.observations[env_indices]
                arena.restart(env_indices)


@batch_kernel(chunk_size=128)
def _record_inputs(
    env_index: int,
    game_observations: np.ndarray,
    game_masks: np.ndarray,
    seating: np.ndarray,
    controlled_indices: np.ndarray,
    policy_index_by_player: np.ndarray,
    seeds: np.ndarray,
    lengths: np.ndarray,
    uniforms: np.ndarray,
    exploration: tuple[float, int],
    boundaries: tuple[int, ...],
    observations: np.ndarray,
    masks: np.ndarray,
    policy_indices: np.ndarray,
    is_decision: np.ndarray,
    actions: np.ndarray,
) -> None:
    """Fill one step of the last five arrays. `actions` is final only where no actor is needed."""
    # The game's further agents are played by frozen policies.
    copy_bytes(masks[env_index], 0, game_masks[env_index], 0, masks[env_index].size)
    target = observations[env_index]
    copy_bytes(target, 0, game_observations[env_index], 0, target.size * target.itemsize)
    is_exploring = lengths[env_index] < _count_random_steps(seeds[env_index], *exploration)
    for agent in range(actions.shape[1]):
        mask, player = game_masks[env_index, agent], seating[env_index, controlled_indices[agent]]
        legal_count, policy_index = 0, policy_index_by_player[player]
        for column in range(len(mask)):
            legal_count += mask[column]
        is_decision[env_index, agent] = has_choice = legal_count >= len(boundaries)
        actions[env_index, agent] = 0
        if is_exploring or not has_choice:
            uniform = uniforms[env_index, agent]
            sample_uniform_action(mask, boundaries, uniform, actions[env_index, agent])
        policy_indices[env_index, agent] = NO_POLICY if is_exploring else policy_index


@batch_kernel(chunk_size=512)
def _explore_row(
    index: int, q_values: np.ndarray, rows: np.ndarray, masks: np.ndarray, epsilon: float
) -> None:
    apply_epsilon_greedy(q_values[index], masks[rows[index]], epsilon)


@helper
def _count_random_steps(seed: int, exploring_starts: float, max_steps: int) -> int:
    """Return the length of the exploring start of the episode with this seed."""
    if not exploring_starts:
        return 0
    fraction = derive_uniform(seed, EXPLORING_START_STREAM) / exploring_starts
    return int(fraction * max_steps) if fraction < 1 else 0


@batch_kernel(chunk_size=1024)
def _count_each_random_start(
    index: int, seeds: np.ndarray, exploration: tuple[float, int], counts: np.ndarray
) -> None:
    counts[index] = _count_random_steps(seeds[index], *exploration)
