"""Base classes of the games whose objectives are temporal formulas."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from combatrl.games.game import NO_EXTRA_COLUMNS, ExtraColumns, Game
from combatrl.games.streams import STREAM_WORDS, seed_stream
from combatrl.jit.decorators import kernel
from combatrl.validation.errors import warn_no_effect
from combatrl.validation.settings import Count, Number, Settings

MAX_STEPS = 1_000_000
Steps = Annotated[Count, Field(le=MAX_STEPS)]
Payoff = Annotated[Number, Field(ge=-1e6, le=1e6)]


def clamp_horizon(horizon: int, step_limit: int) -> int:
    """Return `horizon` limited to `step_limit`. A `horizon` of 0 or less selects `step_limit`."""
    if horizon > step_limit:
        warn_no_effect("max_steps_per_episode", f"the game's step limit is {step_limit}.")
    return horizon if 0 < horizon < step_limit else step_limit


class Rules(Settings):
    """A game's settings, and the names derived from them."""

    #: Its directory under envs/.
    game_name: ClassVar[str]
    #: The settings that affect only the game's native reward.
    payoff_keys: ClassVar[tuple[str, ...]] = ()
    #: The boolean settings that let an event end an episode early.
    termination_keys: ClassVar[tuple[str, ...]] = ()

    # Not abstract, because a plugin's game may define them as fields.
    if TYPE_CHECKING:

        @property
        def num_players(self) -> int: ...

        @property
        def step_limit(self) -> int: ...

    @property
    @abstractmethod
    def game_features(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def label_names(self) -> tuple[str, ...]: ...

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """See `Game`."""
        return None

    @property
    def default_horizon(self) -> int:
        """The horizon of an objective that specifies none."""
        return self.step_limit

    def resolve_horizon(self, requested: int | None) -> int:
        return clamp_horizon(
            self.default_horizon if requested is None else requested, self.step_limit
        )

    @property
    def all_agent_ids(self) -> tuple[str, ...]:
        return tuple(f"player_{index}" for index in range(self.num_players))


class TemporalGame(Game):
    """Every agent is controlled. Every action is legal, unless the game changes `masks`."""

    default_weights: ClassVar = {"native": 1.0}
    outcome_names = ()

    def __init__(
        self,
        rules: Rules,
        controlled_indices: Sequence[int],
        num_envs: int,
        extra_columns: ExtraColumns = NO_EXTRA_COLUMNS,
    ) -> None:
        names = rules.game_features, rules.label_names
        super().__init__(
            num_envs,
            rules.all_agent_ids,
            controlled_indices,
            *names,
            rules.step_limit,
            extra_columns,
            rules.image_shape,
        )
        self.observation_bounds = (0, 255) if self.image_shape else (0.0, 1.0)
        self.masks[:] = 1
        #: Each agent's index on the second axis of the arrays.
        self.agent_columns = np.argsort(self.controlled_indices)
        self.timesteps = np.zeros(num_envs, np.int64)
        self.streams = np.zeros((num_envs, STREAM_WORDS), np.uint64)

    def reseed(self, env_index: int, seed: int) -> None:
        seed_streams(np.array([env_index]), np.full(self.num_envs, seed), self.streams)

    @abstractmethod
    def render_text(self, env_index: int) -> str:
        """Render the episode at `env_index` as text."""


class FiniteGame(TemporalGame):
    """A game whose states and transitions `StateGraph` can enumerate.

    Randomness selects the initial state, and in each step the action slips and one chance outcome.
    The timestep affects only the step that reaches `max_steps`.
    """

    accepts_invalid_actions = False
    #: The limit on states times joint actions times chance outcomes.
    max_transitions: ClassVar[int] = 100_000_000
    #: int64 `[num_envs, state_size]`: an episode's state, excluding its timestep and random stream.
    states: np.ndarray
    #: The probability of each chance outcome of a step.
    chance_probs = np.ones(1)

    @abstractmethod
    def list_initial_states(self) -> Iterable[tuple[int, ...]]: ...

    def count_min_states(self, horizon: int) -> int:
        """Return a lower bound on the states that are reachable in fewer than `horizon` steps."""
        return 1

    def get_initial_weights(self) -> np.ndarray | None:
        """Return the probabilities of the initial states, or None if they are equal."""
        return None

    @abstractmethod
    def load(self, states: np.ndarray, timestep: int) -> None:
        """Set each env to its row of `states` at `timestep`, and mark it as running."""

    def get_slip_probabilities(self) -> np.ndarray:
        """Return the slip probabilities `[num_envs, agents, selected action, executed action]`."""
        identity = np.eye(len(self.action_names))
        return np.tile(identity, (self.num_envs, len(self.all_agent_ids), 1, 1))

    def step_deterministically(self, chance_indices: np.ndarray) -> None:
        """Step without slips, and with the chance outcomes `chance_indices [num_envs]`."""
        self.step()


@kernel
def seed_streams(env_indices: np.ndarray, seeds: np.ndarray, streams: np.ndarray) -> None:
    for env_index in env_indices:
        seed_stream(streams[env_index], seeds[env_index])
