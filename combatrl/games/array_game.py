"""Games whose rules are NumPy functions vectorized over a batch of episodes."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from combatrl.games.game import (
    NO_EXTRA_COLUMNS,
    ExtraColumns,
    broadcast_checked,
    get_label_prefix,
)
from combatrl.games.streams import draw_uniform
from combatrl.games.temporal import MAX_STEPS, Rules, TemporalGame, seed_streams
from combatrl.jit.decorators import kernel
from combatrl.validation.errors import InputError

MAX_PLAYERS = 256
MAX_CHANCE_OUTCOMES = 100_000
_TEXT_IMAGE_SIZE, _BACKGROUND_COLOR, _TEXT_COLOR = (480, 160), (24, 27, 33), (220, 224, 230)


class Turn(NamedTuple):
    """The result of `ArrayRules.play`: `Turn(state, rewards, ended)`, for every env."""

    state: np.ndarray
    #: `[num_envs, num_players]`
    rewards: ArrayLike = 0.0
    #: `[num_envs]`: whether each episode terminated. `ArrayGame` applies `step_limit`.
    ended: ArrayLike = False


class ArrayRules(Rules):
    """The rules of a user-defined game. Annotated fields become keys of its env file.

    The first axis of every array is the env index. `draws [num_envs, num_draws]` are uniform
    on [0, 1), taken from each episode's random stream. Rules that use no other randomness are
    reproducible from the seed.
    """

    action_names: ClassVar[tuple[str, ...]]
    # All but `action_names` can be properties, if they depend on the fields.
    num_players: ClassVar[int]
    game_features: ClassVar[tuple[str, ...]]
    step_limit: ClassVar[int]
    label_names: ClassVar[tuple[str, ...]] = ()
    num_draws: ClassVar[int] = 0
    #: Opts in to enumeration, which exact verification, shields and tabular learners require.
    is_enumerable: ClassVar[bool] = False
    #: With `is_enumerable`: for each draw, the values at which its effect on the state changes.
    draw_thresholds: ClassVar[Sequence[Sequence[float]]] = ()

    @abstractmethod
    def start(self, draws: np.ndarray) -> np.ndarray:
        """Return the initial states `[num_envs, ...]`, of any dtype and trailing shape."""

    @abstractmethod
    def play(self, state: np.ndarray, actions: np.ndarray, draws: np.ndarray) -> Turn:
        """Apply `actions [num_envs, num_players]` for one step. `state` is a copy."""

    @abstractmethod
    def observe(self, state: np.ndarray) -> ArrayLike:
        """Return the observations `[num_envs, num_players, num_features]`."""

    def label(self, state: np.ndarray) -> Mapping[str, ArrayLike]:
        """Map each of `label_names` to its truth values `[num_envs]`."""
        return {}

    def legal(self, state: np.ndarray) -> ArrayLike:
        """Return the action masks `[num_envs, num_players, num_actions]`."""
        return True

    def draw(self, state: np.ndarray) -> np.ndarray:
        """Render one episode's `state` as a uint8 RGB image of constant shape."""
        from PIL import Image, ImageDraw

        image = Image.new("RGB", _TEXT_IMAGE_SIZE, _BACKGROUND_COLOR)
        ImageDraw.Draw(image).text((12, 12), str(state), _TEXT_COLOR, font_size=18)
        return np.array(image)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        for key, max_value in (("num_players", MAX_PLAYERS), ("step_limit", MAX_STEPS)):
            if not (isinstance(value := getattr(self, key), int) and 1 <= value <= max_value):
                raise InputError(f"{key}: should be from 1 to {max_value:,}; got {value!r}.")
        for name in (name for name in self.label_names if name != get_label_prefix(name)):
            raise InputError(
                f"label_names: {name!r} is not a valid atom. Use {get_label_prefix(name)!r}."
            )
        return self

    @model_validator(mode="after")
    def _check_draw_thresholds(self) -> Self:
        thresholds = self.draw_thresholds
        if not self.is_enumerable:
            if thresholds is not ArrayRules.draw_thresholds:
                raise InputError("draw_thresholds: has no effect without is_enumerable = True.")
            return self
        try:
            values = [np.asarray(draw_values, float) for draw_values in thresholds]
        except (TypeError, ValueError):
            values = [np.array(np.nan)]
        if len(values) != self.num_draws or not all(
            array.ndim == 1 and ((array >= 0) & (array <= 1)).all() for array in values
        ):
            raise InputError(
                f"draw_thresholds: must have a list of values from 0 to 1 for each of num_draws="
                f"{self.num_draws} draws, such as [[0.8]] for `draws[:, 0] < 0.8`; "
                f"got {thresholds!r}."
            )
        if (count := math.prod(len(array) + 1 for array in values)) > MAX_CHANCE_OUTCOMES:
            raise InputError(
                f"draw_thresholds: gives {count:,} chance outcomes per step, and the limit is "
                f"{MAX_CHANCE_OUTCOMES:,}."
            )
        return self


class ArrayGame(TemporalGame):
    """Adapts `ArrayRules` to `Game`, adding random streams, truncation and output validation."""

    accepts_invalid_actions = False

    def __init__(
        self,
        rules: ArrayRules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        super().__init__(rules, controlled_indices, num_envs, extra_columns)
        self.rules, self.observation_bounds = rules, (-np.inf, np.inf)
        self._states = np.array(rules.start(np.zeros((num_envs, rules.num_draws))))
        if self._states.shape[:1] != (num_envs,):
            raise InputError(
                f"start must return num_envs={num_envs} states; got shape {self._states.shape}."
            )

    def reset(self, mask: np.ndarray) -> None:
        env_indices = np.flatnonzero(mask)
        seed_streams(env_indices, self.seeds, self.streams)
        self.timesteps[env_indices] = self.terminated[env_indices] = self.truncated[env_indices] = 0
        if len(env_indices):
            self._store_state(env_indices, self._create_states(self._sample_uniforms(env_indices)))

    def step(self) -> None:
        self.components[..., 0] = 0
        env_indices = np.flatnonzero(~(self.terminated | self.truncated))
        if len(env_indices):
            turn = self._play_turn(env_indices, self._sample_uniforms(env_indices))
            self._apply_turn(env_indices, turn)

    def get_cuda_incompatibility(self) -> str:
        return f"the rules of {self.rules.game_name} are NumPy functions"

    def draw(self, env_index: int) -> np.ndarray:
        image = np.asarray(self.rules.draw(self._states[env_index]))
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise InputError(
                "draw should give uint8 of shape (height, width, 3); "
                f"got dtype={image.dtype}, shape={image.shape}."
            )
        return image

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        return {"state": self._states}

    def render_text(self, env_index: int) -> str:
        return str(self._states[env_index])

    def _create_states(self, draws: np.ndarray) -> np.ndarray:
        return self.rules.start(draws)

    def _play_turn(self, env_indices: np.ndarray, draws: np.ndarray) -> Turn:
        actions = self.actions[env_indices][:, self.agent_columns]
        turn = self.rules.play(self._states[env_indices], actions, draws)
        if not isinstance(turn, tuple) or np.asarray((turn := Turn(*turn)).ended).dtype != bool:
            raise InputError(
                "play should give Turn(state, rewards, ended), with a boolean `ended`."
            )
        return turn._replace(ended=broadcast_checked("play's ended", turn.ended, env_indices.shape))

    def _apply_turn(self, env_indices: np.ndarray, turn: Turn) -> None:
        shape = len(env_indices), len(self.all_agent_ids)
        rewards = broadcast_checked("play's rewards", turn.rewards, shape)
        self.components[env_indices, :, 0] = rewards[:, self.controlled_indices]
        self.timesteps[env_indices] += 1
        self.terminated[env_indices] = turn.ended
        self.truncated[env_indices] = ~self.terminated[env_indices] & (
            self.timesteps[env_indices] >= self.max_steps
        )
        self._store_state(env_indices, turn.state)

    def _sample_uniforms(self, env_indices: np.ndarray) -> np.ndarray:
        draws = np.empty((len(env_indices), self.rules.num_draws))
        _fill_uniforms(env_indices, self.streams, draws)
        return draws

    def _store_state(self, env_indices: np.ndarray, state: Any) -> None:
        returned_state, dtype = np.asarray(state), self._states.dtype
        state = returned_state.astype(dtype, copy=False)
        if state.shape != (shape := (len(env_indices), *self._states.shape[1:])):
            raise InputError(f"state should have the shape {shape}; got {state.shape}.")
        if state is not returned_state and dtype.kind != "f" and (state != returned_state).any():
            raise InputError(
                f"the initial state has dtype {dtype}, which cannot hold its later values."
            )
        self._states[env_indices] = state
        rules = self.rules
        leading_shape = (len(env_indices), len(self.all_agent_ids))
        feature_count = len(self.feature_names)
        observations = broadcast_checked(
            "observe", rules.observe(state), (*leading_shape, feature_count)
        )
        self.observations[env_indices, :, :feature_count] = observations[:, self.controlled_indices]
        if (legal := rules.legal(state)) is not True:
            legal = broadcast_checked(
                "legal", legal, (*leading_shape, len(self.action_names))
            ).astype(bool)
            has_no_action = legal.sum(2) == 0
            has_ended = (self.terminated | self.truncated)[env_indices]
            if has_no_action[~has_ended].any():
                raise InputError("legal allows a player no action in a running episode.")
            self.masks[env_indices] = (legal | has_no_action[..., None])[:, self.controlled_indices]
        if (labels := rules.label(state)).keys() != set(rules.label_names):
            raise InputError(
                f"label must return the keys {sorted(rules.label_names)}; got {sorted(labels)}."
            )
        for index, name in enumerate(rules.label_names):
            self.labels[env_indices, index] = broadcast_checked(
                f"the label {name}", labels[name], env_indices.shape
            )


@kernel
def _fill_uniforms(env_indices: np.ndarray, streams: np.ndarray, draws: np.ndarray) -> None:
    for row, env_index in enumerate(env_indices):
        for column in range(draws.shape[1]):
            draws[row, column] = draw_uniform(streams[env_index])
