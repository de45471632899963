"""Steps Gymnasium envs and vector envs."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Dict
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from combatrl.envs.external.description import get_autoreset_mode
from combatrl.envs.external.stepper import SEED_MODULUS, Stepper, check_step_result
from combatrl.policies.spaces.actions import ACTION_MASK_KEY, find_action_mask

_MASK_ATTRIBUTES = (ACTION_MASK_KEY, f"{ACTION_MASK_KEY}s")


def find_mask(key: str, observation: Any, info: Any, env: Any = None) -> Any:
    """Look in a dict observation, then in `info`, then for a method such as `action_masks`."""
    if (mask := find_action_mask(observation, info, key)) is not None:
        return mask
    for name in (key, f"{key}s") if env else ():
        if env.has_wrapper_attr(name):
            return mask() if callable(mask := env.get_wrapper_attr(name)) else mask
    return None


class SingleAgentStepper(Stepper):
    #: Whether any info has had a mask.
    _has_info_masks = False

    def _reset_envs(self, indices: list[int]) -> None:
        results = []
        for index in indices:
            self._set_current_env(index)
            seed = int(self._arrays.seeds[index]) % SEED_MODULUS
            results.append(self._envs[index].reset(seed=seed))
        self._write_inputs(indices, *zip(*results, strict=True))

    def _step_envs(self, indices: list[int], actions: np.ndarray) -> None:
        if not indices:
            return
        arrays, envs, progress = self._arrays, self._envs, self._progress
        env_actions = self._description.action_codecs[0].decode(actions[:, 0])
        first_index, results = self._env_range.start, []
        for index, action in zip(indices, env_actions, strict=True):
            progress[0] = first_index + index
            results.append(envs[index].step(action))
        self._record_duration()
        try:
            observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            self._encode(lambda values: list(map(check_step_result, values)), results, indices)
            raise
        self._write_rewards(0, indices, rewards)
        self._write_inputs(indices, observations, infos)
        if any(terminated) or any(truncated):
            for index, is_terminated, is_truncated in zip(
                indices, terminated, truncated, strict=True
            ):
                if is_terminated or is_truncated:
                    (arrays.terminated if is_terminated else arrays.truncated)[index] = True
        if self._rules.labelling_function:
            for values in zip(indices, observations, infos, strict=True):
                self._write_labels(*values)

    def _write_inputs(self, indices: list[int], observations: Any, infos: Any) -> None:
        self._write_observations(0, indices, observations)
        if not self._description.action_layout.sizes:
            return
        if not self._has_info_masks and any(infos):
            self._has_info_masks = any(ACTION_MASK_KEY in info for info in infos if info)
        if self._has_info_masks or self._has_other_masks:
            masks = []
            for index, observation, info in zip(indices, observations, infos, strict=True):
                self._set_current_env(index)
                masks.append(find_mask(ACTION_MASK_KEY, observation, info, self._envs[index]))
            self._write_masks(0, indices, masks)

    @cached_property
    def _has_other_masks(self) -> bool:
        env = self._envs[0]
        is_observed = isinstance(space := env.observation_space, Dict) and (
            ACTION_MASK_KEY in space.spaces
        )
        return is_observed or any(map(env.has_wrapper_attr, _MASK_ATTRIBUTES))


class VectorStepper(Stepper):
    """Steps one vector env, whose last sub-envs may have no row in the game.

    If it cannot reset one sub-env alone, an episode that the caller restarts early continues.
    In next-step mode, its agent is then also inactive during the step that resets a sub-env.
    """

    def create_envs(self) -> None:
        super().create_envs()
        (self._env,) = self._envs
        self._mode = get_autoreset_mode(self._env)
        self._is_builtin = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._mask_attributes = [
            name
            for name in _MASK_ATTRIBUTES * self._is_builtin
            if all(self._env.unwrapped.call("has_wrapper_attr", name))
        ]
        size, description = self._env.num_envs, self._description
        self._observations = np.zeros(
            (size, len(description.feature_names)), description.observation_dtype
        )
        self._masks = np.tile(description.action_codecs[0].full_mask, (size, 1))
        self._has_ended = np.zeros(size, bool)

    def _reset_envs(self, indices: list[int]) -> None:
        arrays, mask = self._arrays, np.zeros(self._env.num_envs, bool)
        mask[indices] = True
        self._set_current_env(indices[0])
        if len(indices) == len(self._all_indices):
            self._reset_sub_envs(np.ones_like(mask))
        elif self._description.resets_partially:
            self._reset_sub_envs(mask)
        self._store_inputs(indices)
        is_waiting = self._has_ended[indices] & (self._mode == AutoresetMode.NEXT_STEP)
        arrays.is_active[indices, 0] = ~is_waiting
        inactive_mask = self._description.action_codecs[0].inactive_mask
        arrays.masks[np.compress(is_waiting, indices), 0] = inactive_mask

    def _step_envs(self, indices: list[int], actions: np.ndarray) -> None:
        if not indices:
            return
        arrays, layout = self._arrays, self._description.action_layout
        self._set_current_env(indices[0])
        if self._mode == AutoresetMode.DISABLED and self._has_ended.any():
            self._reset_sub_envs(self._has_ended.copy())
        # A sub-env that is in no episode of the game takes its first legal action.
        rows = np.zeros((self._env.num_envs, *layout.shape), layout.dtype)
        if layout.is_discrete:
            rows[:] = self._masks.argmax(1)
        rows[indices] = actions[:, 0]
        result = self._env.step(self._description.action_codecs[0].decode_stacked(rows))
        self._record_duration()
        observations, rewards, terminated, truncated, info = check_step_result(result)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        self._has_ended = terminated | truncated
        self._write_rewards(0, indices, np.asarray(rewards)[indices])  # type: ignore[arg-type]
        self._read_inputs(observations, info, slice(None))
        self._store_inputs(indices)
        arrays.terminated[indices] = terminated[indices]
        arrays.truncated[indices] = (truncated & ~terminated)[indices]
        arrays.is_active[indices, 0] = ~self._has_ended[indices]
        ended = [index for index in indices if self._has_ended[index]]
        if ended and self._mode == AutoresetMode.SAME_STEP:
            self._write_observations(0, ended, [info["final_obs"][index] for index in ended])

    def _reset_sub_envs(self, mask: np.ndarray) -> None:
        seeds = np.resize(self._arrays.seeds % SEED_MODULUS, len(mask)).tolist()
        seed = seeds if self._is_builtin else seeds[mask.argmax()]
        options = None if mask.all() else {"reset_mask": mask}
        observations, info = self._env.reset(seed=seed, options=options)
        self._read_inputs(observations, info, mask)
        self._has_ended[mask] = False

    def _read_inputs(self, observations: Any, info: Any, rows: slice | np.ndarray) -> None:
        size, description = self._env.num_envs, self._description
        values = description.observation_codecs[0].encode_stacked(observations, size)
        self._observations[rows] = values[rows]
        masks = find_action_mask(observations, info)
        if masks is None and self._mask_attributes:
            masks = self._env.unwrapped.call(self._mask_attributes[0])
        if masks is not None and description.action_layout.sizes:
            self._masks[rows] = description.action_codecs[0].encode_masks(list(masks))[rows]

    def _store_inputs(self, indices: list[int]) -> None:
        self._store_observations(0, indices, self._observations[indices])
        self._arrays.masks[indices, 0] = self._masks[indices]
