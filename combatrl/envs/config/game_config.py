"""The description of its game that every env config provides."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.arena.plugin_labels import PluginLabels
from combatrl.envs.config.env_files import EnvFileConfig
from combatrl.games.action_layout import ActionLayout
from combatrl.games.entity_layout import EntityLayout, SideMirror
from combatrl.games.game import Game
from combatrl.validation.errors import InputError
from combatrl.validation.settings import Name


class GameConfig(EnvFileConfig):
    game_class: ClassVar[type[Game]]
    #: The game's directory under envs/.
    game_name: ClassVar[str]

    #: The env that this file configures: an id from `combatrl list envs`, or the name of your own
    #: env. In a combat file it can be any label.
    env_id: Name

    @property
    @abstractmethod
    def all_agent_ids(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def team_agent_ids(self) -> list[list[str]]:
        """The agent ids of each team."""

    @property
    @abstractmethod
    def game_features(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def label_names(self) -> tuple[str, ...]: ...

    @property
    def atom_names(self) -> tuple[str, ...]:
        """The labels that a formula may use: the game's own, then those of plugins."""
        return PluginLabels(self.game_name, self.all_agent_ids).append_names(self.label_names)

    @classmethod
    @abstractmethod
    def get_builtin_policy_names(cls) -> Sequence[str]:
        """Return the names of the game's own scripted policies."""

    @abstractmethod
    def create_scripted_player(self, policy_id: str) -> Player: ...

    @abstractmethod
    def build_assignment(self) -> PolicyAssignment:
        """Load the players that the config assigns to the agents."""

    @property
    def baselines(self) -> Sequence[str]:
        """The scripted policies that a report compares other policies with."""
        return self.get_builtin_policy_names()

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.game_class.action_names

    @property
    def action_layout(self) -> ActionLayout:
        return ActionLayout((len(self.action_names),))

    @property
    def game_outcome_names(self) -> tuple[str, ...]:
        return self.game_class.outcome_names

    @property
    def has_step_limit(self) -> bool:
        """False if `Game.max_steps` is only a safeguard, far beyond a typical episode's length."""
        return True

    @property
    def entity_layout(self) -> EntityLayout | None:
        """The entities in `feature_names`, if observations are made of such blocks."""
        return None

    @property
    def side_mirror(self) -> SideMirror | None:
        """The left-right reflection of `feature_names` and the actions, if the game has sides."""
        return None

    @property
    def mirrored_agent_ids(self) -> Sequence[str]:
        """The agents whose rows a policy with `mirror_sides` reflects."""
        return ()

    def require_symmetric_map(self) -> None:
        """Raise InputError unless `side_mirror` exists and leaves the map unchanged."""
        if not self.side_mirror:
            raise InputError(
                f"mirror_sides: needs the two sides of combat or Battle; got {self.env_id}."
            )

    @property
    def is_external(self) -> bool:
        return self.game_class.is_external

    @property
    def global_state_size(self) -> int:
        """The number of features of `Game.global_states`, or 0 if the game has none."""
        return 0

    def get_space_descriptions(self, agent_id: str) -> tuple[Any, Any]:
        """Return the observation and action space of an external env's agent, as JSON data."""
        return None, None

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """See `Game`."""
        return None

    @property
    def pixels_per_cell(self) -> int:
        """The side length of one grid cell in an image observation."""
        return 1

    @property
    def observation_encoding(self) -> dict[str, str]:
        """The settings that the features' meaning depends on, beyond their names.

        A policy transfers between two envs only if their values agree on the keys that both have.
        """
        return {}

    @property
    def agent_id_scale(self) -> int | None:
        """The divisor of player ids, if observations hold such ids."""
        return None

    @property
    def state_size(self) -> int:
        """The number of values in one env's state besides observations, if that can be large."""
        return 0

    def find_similar_agents(self, agent_id: str) -> list[str]:
        """Return the agents whose policies could also control `agent_id`, most similar first."""
        return []
