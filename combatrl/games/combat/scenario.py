"""The schema of scenario files: arena size, tick rate, teams and spawn positions."""

import math
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from combatrl.validation.errors import InputError, match_choice, prefix_errors
from combatrl.validation.paths import find_file
from combatrl.validation.settings import (
    Count,
    Fraction,
    Integer,
    Name,
    Number,
    SchemaVersion,
    Settings,
    declare_input,
    one_of,
)
from combatrl.validation.yaml_files import read_yaml

MAX_TEAM_SIZE = 128
MAX_TICKS = 10_000_000
MAX_LENGTH = 1_000_000


class Role(NamedTuple):
    max_hp: float
    speed: float
    range: float
    damage: float
    max_cooldown: int


ROLES = {
    "tank": Role(160.0, 2.2, 8.0, 14.0, 16),
    "ranged_dps": Role(90.0, 3.0, 18.0, 10.0, 12),
    "support": Role(80.0, 2.8, 14.0, 5.0, 18),
}

TeamId = Annotated[Integer, Field(ge=0, le=1)]
Length = Annotated[Number, Field(gt=0, le=MAX_LENGTH)]
Offset = Annotated[Number, Field(ge=0, le=MAX_LENGTH)]


class Agent(Settings):
    #: The unit's unique name, by which other keys refer to it.
    agent_id: Name
    #: The unit's team, which must be the one that lists it.
    team_id: TeamId
    #: The unit's class, which sets its hit points, speed, range, damage and cooldown.
    role: Annotated[str, one_of("role", ROLES)]
    #: The position `[x, y]` at which the unit starts.
    spawn_position: tuple[Number, Number]


class Team(Settings):
    #: The team's number.
    team_id: TeamId
    #: The team's units.
    agents: Annotated[list[Agent], Field(min_length=1, max_length=MAX_TEAM_SIZE)]


class SpawnRandomization(Settings):
    #: The largest horizontal shift, in either direction.
    max_offset_x: Offset = 0.0
    #: The largest vertical shift, in either direction.
    max_offset_y: Offset = 0.0
    #: The fraction of episodes in which every unit instead starts at its own random position,
    #: anywhere in the arena. Training then covers states that the policy would not reach by itself.
    scatter_probability: Fraction = 0.0
    #: In those episodes, the probability that a unit starts with random hit points, from 1 to its
    #: maximum.
    injury_probability: Fraction = 0.0

    @model_validator(mode="after")
    def _check_injury_probability(self) -> Self:
        if self.injury_probability and not self.scatter_probability:
            raise InputError("injury_probability: has no effect without scatter_probability.")
        return self


class BaseScenario(Settings):
    """The keys that the scenarios of Combat and Battle share."""

    #: The version of the scenario format, which is `"1.0"`.
    config_schema_version: SchemaVersion
    #: The scenario's name in replays and reports.
    scenario_id: Name
    #: The number of simulation ticks in one second of game time. Speeds are per second.
    tick_rate_hz: Annotated[Count, Field(le=MAX_TICKS)]
    #: The tick at which an episode times out, with no winner.
    max_ticks: Annotated[Count, Field(le=MAX_TICKS)]
    #: The width of the arena. `x` runs from 0 at the left to this value.
    arena_width: Length
    #: The height of the arena. `y` runs from 0 at the top to this value.
    arena_height: Length

    @classmethod
    def load(
        cls,
        source: "BaseScenario | Mapping[str, Any] | str | os.PathLike[str]",
        search_paths: Sequence[Path] = (),
    ) -> Self:
        if isinstance(source, BaseScenario | Mapping):
            return cls.parse(source)
        path = find_file(source, search_paths, "configs/env")
        content = read_yaml(path)
        with prefix_errors(path):
            return cls.parse(content)

    @property
    @abstractmethod
    def agent_ids(self) -> list[str]: ...

    @abstractmethod
    def team(self, team_id: int) -> list[str]: ...

    def count_steps(self, ticks_per_step: int) -> int:
        """Return the maximum length of an episode."""
        return math.ceil(self.max_ticks / ticks_per_step)


class Scenario(BaseScenario):
    #: How a team wins. Only `elimination` is supported.
    win_condition: Annotated[str, declare_input(Literal["elimination"])]
    #: The teams and their units. With only one team, every episode times out.
    teams: Annotated[list[Team], Field(min_length=1, max_length=2)]
    #: This must be `[]`, because combat has no obstacles. Battle has them.
    obstacles: Annotated[list[Any], declare_input(Annotated[list[Any], Field(max_length=0)])]

    @property
    def agents(self) -> list[Agent]:
        """Every unit in id order, which is the tie-breaking order."""
        agents = (agent for team in self.teams for agent in team.agents)
        return sorted(agents, key=lambda agent: agent.agent_id)

    @property
    def agent_ids(self) -> list[str]:
        return [agent.agent_id for agent in self.agents]

    def team(self, team_id: int) -> list[str]:
        return [agent.agent_id for agent in self.agents if agent.team_id == team_id]

    @field_validator("win_condition")
    @classmethod
    def _check_win_condition(cls, name: str) -> str:
        if name.casefold() == "objective_control":
            raise InputError("'objective_control' is not supported. Use 'elimination'.")
        return match_choice("win condition", name, ["elimination"])

    @field_validator("obstacles")
    @classmethod
    def _reject_obstacles(cls, obstacles: list[Any]) -> list[Any]:
        if obstacles:
            raise InputError("are not supported: nothing collides. Use `obstacles: []`.")
        return obstacles

    @model_validator(mode="after")
    def _check_teams(self) -> Self:
        if len({team.team_id for team in self.teams}) < len(self.teams):
            raise InputError(f"teams: team_id {self.teams[0].team_id} is listed twice.")
        agent_id, count = Counter(self.agent_ids).most_common(1)[0]
        if count > 1:
            raise InputError(f"teams: agent_id {agent_id!r} is used {count} times.")
        for team_index, team in enumerate(self.teams):
            for index, agent in enumerate(team.agents):
                key = f"teams[{team_index}].agents[{index}]"
                if agent.team_id != team.team_id:
                    raise InputError(
                        f"{key}.team_id: should be {team.team_id}, the id of its team."
                    )
                x, y = agent.spawn_position
                if not (0 <= x <= self.arena_width and 0 <= y <= self.arena_height):
                    raise InputError(
                        f"{key}.spawn_position: [{x:g}, {y:g}] is outside the "
                        f"{self.arena_width:g} x {self.arena_height:g} arena."
                    )
        return self
