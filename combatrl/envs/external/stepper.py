"""The base of the classes that step external envs and write the results to a game's arrays."""

import os
import reprlib
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from combatrl.envs.external.description import EnvDescription, LabellingFunction, compute_labels
from combatrl.envs.external.factories import create_env
from combatrl.jit.decorators import kernel
from combatrl.validation.errors import InputError

#: Some envs pass their seed to a generator that takes 32 bits.
SEED_MODULUS = 1 << 31
#: How far a Box value may exceed a bound, as a fraction of the range.
_BOUND_TOLERANCE = 0.1
_SDL_DRIVER_VARIABLES = ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER")
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_FINITE_BOUNDS = np.array([[-_MAX_FLOAT32], [_MAX_FLOAT32]])


@dataclass(frozen=True)
class ExternalRules:
    env_id: str
    factory: Any
    arguments: Mapping[str, Any]
    description: EnvDescription
    #: The step at which an episode is truncated, if the env has not ended it.
    step_limit: int
    timeout_seconds: float
    checks_bounds: bool
    #: None chooses it from `step_seconds` and the available cores. 0 is the calling process.
    num_workers: int | None
    #: The measured duration of one step of one env.
    step_seconds: float = 0.0
    labelling_function: LabellingFunction | None = None
    #: The agent indices of two opposing teams, or none.
    teams: tuple[tuple[int, ...], ...] = ()
    #: Whether an AEC env observes every agent after each turn.
    observes_all_agents: bool = False
    #: Whether instances in one process affect each other, as through a class attribute.
    shares_state: bool = False
    #: If true, the global generators are seeded before each command, so that it is reproducible.
    is_probe: bool = False


class SharedArrays(NamedTuple):
    """The arrays that a game shares with its steppers. The first axis of each is the env."""

    seeds: np.ndarray
    actions: np.ndarray
    observations: np.ndarray
    masks: np.ndarray
    components: np.ndarray
    labels: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    reset_mask: np.ndarray
    timesteps: np.ndarray
    #: The time that the latest step spent in the env, stored at each stepper's first env.
    step_seconds: np.ndarray
    is_active: np.ndarray
    agent_terminated: np.ndarray
    agent_truncated: np.ndarray
    #: Without columns, unless the game records them.
    states: np.ndarray
    states_before_reset: np.ndarray


class Stepper(ABC):
    """Owns the envs at `env_range` of a game. Agent `i` has column `columns[i]` of its arrays.

    Before each call to an env, `progress[0]` is set to its index, which an error then reports.
    """

    def __init__(
        self,
        rules: ExternalRules,
        arrays: SharedArrays,
        env_range: range,
        columns: Sequence[int],
        progress: memoryview,
    ) -> None:
        self._rules, self._description = rules, rules.description
        self._arrays = SharedArrays(*(array[env_range.start : env_range.stop] for array in arrays))
        self._env_range, self._columns, self._progress = env_range, columns, progress
        self._all_indices, self._all_rows = list(range(len(env_range))), np.arange(len(env_range))
        self._bounds = [
            _widen_bounds(codec.compute_bounds(), rules.checks_bounds)
            for codec in self._description.observation_codecs
        ]
        self._envs: list[Any] = []

    def create_envs(self) -> None:
        for env_index in self._env_range[:: self._description.vector_size]:
            self._progress[0] = env_index
            self._envs.append(create_env(self._rules.factory, self._rules.arguments))

    def reset(self) -> None:
        arrays = self._arrays
        if indices := arrays.reset_mask.nonzero()[0].tolist():
            for index in indices:
                arrays.timesteps[index] = 0
                arrays.terminated[index] = arrays.truncated[index] = False
            self._reset_envs(indices)

    def step(self) -> None:
        arrays, indices = self._arrays, self._all_indices
        running_count = _start_step(
            arrays.terminated, arrays.truncated, arrays.timesteps, arrays.components
        )
        actions = arrays.actions
        if running_count < len(indices):
            indices = (~(arrays.terminated | arrays.truncated)).nonzero()[0].tolist()
            actions = actions[indices]
        self._start_time = time.perf_counter()
        self._step_envs(indices, actions)

    def draw(self, env_index: int) -> np.ndarray:
        """Envs are created without a render mode, because that slows some of them."""
        self._progress[0] = env_index
        env = self._envs[env_index - self._env_range.start]
        if pygame := sys.modules.get("pygame"):
            # Some envs do this only in a constructor that is given a render mode.
            pygame.font.init()
        previous_mode = getattr(env.unwrapped, "render_mode", None)
        env.unwrapped.render_mode = "rgb_array"
        # Otherwise pygame looks for a display and a sound card, and prints errors without them.
        drivers = {name: "dummy" for name in _SDL_DRIVER_VARIABLES if name not in os.environ}
        os.environ.update(drivers)
        try:
            image = np.asarray(env.render())
        finally:
            env.unwrapped.render_mode = previous_mode
            for name in drivers:
                os.environ.pop(name, None)
        if image.ndim != 3 or image.shape[2] not in (3, 4):
            raise InputError(f"render must return an RGB image; got shape {image.shape}.")
        return image[..., :3].astype(np.uint8)

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    @abstractmethod
    def _reset_envs(self, indices: list[int]) -> None:
        """`indices` count from this stepper's first env."""

    @abstractmethod
    def _step_envs(self, indices: list[int], actions: np.ndarray) -> None:
        """Step the running envs. `actions` has a row for each of `indices`."""

    def _record_duration(self) -> None:
        self._arrays.step_seconds[0] = time.perf_counter() - self._start_time

    def _to_array(self, indices: list[int]) -> np.ndarray:
        return self._all_rows if indices is self._all_indices else np.array(indices, np.int64)

    def _set_current_env(self, index: int) -> None:
        self._progress[0] = self._env_range[index]

    def _encode(
        self, encode: Callable[[Sequence[Any]], Any], values: Sequence[Any], indices: Sequence[int]
    ) -> Any:
        """Return `encode(values)`. If that fails, raise the error of the first invalid value."""
        try:
            return encode(values)
        except InputError:
            for index, value in zip(indices, values, strict=True):
                self._set_current_env(index)
                encode([value])
            raise

    def _write_observations(
        self, agent_index: int, indices: list[int], observations: Sequence[Any]
    ) -> None:
        codec = self._description.observation_codecs[agent_index]
        self._store_observations(
            agent_index, indices, self._encode(codec.encode, observations, indices)
        )

    def _store_observations(self, agent_index: int, indices: list[int], values: np.ndarray) -> None:
        target, rows, column = (
            self._arrays.observations,
            self._to_array(indices),
            self._columns[agent_index],
        )
        if values.dtype == np.uint8:
            scaled = values if target.dtype == np.uint8 else values / 255
            target[rows, column, : values.shape[1]] = scaled
            return
        if (position := _store_rows(target, rows, column, values, self._bounds[agent_index])) < 0:
            return
        row, feature = divmod(position, values.shape[1])
        self._set_current_env(indices[row])
        codec, value = self._description.observation_codecs[agent_index], values[row, feature]
        cause = f"the feature {codec.feature_names[feature]}{self._name_agent(agent_index)} is "
        if not np.isfinite(value):
            raise InputError(cause + ("NaN." if np.isnan(value) else "infinite."))
        low, high = codec.compute_bounds()[:, feature]
        raise InputError(
            f"{cause}{value:g}, outside the bounds {low:g} to {high:g} of its observation space. "
            "Correct the space, or set `check_bounds: false`."
        )

    def _write_masks(self, agent_index: int, indices: list[int], masks: Sequence[Any]) -> None:
        codec = self._description.action_codecs[agent_index]
        values = codec.full_mask
        if len(codec.choice_columns) and any(mask is not None for mask in masks):
            values = self._encode(codec.encode_masks, masks, indices)
        self._arrays.masks[self._to_array(indices), self._columns[agent_index]] = values

    def _write_rewards(self, agent_index: int, indices: list[int], rewards: Sequence[Any]) -> None:
        try:
            values = np.array(rewards, np.float64).reshape(len(indices), 1)
        except (TypeError, ValueError):
            values = np.array([[_convert_reward(reward)] for reward in rewards])
        target, column = self._arrays.components, self._columns[agent_index]
        position = _store_rows(target, self._to_array(indices), column, values, _FINITE_BOUNDS)
        if position >= 0:
            self._set_current_env(indices[position])
            actual = "NaN" if "nan" in str(reward := rewards[position]) else reprlib.repr(reward)
            raise InputError(
                f"the reward{self._name_agent(agent_index)} must be a finite number; got {actual}."
            )

    def _write_labels(self, index: int, observation: Any, info: Any) -> None:
        function, names = self._rules.labelling_function, self._description.label_names
        assert function
        self._set_current_env(index)
        labels = compute_labels(function, self._envs[index].unwrapped, observation, info)
        values = [labels.get(name) for name in names]
        if len(labels) != len(names) or not all(value in (False, True) for value in values):
            raise InputError(
                f"labelling_function must return a bool for each of {list(names)}; got {labels}."
            )
        self._arrays.labels[index, : len(names)] = values

    def _name_agent(self, agent_index: int) -> str:
        agent_ids = self._description.agent_ids
        return f" of {agent_ids[agent_index]}" * (len(agent_ids) > 1)


def check_step_result(result: Any) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise InputError(
            "step must return (observation, reward, terminated, truncated, info); "
            f"got {reprlib.repr(result)}."
        )
    return result


def load_kernels() -> None:
    """Call this before a fork, so that no worker spends its timeout on compilation."""
    flags, rows = np.zeros(0, bool), np.zeros(0, np.int64)
    _start_step(flags, flags, rows, np.zeros((0, 1, 1)))
    for dtype in (np.float32, np.float64):
        _store_rows(np.zeros((0, 1, 1), dtype), rows, 0, np.zeros((0, 1), dtype), _FINITE_BOUNDS)


@kernel
def _start_step(
    terminated: np.ndarray, truncated: np.ndarray, timesteps: np.ndarray, components: np.ndarray
) -> int:
    """Advance the timestep of each running env and clear the rewards. Return how many run."""
    running_count = 0
    for index in range(len(timesteps)):
        is_running = not (terminated[index] or truncated[index])
        timesteps[index] += is_running
        running_count += is_running
        for column in range(components.shape[1]):
            components[index, column, 0] = 0
    return running_count


@kernel
def _store_rows(
    target: np.ndarray, rows: np.ndarray, column: int, values: np.ndarray, bounds: np.ndarray
) -> int:
    """Copy `values` to `target[rows, column]`. Stop at one that is outside `bounds`.

    Return its flat index, or -1 if there is none.
    """
    for row in range(values.shape[0]):
        for feature in range(values.shape[1]):
            if not bounds[0, feature] <= values[row, feature] <= bounds[1, feature]:
                return row * values.shape[1] + feature
            target[rows[row], column, feature] = values[row, feature]
    return -1


def _widen_bounds(bounds: np.ndarray, checks_bounds: bool) -> np.ndarray:
    """Return finite bounds, so that NaN and infinity are always outside them."""
    low, high = np.clip(bounds, -_MAX_FLOAT32, _MAX_FLOAT32)
    # With one infinite bound, the other one's magnitude replaces the range.
    magnitude = np.maximum(1, np.minimum(abs(low), abs(high)))
    margin = _BOUND_TOLERANCE * np.where(high - low < 1e30, high - low, magnitude) + 1e-6
    margin += 0 if checks_bounds else np.inf
    return np.clip([low - margin, high + margin], -_MAX_FLOAT32, _MAX_FLOAT32)


def _convert_reward(reward: Any) -> float:
    try:
        return float(np.reshape(reward, ()))
    except (TypeError, ValueError):
        return np.nan
