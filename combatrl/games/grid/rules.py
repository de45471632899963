"""The settings and abstract properties common to every gridworld."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator

from combatrl.games.grid.fields import Grid, Scalars
from combatrl.games.grid.labels import Event, iter_label_rows
from combatrl.games.grid.maps import Legend, count_spawns, parse_map, read_map
from combatrl.games.grid.sprites import Layer
from combatrl.games.grid.windows import View
from combatrl.games.temporal import Rules, Steps
from combatrl.validation.errors import InputError, match_choice, prefix_errors, warn_no_effect
from combatrl.validation.paths import SHIPPED_DIRECTORY, find_file
from combatrl.validation.settings import Count

MAX_PLAYERS = 64
AgentCount = Annotated[Count, Field(le=MAX_PLAYERS)]


class GridRules(Rules):
    #: The first is the default. Each has a map in envs/GAME/, named after the text following `__`.
    substrates: ClassVar[tuple[str, ...]]
    default_max_cycles: ClassVar[int] = 1000
    #: The first step that can terminate at random, and the probability. Repeats every 100 steps.
    random_termination: ClassVar[tuple[int, float]]
    scalars: ClassVar[tuple[Scalars, ...]] = ()
    #: Whether a removed avatar's observation is all zeros.
    blank_when_absent: ClassVar[bool] = False
    #: The text-rendering symbols of items that are not in the legend.
    item_characters: ClassVar[Mapping[int, str]] = {}

    #: The variant of the game, which selects a shipped map. The part up to `__` is optional. The
    #: default is the game's first variant.
    substrate_name: str | None = None
    #: Your own map, instead of `substrate_name`: the path of a text file, or a list of rows in
    #: quotes. `#` is a wall, `.` is floor and `P` is a spawn cell, and each game adds its own
    #: characters.
    map: str | list[str] | None = None
    #: The number of agents, which are named `player_0`, `player_1` and so on. They must fit on the
    #: map's spawn cells.
    num_agents: AgentCount
    #: The step at which an episode is truncated. The default depends on the game.
    max_cycles: Steps | None = None
    #: Whether an agent sees the whole map. Otherwise it sees 11 by 11 cells, mostly ahead of it.
    fully_observable: bool = True
    #: Whether a view of the whole map is centred on the agent and turns with it.
    egocentric: bool = False
    _rows: Sequence[str] = ()

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.map is not None and self.substrate_name is not None:
            raise InputError("map: replaces the map of `substrate_name`. Give one of the two.")
        if self.egocentric and not self.fully_observable:
            warn_no_effect("egocentric", "the local view always rotates with its avatar.")
        with prefix_errors("map"):
            self._rows = self._read_rows((context or {}).get("search_paths", ()))
        if self.map is not None:
            self.map = list(self._rows)
        if (spawn_count := count_spawns(self._rows, self.legend)) < self.num_agents:
            raise InputError(
                f"num_agents: {self.num_agents} agents need as many spawn cells, but the map "
                f"guarantees {spawn_count}. Add a `P` for each."
            )

    @property
    @abstractmethod
    def legend(self) -> Legend: ...

    @property
    @abstractmethod
    def events(self) -> Sequence[Event]: ...

    @property
    @abstractmethod
    def extra_grids(self) -> Sequence[Grid]:
        """The observed grids other than the avatars' ids and orientations."""

    @property
    @abstractmethod
    def layers(self) -> Sequence[Layer]: ...

    @property
    def counter_names(self) -> tuple[str, ...]:
        return tuple(event.name for event in self.events)

    @property
    def scalar_names(self) -> list[str]:
        return [name for spec in self.scalars for name in spec.names]

    @property
    def grids(self) -> list[Grid]:
        ids = Grid("AVATARS", "avatar", self.num_agents)
        return [ids, Grid("AVATAR_ORIENTATIONS", "facing", 4), *self.extra_grids]

    @property
    def substrate(self) -> str:
        return self.substrate_name or self.substrates[0]

    @property
    def rows(self) -> Sequence[str]:
        return self._rows

    @property
    def map_shape(self) -> tuple[int, int]:
        return len(self._rows), len(self._rows[0])

    @property
    def wraps(self) -> bool:
        return False

    @property
    def view(self) -> View:
        if not self.fully_observable:
            return "local"
        return "focal" if self.egocentric else "global"

    @property
    def num_players(self) -> int:
        return self.num_agents

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in iter_label_rows(self.events, self.all_agent_ids))

    @property
    def step_limit(self) -> int:
        return self.max_cycles or self.default_max_cycles

    @property
    def game_features(self) -> tuple[str, ...]:
        return ()

    def _read_rows(self, search_paths: Sequence[Path]) -> Sequence[str]:
        data_directory = f"envs/{self.game_name}"
        if self.map is None:
            return read_map(
                SHIPPED_DIRECTORY / data_directory / f"{_get_short_name(self.substrate)}.txt",
                self.legend,
            )
        if isinstance(self.map, list):
            return parse_map(self.map, self.legend)
        if "\n" in self.map:
            return parse_map(self.map.splitlines(), self.legend)
        return read_map(find_file(self.map, search_paths, data_directory, "*.txt"), self.legend)

    @field_validator("substrate_name")
    @classmethod
    def _resolve_substrate(cls, name: str | None) -> str | None:
        short_names = {_get_short_name(substrate): substrate for substrate in cls.substrates}
        if name is None:
            return None
        return short_names.get(name.lower()) or match_choice("substrate", name, cls.substrates)

    @field_validator("map", mode="before")
    @classmethod
    def _validate_map(cls, value: Any) -> Any:
        if isinstance(value, list) and None in value:
            raise InputError("put each row in quotes, or YAML reads a leading # as a comment.")
        is_rows = isinstance(value, list | tuple) and all(isinstance(row, str) for row in value)
        if value == "" or not (is_rows or isinstance(value, str | os.PathLike | None)):
            raise InputError(f"should be a file or a list of rows; got {value!r}.")
        return os.fspath(value) if isinstance(value, os.PathLike) else value


def _get_short_name(substrate: str) -> str:
    return substrate.rpartition("__")[2]
