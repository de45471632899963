"""A trained policy: its network and its metadata."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from combatrl.arena.objective import count_monitor_features
from combatrl.arena.observations import to_float_observations
from combatrl.arena.reflector import Reflector
from combatrl.games.action_layout import ActionLayout
from combatrl.games.combat.scenario import MAX_TEAM_SIZE
from combatrl.games.entity_layout import EntityLayout, SideMirror
from combatrl.games.entity_spaces import resize_spaces
from combatrl.policies.env_interface import EnvInterface
from combatrl.policies.handicap import Handicap, HandicappedActor
from combatrl.policies.networks.actor import ActorNetwork
from combatrl.policies.networks.architecture import Architecture, ImageShape, TableShape
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.settings import Settings

POLICY_FORMAT = 1


class PolicyMetadata(Settings):
    """policy.json: the information that is needed to use the weights."""

    format_version: Literal[1] = 1
    combatrl_version: str
    name: str
    architecture: Architecture
    #: Set if the policy is a `LookupTable` instead of a network.
    table: TableShape | None = None
    feature_names: list[str]
    #: The shape of the image at the start of the features, if there is one.
    image_shape: ImageShape | None = None
    action_names: list[str]
    #: None means one choice among `action_names`.
    action_layout: ActionLayout | None = None
    #: Set with `architecture.mirror_sides`.
    side_mirror: SideMirror | None = None
    #: Set with an entity network.
    entity_layout: EntityLayout | None = None
    #: An external env's spaces, as `describe_space` gives them.
    observation_space: Any = None
    action_space: Any = None
    #: With `scale_rewards`. The critic estimates returns multiplied by the entry `gain`.
    reward_statistics: dict[str, float] | None = None
    #: With a plugin's network, the plugin's file name and `GameFeatures.is_bounded`.
    plugin: str | None = None
    has_bounded_features: bool | None = None
    #: Set for a difficulty tier.
    handicap: Annotated[Handicap | None, Field(exclude_if=lambda value: value is None)] = None
    env_steps: int
    #: The ids of the agents that it controlled in training.
    seats: list[str] = Field([])
    #: Whether evaluation samples its actions. None leaves that to the env.
    samples_by_default: Annotated[bool | None, Field(exclude_if=lambda flag: flag is None)] = None
    #: The training env, with every file reference resolved.
    env: str
    env_config: dict[str, Any]

    @property
    def has_random_actions(self) -> bool:
        """Whether it is a tier whose actions are random even if its caller does not sample."""
        return bool(self.handicap and (self.handicap.samples or self.handicap.random_action_rate))

    @property
    def is_shielded(self) -> bool:
        """Whether a shield masked its actions in training."""
        shield = self.env_config.get("shield")
        return (
            any(seat in shield for seat in self.seats) if isinstance(shield, list) else bool(shield)
        )

    def needs_uniforms(self, samples: bool) -> bool:
        """Return `Player.samples`, given whether the user asked for sampled actions."""
        return bool(self.handicap) or (samples and not self.architecture.outputs_q_values)

    def resize_slots(self, layout: EntityLayout | None) -> Self:
        """Return an entity network's metadata for the slot counts of `layout`, or else `self`."""
        if not (layout and self.entity_layout):
            return self
        spaces = resize_spaces(self.feature_names, self.entity_layout, layout.slot_counts)
        side_mirror = self.side_mirror and spaces.side_mirror
        return self.model_copy(update=spaces._asdict() | {"side_mirror": side_mirror})

    @model_validator(mode="after")
    def _check_entity_layout(self) -> Self:
        with prefix_errors("entity_layout"):
            layout = self.entity_layout
            is_consistent = not layout or vars(self.resize_slots(layout)) == vars(self)
            if bool(layout) != self.architecture.is_entity_network or not is_consistent:
                raise InputError("does not fit the architecture, features and actions.")
        return self

    @model_validator(mode="after")
    def _check_side_mirror(self) -> Self:
        mirror, sizes = self.side_mirror, (len(self.feature_names), len(self.action_names))
        if bool(mirror) != self.architecture.mirror_sides or (mirror and not mirror.fits(*sizes)):
            raise InputError("side_mirror: does not fit the architecture, features and actions.")
        return self


class Policy:
    """A trained policy, as `load_policy` returns it.

    It takes an env's raw observations, and applies the normalisation that it was trained with.
    The rows of `make_batch` on an external env are already encoded, so give those to
    `policy.network.select_actions(observations, masks, None)` instead.
    """

    def __init__(
        self,
        network: ActorNetwork,
        metadata: PolicyMetadata,
        directory: Path | None = None,
        evaluation_env: tuple[str, dict[str, Any]] | None = None,
    ) -> None:
        self.network, self.metadata, self.directory = network, metadata, directory
        #: The id and config of the env that it plays in by default.
        self.evaluation_env = evaluation_env or (metadata.env, metadata.env_config)

    @property
    def actor(self) -> ActorNetwork | HandicappedActor:
        """The network, with a difficulty tier's random actions if this is one."""
        handicap = self.metadata.handicap
        return HandicappedActor(self.network, handicap) if handicap else self.network

    @cached_property
    def env_interface(self) -> EnvInterface | None:
        """None for one of our games, whose observations and actions are already rows."""
        spaces = self.metadata.observation_space, self.metadata.action_space
        return EnvInterface(*spaces, self.network.action_layout) if all(spaces) else None

    @cached_property
    def monitor_feature_count(self) -> int:
        """The number of features that an objective appends to an external env's observation."""
        return count_monitor_features(self.metadata.feature_names)

    @property
    def padding_size(self) -> int:
        """The zeros that follow an observation which is shorter than another agent's."""
        assert self.env_interface
        size = self.env_interface.observation_codec.size + self.monitor_feature_count
        return len(self.metadata.feature_names) - size

    def resize(self, team_size: int | None = None, *, slots: Sequence[int] = ()) -> "Policy":
        """Return an entity network's policy for an env whose larger team has `team_size` units.

        For a Battle env that sets `ally_slots` and `enemy_slots`, pass those as `slots` instead.
        """
        if not self.metadata.entity_layout:
            raise InputError(
                f"policy {self.metadata.name!r} fits only the team size that it trained with. "
                "Train one with `network: deep_sets`."
            )
        if bool(slots) == (team_size is not None):
            raise InputError("resize: needs either team_size or slots.")
        if team_size is not None:
            if not (isinstance(team_size, Integral) and 1 <= team_size <= MAX_TEAM_SIZE):
                raise InputError(
                    f"team_size: must be from 1 to {MAX_TEAM_SIZE}; got {team_size!r}."
                )
            # Combat observes at least one ally and two enemies.
            size = max(team_size, 1 if self.metadata.entity_layout.target_groups else 2)
            slots = size - 1, size
        spaces = resize_spaces(self.metadata.feature_names, self.metadata.entity_layout, slots)
        metadata = self.metadata.resize_slots(spaces.entity_layout)
        network = self.network.copy_with_layout(spaces.entity_layout)
        return Policy(network, metadata, self.directory, self.evaluation_env)

    def new_memory(self, *shape: int) -> np.ndarray:
        """Return the hidden state for the start of an episode, to pass to `act` as `memory`.

        Create one for each agent and episode. For a batch, pass its leading `shape`, and set a row
        to 0 when its episode ends. The state is empty if the policy is not recurrent.
        """
        return np.zeros((*shape, self.network.memory_size), np.float32)

    def act(
        self,
        observations: Any,
        masks: Any = None,
        rng: np.random.Generator | None = None,
        memory: np.ndarray | None = None,
        monitors: ArrayLike | None = None,
        team: ArrayLike | None = None,
    ) -> Any:
        """Return the most probable legal action, or one sampled with `rng`.

        A difficulty tier acts as it was calibrated to, and `rng` only makes it reproducible.

        In CombatRL's games, one observation gives an int, and `[..., features]` gives an array
        `[...]`. An image may be bytes, or numbers from 0 to 1.

        For an external env, `observations` is one of its own or a batch, and the result is what its
        `step` takes. `masks` may then be its `info`, and defaults to the observation's
        `action_mask`. Without masks every action counts as legal.

        `memory` comes from `new_memory`, and is updated in place. `monitors` holds the features
        that an objective added to an external env's observations in training, which are the last
        of `metadata.feature_names`.

        `team` is 0 or 1, for all observations or for each. A combat policy with `mirror_sides`
        requires it. Battle's observations contain it.
        """
        shape, rows, mask_rows = self._encode_inputs(observations, masks, monitors)
        reflector = self.reflect_inputs(rows, mask_rows, team, shape)
        uniforms = rng.random(len(rows)) if rng else None
        actions = self.actor.select_actions(
            rows, mask_rows, uniforms, self._flatten_memory(memory, shape)
        )
        if reflector:
            actions = reflector.reflect_actions(actions)
        if self.env_interface:
            return self.env_interface.decode_actions(actions, shape)
        return actions.reshape(shape) if shape else int(actions[0])

    def probabilities(
        self,
        observations: Any,
        masks: Any = None,
        memory: np.ndarray | None = None,
        monitors: ArrayLike | None = None,
        team: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return the probability of each discrete action, with the shape `[..., choices]`.

        The arguments are those of `act`. The choices of each categorical component sum to 1.
        """
        shape, rows, mask_rows = self._encode_inputs(observations, masks, monitors)
        reflector = self.reflect_inputs(rows, mask_rows, team, shape)
        probs = self.actor.probabilities(rows, mask_rows, self._flatten_memory(memory, shape))
        if reflector:
            reflector.reflect_action_columns(probs)
        if self.env_interface:
            probs = probs[:, self.env_interface.action_codec.choice_columns]
        return probs.reshape(*shape, probs.shape[1])

    def reflect_inputs(
        self, rows: np.ndarray, masks: np.ndarray, team: ArrayLike | None, shape: tuple[int, ...]
    ) -> Reflector | None:
        """With `mirror_sides`, reflect team 1's rows in place, and return their reflector."""
        if not (mirror := self.metadata.side_mirror):
            if team is not None:
                raise InputError("team: is only for a policy that trained with mirror_sides.")
            return None
        if team is not None:
            is_mirrored = _parse_teams(team, shape)
        elif mirror.side_column is not None:
            is_mirrored = rows[:, mirror.side_column] < 0
        else:
            raise InputError(
                "team: is required, because this policy trained with mirror_sides. Pass team=0, "
                "team=1, or an array with the team of each observation."
            )
        reflector = Reflector(mirror, is_mirrored)
        reflector.reflect_observations(rows)
        if mirror.side_column is not None and (rows[:, mirror.side_column] < 0).any():
            raise InputError("team: contradicts the observations' feature ego_side. Omit it.")
        reflector.reflect_action_columns(masks)
        return reflector

    def _encode_inputs(
        self, observations: Any, masks: Any, monitors: Any
    ) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
        interface = self.env_interface
        if monitors is not None and not (interface and self.monitor_feature_count):
            raise InputError("monitors: is only for an external env with an objective.")
        if not interface:
            return self._flatten_inputs(observations, masks)
        shape, rows = interface.encode_observations(observations)
        if not np.isfinite(rows).all():
            raise InputError("observations contain NaN or infinity.")
        parts = [to_float_observations(rows), np.zeros((len(rows), self.padding_size))]
        if count := self.monitor_feature_count:
            if np.shape(monitors) != (*shape, count):
                raise InputError(
                    f"this policy observes an objective. Pass `monitors` of shape {(*shape, count)}"
                    f", with the features {', '.join(self.metadata.feature_names[-count:])}."
                )
            parts.append(np.reshape(monitors, (-1, count)))
        mask_rows = interface.encode_masks(observations, masks, shape)
        return shape, np.concatenate(parts, 1, dtype=np.float32), mask_rows

    def _flatten_memory(
        self, memory: np.ndarray | None, shape: tuple[int, ...]
    ) -> np.ndarray | None:
        if not (size := self.network.memory_size):
            return None
        if not (
            isinstance(memory, np.ndarray)
            and (memory.shape, memory.dtype) == ((*shape, size), np.float32)
            and memory.flags.carray
        ):
            raise InputError(
                "this policy is recurrent. Create `memory = policy.new_memory("
                f"{', '.join(map(str, shape))})` for each episode, and pass it at every step."
            )
        return memory.reshape(-1, size)

    def _flatten_inputs(
        self, observations: ArrayLike, masks: ArrayLike | None
    ) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
        num_features = len(self.metadata.feature_names)
        num_actions = len(self.metadata.action_names)
        is_uint8 = self.metadata.image_shape and getattr(observations, "dtype", None) == np.uint8
        rows: np.ndarray = np.array(observations, np.uint8 if is_uint8 else np.float32, order="C")
        if rows.shape[-1:] != (num_features,):
            hint = " Use policy.resize(team_size)." if self.metadata.entity_layout else ""
            raise InputError(
                f"observations must have {num_features} features; got shape={rows.shape}.{hint}"
            )
        if not np.isfinite(rows).all():
            raise InputError("observations contain NaN or infinity.")
        if self.metadata.image_shape and not is_uint8 and (rows > 1).any():
            raise InputError("image observations must be uint8, or numbers from 0 to 1.")
        if masks is None and self.metadata.is_shielded:
            raise InputError(
                "masks: is required, because this policy trained with a shield and never learned "
                "to avoid unsafe actions. Pass the masks of an env with `shield: true`."
            )
        shape = (*rows.shape[:-1], num_actions)
        mask_rows = np.ones(shape, bool) if masks is None else np.array(masks, bool, order="C")
        if mask_rows.shape != shape:
            raise InputError(f"masks must have shape {shape}; got shape={mask_rows.shape}.")
        if not mask_rows.any(-1).all():
            raise InputError("a mask allows no action.")
        return (
            shape[:-1],
            rows.reshape(-1, num_features),
            mask_rows.view(np.int8).reshape(-1, num_actions),
        )


def _parse_teams(team: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return whether each observation of a batch of `shape` belongs to team 1."""
    teams = np.asarray(team)
    if np.isin(teams, (0, 1)).all():
        with suppress(ValueError):
            return np.broadcast_to(teams, shape).ravel() == 1
    raise InputError(f"team: must be 0, 1 or an array of them for shape={shape}; got {team!r:.60}.")
