"""The batched env that training, evaluation and the single-episode adapters all step."""

from collections.abc import Callable, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from combatrl.arena.frozen_policies import FrozenPolicies
from combatrl.arena.kernels import copy_observations, finish_step, start_episodes
from combatrl.arena.monitors import Monitors
from combatrl.arena.objective import SHAPING
from combatrl.arena.recording import Recorder, Recording
from combatrl.arena.seeding import expand_seeds
from combatrl.arena.shield import Shield
from combatrl.arena.spec import ArenaSpec, list_outcome_names
from combatrl.arena.user_functions import PluginRewards
from combatrl.jit.devices import (
    CPU,
    Array,
    ArrayOwner,
    copy_to_host,
    is_integer_array,
    move_to_device,
    to_numpy,
)
from combatrl.jit.threads import get_default_thread_count, use_threads
from combatrl.validation.errors import InputError

#: A step of a batch with this many agents, or bytes of observations, takes about 0.1 ms.
_MIN_THREADED_AGENT_COUNT, _MIN_THREADED_BYTES = 4096, 1 << 20


class FinishedEpisodes(NamedTuple):
    """Finished episodes, one per row."""

    env_indices: np.ndarray  # [episodes], their env indices
    seeds: np.ndarray  # [episodes]
    lengths: np.ndarray  # [episodes], in steps
    seating: np.ndarray  # [episodes, all agents], indices into `PolicyAssignment.players`
    components: np.ndarray  # [episodes, agents, components], weighted and summed over the episode
    outcomes: np.ndarray  # [episodes, agents, outcomes]
    goal_states: np.ndarray  # [episodes, agents], in their automata; no columns without objective
    observations: np.ndarray  # [episodes, agents, features], the final observations

    @property
    def returns(self) -> np.ndarray:
        return self.components.sum(-1)

    def where(self, mask: np.ndarray) -> "FinishedEpisodes":
        return self if mask.all() else FinishedEpisodes(*(column[mask] for column in self))

    def to_numpy(self) -> "FinishedEpisodes":
        return FinishedEpisodes(*map(to_numpy, self))

    @classmethod
    def concatenate(cls, parts: Sequence["FinishedEpisodes"]) -> "FinishedEpisodes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Step(NamedTuple):
    observations: np.ndarray  # [num_envs, agents, features]
    masks: np.ndarray  # [num_envs, agents, actions]
    rewards: np.ndarray  # [num_envs, agents]
    terminated: np.ndarray  # [num_envs]
    truncated: np.ndarray  # [num_envs]
    finished: FinishedEpisodes | None


class Arena(ArrayOwner):
    """A batch of `num_envs` episodes of the env that `spec` describes.

    With `autoreset`, an env whose episode ends is reset within the same step: the observation and
    mask belong to the new episode, and `finished` holds the old one. Without it, the env returns
    zero rewards and no done flags until `reset`.

    `reset` and `step` return copies. `advance` applies `actions` and writes the results to the
    attributes of the same names, which the next step overwrites. It also sets `ended [num_envs]`
    where an episode ended, and stores that episode in its env's row of `last_episodes`.

    With `device="cuda"`, every array is a torch tensor. `advance` and `restart_where` then never
    wait for the device, so a CUDA graph can capture them after one ordinary call.
    """

    def __init__(
        self,
        spec: ArenaSpec,
        num_envs: int,
        seed: int | ArrayLike | None = None,
        autoreset: bool = True,
        save_recording: Callable[[Recording], Path] | None = None,
        device: str = CPU,
    ) -> None:
        """`seed` defaults to `spec.seed`. `save_recording` receives each recorded episode."""
        self.device, self.game_name = device, spec.game_name
        self.game = game = spec.create_game(num_envs)
        self.seating = assignment = spec.assignment
        self.num_envs, self.agent_ids, self.autoreset = num_envs, assignment.agent_ids, autoreset
        self.feature_names, self.max_steps = game.feature_names, game.max_steps
        self.outcome_names = list_outcome_names(game.outcome_names, spec.objective)
        self.component_names = (*game.default_weights, *spec.reward_functions)
        self.recorder = None
        if save_recording:
            self.recorder = Recorder(game, assignment, spec.replay_sample_rate, save_recording)
        self._plugin_rewards = None
        if spec.reward_functions:
            self._plugin_rewards = PluginRewards(spec.reward_functions, game, len(self.agent_ids))
        self.monitors = None
        if objective := spec.objective:
            open_ids = [game.all_agent_ids[agent_index] for agent_index in game.controlled_indices]
            self.monitors = Monitors(objective, open_ids, game)
            self.max_steps = objective.horizon
            self.feature_names += objective.feature_names
            self.component_names += objective.component_names
        weights = [spec.reward_weights[name] for name in self.component_names]
        self.weights = np.array(weights, np.float64)

        self._agent_indices = tuple(assignment.controlled_indices[: len(self.agent_ids)])
        #: Whether the batch is large enough for threads to speed up a step.
        self.is_threaded = (
            device == CPU
            and get_default_thread_count() > 1
            and (
                game.seating.size >= _MIN_THREADED_AGENT_COUNT
                or game.observations.nbytes >= _MIN_THREADED_BYTES
            )
        )
        self._root_seeds = expand_seeds(spec.seed if seed is None else seed, num_envs)
        self._copy: Callable[[Array], Array]
        self._copy = np.ndarray.copy if device == CPU else methodcaller("clone")
        self._started = False
        self._finished: FinishedEpisodes | None = None
        self._allocate_arrays()
        self.shield = None
        if spec.shield and self.monitors:
            self.shield = Shield(spec.shield, game, self.monitors, self.running)
        self.reflector = spec.create_reflector()
        self.frozen_policies = None
        if any(player.actor for player in assignment.players):
            self.frozen_policies = FrozenPolicies(
                game, assignment, self.lengths, self.running, device, self.reflector
            )
        move_to_device(self, device)

    def _allocate_arrays(self) -> None:
        game, num_envs = self.game, self.num_envs
        self._bind_views()
        self.rewards = np.zeros((num_envs, len(self.agent_ids)))
        self.terminated, self.truncated = np.zeros(num_envs, bool), np.zeros(num_envs, bool)
        self.ended, self.running = np.zeros(num_envs, bool), np.zeros(num_envs, bool)
        self.lengths = np.zeros(num_envs, np.int64)
        self._episode_counts = np.zeros(num_envs, np.int64)
        component_returns = np.zeros((*self.rewards.shape, len(self.weights)))
        outcomes = game.outcomes[:, : len(self.agent_ids)]
        monitor_states = (
            self.monitors.states if self.monitors else np.zeros((num_envs, 0), np.int32)
        )
        goal_states = monitor_states[:, : len(self.agent_ids)]
        columns = game.seeds, self.lengths, game.seating, component_returns, outcomes, goal_states
        self.last_episodes = FinishedEpisodes(
            np.arange(num_envs),
            *(np.zeros(array.shape, array.dtype) for array in (*columns, self.observations)),
        )
        self._start_arrays = (
            *(game.seeds, self.lengths, game.seating, component_returns, self.running),
            *(self._root_seeds, self._episode_counts, self.seating.get_tables(self.device)),
        )
        shaping_column = self.component_names.index(SHAPING) if self.monitors else -1
        step_arrays = (
            *(game.components, self.weights, shaping_column, game.terminated, game.truncated),
            *(self.rewards, self.terminated, self.truncated, self.ended),
            *(game.outcomes, monitor_states, game.observations, self.last_episodes[1:]),
        )
        self._finish_step, self._finish_step_and_restart = (
            finish_step.bind(num_envs, *step_arrays, restarts, *self._start_arrays)
            for restarts in (False, True)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Rebind the views of the game's arrays, which copying or pickling detaches."""
        vars(self).update(state)
        self._bind_views()

    def _bind_views(self) -> None:
        game, num_agents = self.game, len(self.agent_ids)
        self.observations = game.observations[:, :num_agents]
        self.masks = game.masks[:, :num_agents]
        self.actions = game.actions[:, :num_agents]

    def reset(
        self,
        seed: int | ArrayLike | Sequence[int | None] | None = None,
        env_indices: ArrayLike | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Reset all envs, or those at `env_indices`. Return all observations and masks.

        An integer `seed` gives the envs `seed`, `seed + 1`, ...; a list gives one seed per env. An
        env whose seed is None continues its seed sequence.
        """
        selected = np.arange(self.num_envs)
        if env_indices is not None:
            if not self._started:
                raise RuntimeError("Reset the whole batch once before resetting a part of it.")
            try:
                selected = np.atleast_1d(selected[np.asarray(env_indices)])
            except IndexError as error:
                raise InputError(f"env_indices: {error}.") from None
        if seed is not None:
            self._set_seeds(seed, selected)
        self.restart(selected)
        return self._copy(self.observations), self._copy(self.masks)

    def step(self, actions: Array, copy: bool = True) -> Step:
        """Apply `actions`, of shape `[num_envs, agents]`, or `[num_envs]` with one agent.

        The result has `observations`, `masks`, `rewards`, `terminated`, `truncated` and `finished`.
        With `copy=False`, the result holds the batch's own arrays, which the next step overwrites.
        """
        self.load_actions(actions)
        if self.is_threaded:
            with use_threads():
                self.advance()
                observations = self._copy_observations() if copy else self.observations
        else:
            self.advance()
            observations = self._copy(self.observations) if copy else self.observations
        masks, rewards = self.masks, self.rewards
        terminated, truncated = self.terminated, self.truncated
        if copy:
            copy_array = self._copy
            masks, rewards = copy_array(masks), copy_array(rewards)
            terminated, truncated = copy_array(terminated), copy_array(truncated)
        return Step(observations, masks, rewards, terminated, truncated, self.finished)

    def load_actions(self, actions: Array) -> None:
        """Validate `actions` and copy them. An arena on a device also accepts a tensor."""
        if self.device == CPU or not hasattr(actions, "data_ptr"):
            actions = np.asarray(actions)
        shape = self.actions.shape
        if actions.ndim == len(shape) - 1 and shape[1] == 1:
            actions = actions[:, None]
        if not self.game.action_layout.is_discrete:
            self.game.action_layout.check_vectors(actions, shape)
        elif actions.shape != shape or not is_integer_array(actions):
            raise InputError(
                f"actions must be an integer array of shape {tuple(shape)}; "
                f"got dtype={actions.dtype}, shape={tuple(actions.shape)}."
            )
        elif not self.game.accepts_invalid_actions and shape[1]:
            for extreme in (int(actions.min()), int(actions.max())):
                if not 0 <= extreme < len(self.game.action_names):
                    raise self.game.make_unknown_action_error(extreme)
        self.actions[...] = actions if self.device == CPU else move_to_device(actions, self.device)

    def close(self) -> None:
        """Close an external env's instances and workers. Garbage collection also does."""
        self.game.close()

    def restart(self, env_indices: np.ndarray) -> None:
        """Start the next episode in each of `env_indices`, which are not validated."""
        mask = np.zeros(self.num_envs, bool)
        mask[env_indices] = True
        self.restart_where(mask)

    def restart_where(self, mask: Array) -> None:
        """Start the next episode in each env where the boolean `mask [num_envs]` is true.

        An interrupted episode is discarded: it never appears in `last_episodes`.
        """
        if mask.shape != (self.num_envs,):
            raise InputError(f"mask must have shape ({self.num_envs},); got {tuple(mask.shape)}.")
        if self.device != CPU:
            # A kernel that reads a host address would corrupt the CUDA context.
            mask = move_to_device(mask, self.device).to(self.ended)
        start_episodes(self.num_envs, mask, *self._start_arrays)
        self._reset_game(mask)
        if self.shield:
            self.shield.update_masks()
        self._started = True

    def advance(self, before_reset: Callable[[], None] | None = None) -> None:
        """`before_reset` is called while the game's arrays still hold every env's last step."""
        if not self._started:
            raise RuntimeError("Call reset() before step().")
        game, recorder = self.game, self.recorder
        if self.frozen_policies:
            self.frozen_policies.select_actions()
        if shield := self.shield:
            shield.enforce_masks()
            if self.device == CPU:
                shield.raise_faults()
        if self._plugin_rewards:
            self._plugin_rewards.record_inputs(self.running)
            game.step()
            self._plugin_rewards.write_components(self.running)
        else:
            game.step()
        if game.is_resetting is not None:
            self.lengths -= game.is_resetting
        if self.monitors:
            game.label(self.max_steps)
            self.monitors.step()
        if before_reset:
            before_reset()
        self._finished = None
        if recorder:  # It reads the seeds and players that a restart overwrites.
            self._finish_step()
            recorder.add_step(np.flatnonzero(self.ended))
            if self.autoreset:
                self.restart_where(self.ended)
        elif self.autoreset:
            self._finish_step_and_restart()
            if self.device != CPU or _has_true(self.ended):
                self._reset_game(self.ended)
        else:
            self._finish_step()
        if shield:
            shield.update_masks()

    @property
    def finished(self) -> FinishedEpisodes | None:
        """The episodes that ended in the latest step, if any. This waits for the device."""
        if self.device != CPU:
            if self.shield:
                self.shield.raise_faults()
            env_indices = self.ended.nonzero()[:, 0]  # type: ignore[call-overload]
            return self.get_finished_episodes(env_indices) if len(env_indices) else None
        if self._finished is None and _has_true(self.ended):
            self._finished = self.get_finished_episodes(self.ended.nonzero()[0])
        return self._finished

    def get_finished_episodes(self, env_indices: Array) -> FinishedEpisodes:
        """Return a copy of the last episode that ended in each of `env_indices`."""
        if self.device != CPU:
            return FinishedEpisodes(*(column[env_indices] for column in self.last_episodes))
        return FinishedEpisodes(*[column.take(env_indices, 0) for column in self.last_episodes])

    def get_empty_episodes(self) -> FinishedEpisodes:
        return self.get_finished_episodes(np.arange(0))

    def select_agent_columns(self, player_indices: np.ndarray) -> np.ndarray:
        """Return the columns for `agent_ids` of `player_indices [episodes, all agents]`."""
        return player_indices.take(self._agent_indices, 1)

    def copy_state_from(self, source: "Arena") -> None:
        """Overwrite this CPU arena's arrays with those of `source`, which has the same spec."""
        self._finished = None
        copy_to_host(source, self)

    def _reset_game(self, mask: Array) -> None:
        self.game.reset(mask)
        if self.monitors:
            self.monitors.reset(mask)
        if self.recorder:
            self.recorder.start_episodes(np.flatnonzero(mask))

    def _set_seeds(self, seed: Any, env_indices: np.ndarray) -> None:
        if np.ndim(seed) == 1 and len(seed) == len(env_indices):
            env_indices = env_indices[[value is not None for value in seed]]
            seed = [value for value in seed if value is not None]
        seeds = expand_seeds(seed, len(env_indices))
        self._root_seeds[env_indices] = move_to_device(seeds, self.device)
        self._episode_counts[env_indices] = 0

    def _copy_observations(self) -> np.ndarray:
        observations = np.empty(self.observations.shape, self.observations.dtype)
        copy_observations(self.num_envs, observations, self.game.observations)
        return observations


def _has_true(mask: np.ndarray) -> bool:
    """For a small array, this is ten times as fast as `mask.any()`."""
    return 1 in mask.tobytes()
