"""The interface between every game and the arena."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from combatrl.games.action_layout import ActionLayout
from combatrl.games.metrics_recorder import MetricsRecorder
from combatrl.games.replay_format import Replay
from combatrl.jit.devices import ArrayOwner
from combatrl.validation.errors import InputError
from combatrl.validation.settings import MAX_SEED

MAX_AGENTS_IN_BATCH = 1 << 22
MAX_OBSERVATION_BYTES = 8 << 30


def parse_action(action: Any) -> int:
    """Convert `action` to an int. Values outside [0, 2**31) become the invalid action -1."""
    try:
        index = operator.index(action)
    except TypeError:
        raise InputError(f"an action must be an integer; got {action!r}.") from None
    return index if 0 <= index < 1 << 31 else -1


def validate_seed(seed: Any) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed <= MAX_SEED:
        raise InputError(f"a seed is a whole number from 0 to {MAX_SEED}, not {seed!r}.")
    return int(seed)


def broadcast_checked(description: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Validate the output `values` of a user's function, and broadcast it to `shape`.

    Only Python scalars are broadcast. A NumPy scalar indicates a reduction over the env axis.
    """
    array = np.asarray(values)
    if array.shape != shape and type(values) not in (bool, int, float):
        raise InputError(f"{description} should have the shape {shape}; got {array.shape}.")
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"{description} should be numbers, with no NaN or infinity.")
    return np.broadcast_to(array, shape)


def get_label_prefix(agent_id: object) -> str:
    """Convert `agent_id` to a valid formula atom, which prefixes that agent's labels."""
    prefix = re.sub(r"[^a-z0-9_]+", "_", str(agent_id).lower())
    return prefix if prefix[:1].isalpha() else f"agent_{prefix}"


@lru_cache(4096)
def _select_true_labels(names: tuple[str, ...], flags: bytes) -> frozenset[str]:
    return frozenset(compress(names, flags))


class ExtraLabels(Protocol):
    """Labels that follow a game's own."""

    names: tuple[str, ...]

    def compute_values(self, game: "Game") -> np.ndarray:
        """Return the truth values `[num_envs, names]` in the current state of `game`."""


class ExtraColumns(NamedTuple):
    """The columns that a game appends to its arrays, for monitors and plugins to fill."""

    features: int = 0
    components: int = 0
    outcomes: int = 0
    labels: ExtraLabels | None = None


NO_EXTRA_COLUMNS = ExtraColumns()


class AgentStatus(NamedTuple):
    """`[num_envs, agents]` flags of a game whose agents take turns, leave or join."""

    #: Whether the next step reads the agent's action. An inactive agent's observation is unused,
    #: and a learner credits its rewards to the last action that it took in the episode.
    is_active: np.ndarray
    #: Whether the agent left in the latest step, or its episode ended. A reset keeps both flags.
    terminated: np.ndarray
    #: The step's `observations` hold the final observation of a truncated agent.
    truncated: np.ndarray


class GlobalStates(NamedTuple):
    """`[num_envs, state features]` float32 arrays, which only a centralised critic reads."""

    current: np.ndarray
    #: The state after the latest step. A reset keeps it.
    before_reset: np.ndarray


class GameEvent(NamedTuple):
    """An event of one step. With an `agent_id`, that agent is the subject of `text`."""

    text: str
    #: Whether the replay player always marks it on the timeline, and `play` always lists it.
    is_key: bool = False
    agent_id: str = ""


class AgentStyle(NamedTuple):
    """An agent's entry in the legend of `Game.draw`."""

    role: str = ""
    color: tuple[int, int, int] | None = None
    #: "circle", "square" or "triangle".
    shape: str = "circle"


class Game(ABC, ArrayOwner):
    """A batch of episodes of one game, stored in arrays that each call updates in place.

    *Controlled* agents receive their actions from the caller and get observations and rewards. They
    form the second axis of the arrays below. The game selects the other agents' actions. A finished
    episode keeps its state, with zero rewards, until it is reset.

    After `move_to_device`, the arrays are torch tensors. So `reset`, `step` and `label` only call
    batch kernels, unless `get_cuda_incompatibility` gives a reason.
    """

    action_names: ClassVar[tuple[str, ...]]
    #: Every reward component, in summing order, with its default weight.
    default_weights: ClassVar[Mapping[str, float]]
    #: The names of the per-agent boolean outcomes of an episode.
    outcome_names: ClassVar[tuple[str, ...]]
    #: The label that each single-letter atom of a reward machine stands for by default.
    label_aliases: ClassVar[Mapping[str, str]] = {}
    #: The events that some of its own labels stand for. With None, every label is an event.
    label_events: ClassVar[Mapping[str, GameEvent] | None] = None
    observation_bounds: tuple[float, float]
    metrics_recorder_class: ClassVar[type[MetricsRecorder]] = MetricsRecorder
    #: The action of an agent for which the caller supplies none.
    idle_action: ClassVar[int] = 0
    #: Whether the rules define the effect of an out-of-range action. If false, it is an error.
    accepts_invalid_actions: ClassVar[bool] = True
    #: Whether other people's code steps it, so that a seed may not determine an episode.
    is_external: ClassVar[bool] = False
    #: None if every agent acts in every step of an episode.
    agent_status: AgentStatus | None = None
    global_states: GlobalStates | None = None
    #: `[num_envs]`: where the latest step only reset an external env, and so is in no episode.
    is_resetting: np.ndarray | None = None

    def __init__(
        self,
        num_envs: int,
        all_agent_ids: Sequence[str],
        controlled_indices: Sequence[int],
        feature_names: Sequence[str],
        label_names: Sequence[str],
        max_steps: int,
        extra_columns: ExtraColumns,
        image_shape: tuple[int, int, int] | None = None,
        action_layout: ActionLayout | None = None,
        observation_dtype: type | None = None,
    ) -> None:
        """If `image_shape` is set, observations are uint8, with 255 representing 1.

        They then start with the flattened image, in (row, column, channel) order. With
        `observation_dtype=np.float32`, the image is scaled and other features may follow it.
        `action_layout` defaults to one choice among `action_names`, which name the mask's columns.
        """
        self.action_layout = layout = action_layout or ActionLayout((len(self.action_names),))
        self.image_shape = image_shape
        dtype = np.dtype(observation_dtype or (np.uint8 if image_shape else np.float32))
        num_features = len(feature_names) + extra_columns.features
        bytes_per_env = len(controlled_indices) * num_features * dtype.itemsize
        max_envs = min(
            MAX_AGENTS_IN_BATCH // len(all_agent_ids), MAX_OBSERVATION_BYTES // (bytes_per_env or 1)
        )
        if not isinstance(num_envs, int | np.integer) or not 1 <= num_envs <= max_envs:
            raise InputError(
                f"num_envs must be an integer from 1 to {max_envs:,} for this game; got {num_envs}."
            )
        self.num_envs = num_envs
        self.max_steps = max_steps
        self.all_agent_ids = tuple(all_agent_ids)
        self.controlled_indices = np.array(controlled_indices, np.int64)
        self.feature_names = tuple(feature_names)
        self._extra_labels = extra_labels = extra_columns.labels
        self.builtin_label_names = tuple(label_names)
        self.label_names = (*label_names, *(extra_labels.names if extra_labels else ()))
        shape = (num_envs, len(controlled_indices))

        # Set by the caller before a reset.
        self.seeds = np.zeros(num_envs, np.int64)
        #: Each agent's policy, as an index into the scripts passed to the game's constructor.
        self.seating = np.zeros((num_envs, len(all_agent_ids)), np.int32)
        # Set by the caller before a step.
        self.actions = np.zeros((*shape, *layout.shape), layout.dtype)
        # Set by the game.
        self.observations = np.zeros((*shape, num_features), dtype)
        self.masks = np.zeros((*shape, len(self.action_names)), np.int8)
        self.components = np.zeros((*shape, len(self.default_weights) + extra_columns.components))
        self.outcomes = np.zeros((*shape, len(self.outcome_names) + extra_columns.outcomes), bool)
        #: The truth value of each label after the latest step. `label` updates them.
        self.labels = np.zeros((num_envs, len(self.label_names)), bool)
        self.terminated = np.zeros(num_envs, bool)
        self.truncated = np.zeros(num_envs, bool)

    @abstractmethod
    def reset(self, mask: np.ndarray) -> None:
        """Reset the episodes where `mask [num_envs]` is true, using their `seeds` and `seating`."""

    @abstractmethod
    def step(self) -> None:
        """Apply `actions` to every running episode."""

    def label(self, horizon: int) -> None:
        """Update `labels`. Episodes time out at `horizon`."""
        self._write_labels(horizon)
        if extra_labels := self._extra_labels:
            self.labels[:, -len(extra_labels.names) :] = extra_labels.compute_values(self)

    def _write_labels(self, horizon: int) -> None:
        """Update the game's own labels, unless `step` already does."""

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        """Return the true state, which plugins' labels read. See docs/reference/plugins.md."""
        return {}

    def enable_global_states(self) -> None:
        """Set `global_states`, if this game has them. Call it before the first reset."""

    def close(self) -> None:
        """Release any processes and external envs."""

    def get_cuda_incompatibility(self) -> str | None:
        """Return the reason why this game cannot run on a CUDA device, or None if it can."""
        return None

    def get_true_labels(self, env_index: int) -> frozenset[str]:
        return _select_true_labels(self.label_names, self.labels[env_index].tobytes())

    def list_active_columns(self, env_index: int) -> list[int]:
        """Return the controlled agents whose actions the next step reads, as array columns."""
        if self.agent_status:
            return np.flatnonzero(self.agent_status.is_active[env_index]).tolist()
        return list(range(len(self.controlled_indices)))

    def format_action(self, env_index: int, column: int) -> str:
        return self.action_names[self.actions[env_index, column]]

    def make_unknown_action_error(self, action: object) -> InputError:
        choices = ", ".join(f"{index} ({name})" for index, name in enumerate(self.action_names))
        return InputError(f"unknown action {action}. Choices: {choices}.")

    @abstractmethod
    def draw(self, env_index: int) -> np.ndarray:
        """Render the episode at `env_index` as a uint8 RGB image."""

    def list_agent_styles(self, env_index: int) -> list[AgentStyle]:
        """Return how `draw` shows each of `all_agent_ids`."""
        return [AgentStyle()] * len(self.all_agent_ids)

    def list_events(self, env_index: int) -> list[GameEvent]:
        """Return the events of the latest step, other than those of `label_events`."""
        return []

    def list_removed_agents(self, env_index: int) -> list[str]:
        """Return the ids of the agents that are off the map, whose actions have no effect."""
        return []

    def create_replay(self) -> Replay | None:
        """Return a recorder for a just-reset batch of one, if the game has a replay format."""
        return None
