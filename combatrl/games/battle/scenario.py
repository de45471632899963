"""The schema of Battle's scenario files."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from combatrl.games.combat.scenario import (
    MAX_TEAM_SIZE,
    ROLES,
    BaseScenario,
    Length,
    Offset,
)
from combatrl.validation.errors import InputError, match_choice, normalize_name, prefix_errors
from combatrl.validation.settings import (
    Count,
    Integer,
    Name,
    SchemaVersion,
    Settings,
    normalize_keys,
    one_of,
)

MAX_OBSTACLES = MAX_UNIT_TYPES = 64
MAX_COOLDOWN_TICKS = 30_000
#: Allows for the rounding of sums of coordinates.
_TOLERANCE = 1e-9

UnitCount = Annotated[Integer, Field(ge=0, le=MAX_TEAM_SIZE)]


class UnitType(Settings):
    #: The hit points that the unit starts with, and can be healed up to.
    max_hp: Length
    #: The distance that the unit moves in one second.
    speed: Length
    #: The largest distance between centres at which the unit can attack or heal.
    range: Length
    #: The number of ticks that the unit waits after it attacks or heals.
    cooldown_ticks: Annotated[Count, Field(le=MAX_COOLDOWN_TICKS)]
    #: The hit points that one attack removes.
    damage: Offset = 0.0
    #: The hit points that one use of healing restores. A unit can heal its allies, but not itself.
    healing: Offset = 0.0
    #: The distance within which the unit sees others. It must be at least `range`. By default it is
    #: unlimited.
    sight_range: Length | None = None
    #: The unit's size in collisions. With 0, it passes through other units.
    radius: Offset = 0.0
    #: The unit's shape in images, and the distance that the `spacing` of a profile keeps.
    role: Annotated[str, one_of("role", ROLES)] = "ranged_dps"

    @model_validator(mode="after")
    def _check_sight_range(self) -> Self:
        if self.sight_range is not None and self.sight_range < self.range:
            raise InputError(
                f"sight_range must be at least range={self.range:g}; got {self.sight_range:g}."
            )
        return self


class Area(Settings):
    """A rectangle whose top-left corner is (`x`, `y`). By default it is a point."""

    #: The position of the rectangle's left edge.
    x: Offset
    #: The position of the rectangle's top edge.
    y: Offset
    #: The horizontal size of the rectangle.
    width: Offset = 0.0
    #: The vertical size of the rectangle.
    height: Offset = 0.0

    def overlaps(self, other: "Area", margin: float) -> bool:
        return (
            other.x - margin <= self.x + self.width
            and self.x <= other.x + other.width + margin
            and other.y - margin <= self.y + self.height
            and self.y <= other.y + other.height + margin
        )


class Obstacle(Area):
    width: Length
    height: Length


class Zone(Settings):
    #: The horizontal position of the zone's centre.
    x: Offset
    #: The vertical position of the zone's centre.
    y: Offset
    #: The radius of the zone.
    radius: Length
    #: A team wins once it has been alone in the zone for this many ticks in total.
    ticks_to_win: Annotated[Count, Field(le=1 << 30)]


class RandomUnits(Settings):
    #: The smallest number of units that are added.
    min_count: UnitCount
    #: The largest number of units that are added.
    max_count: UnitCount
    #: The relative probability of each unit type, by name.
    weights: dict[Name, Offset]

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.min_count > self.max_count:
            raise InputError(f"min_count={self.min_count} exceeds max_count={self.max_count}.")
        if not any(self.weights.values()):
            raise InputError("weights: at least one unit type must have a positive weight.")
        return self


class Team(Settings):
    #: The type of each unit, as a name from `unit_types`.
    units: Annotated[list[Name], Field(max_length=MAX_TEAM_SIZE)] = Field([])
    #: Further units, whose number and types are sampled for each episode.
    random_units: RandomUnits | None = None
    #: The rectangles in which units start, at a random position. The units take them in turn. One
    #: without a width and a height is a point.
    spawn_areas: Annotated[list[Area], Field(max_length=MAX_TEAM_SIZE)] = Field([])

    @property
    def size_range(self) -> tuple[int, int]:
        count, random = len(self.units), self.random_units
        return (count + random.min_count, count + random.max_count) if random else (count, count)


class BattleScenario(BaseScenario):
    config_schema_version: SchemaVersion = "1.0"
    #: The kinds of unit, by name.
    unit_types: Annotated[dict[Name, UnitType], Field(min_length=1, max_length=MAX_UNIT_TYPES)]
    #: The units of the first team, and where they start.
    team0: Team
    #: The units of the second team, and where they start. By default it has the same units as
    #: `team0` in each episode, and the reflection of its spawn areas.
    team1: Team = Field(default_factory=Team)
    #: Rectangles that block movement and attacks, but not sight.
    obstacles: Annotated[list[Obstacle], Field(max_length=MAX_OBSTACLES)] = Field([])
    #: A circle that a team can hold to win.
    zone: Zone | None = None

    @property
    def agent_ids(self) -> list[str]:
        return self.team(0) + self.team(1)

    @property
    def copies_units(self) -> bool:
        return not self.team1.units and self.team1.random_units is None

    @property
    def max_radius(self) -> float:
        return max(unit_type.radius for unit_type in self.unit_types.values())

    def team(self, team_id: int) -> list[str]:
        _, max_size = self.resolve_team(team_id).size_range
        return [f"team{team_id}_unit_{index}" for index in range(max_size)]

    def resolve_team(self, team_id: int) -> Team:
        """Return the team with the defaults of `team1` filled in."""
        if team_id == 0:
            return self.team0
        spawn_areas = self.team1.spawn_areas or [
            area.model_copy(update={"x": self.arena_width - (area.x + area.width)})
            for area in self.team0.spawn_areas
        ]
        team = self.team0 if self.copies_units else self.team1
        return team.model_copy(update={"spawn_areas": spawn_areas})

    def find_asymmetry(self) -> str | None:
        """Return the key of a zone or an obstacle whose left-right reflection is not in the map."""
        if self.zone and abs(2 * self.zone.x - self.arena_width) > _TOLERANCE:
            return "zone"
        boxes = np.array([(area.x, area.y, area.width, area.height) for area in self.obstacles])
        for index, (x, y, width, height) in enumerate(boxes):
            errors = np.abs(boxes - (self.arena_width - x - width, y, width, height))
            if errors.max(1).min() > _TOLERANCE:
                return f"obstacles[{index}]"
        return None

    @model_validator(mode="before")
    @classmethod
    def _reject_combat_scenario(cls, content: Any) -> Any:
        if isinstance(content, dict) and "teams" in content:
            raise InputError("teams: is a key of Combat scenarios. Battle has `team0` and `team1`.")
        return content

    @model_validator(mode="after")
    def _check_references_and_geometry(self) -> Self:
        names: dict[str, str] = {}
        for name in self.unit_types:
            if (other := names.setdefault(normalize_name(name), name)) != name:
                raise InputError(f"unit_types: {name!r} is a second spelling of {other!r}.")
        for index, obstacle in enumerate(self.obstacles):
            self._check_inside_arena(f"obstacles[{index}]", obstacle)
        if self.zone:
            center = Area(x=self.zone.x, y=self.zone.y)
            self._check_inside_arena("zone", center)
            self._check_unobstructed("zone", center)
        for team_id, team in enumerate((self.team0, self.team1)):
            with prefix_errors(f"team{team_id}.units"):
                team.units = [match_choice("unit type", n, self.unit_types) for n in team.units]
            if random := team.random_units:
                with prefix_errors(f"team{team_id}.random_units.weights"):
                    random.weights = normalize_keys("unit type", random.weights, self.unit_types)
            self._check_team(f"team{team_id}", self.resolve_team(team_id))
        return self

    def _check_team(self, key: str, team: Team) -> None:
        min_size, max_size = team.size_range
        if min_size < 1 or max_size > MAX_TEAM_SIZE:
            raise InputError(
                f"{key}: `units` and `random_units` must total 1 to {MAX_TEAM_SIZE} units; "
                f"got {min_size} to {max_size}."
            )
        if not team.spawn_areas:
            raise InputError(f"{key}.spawn_areas: is required.")
        for index, area in enumerate(team.spawn_areas):
            self._check_inside_arena(f"{key}.spawn_areas[{index}]", area)
            self._check_unobstructed(f"{key}.spawn_areas[{index}]", area)

    def _check_inside_arena(self, key: str, area: Area) -> None:
        right, bottom = area.x + area.width, area.y + area.height
        if max(right - self.arena_width, bottom - self.arena_height) > _TOLERANCE:
            raise InputError(
                f"{key}: [{right:g}, {bottom:g}] is outside the "
                f"{self.arena_width:g} x {self.arena_height:g} arena."
            )

    def _check_unobstructed(self, key: str, area: Area) -> None:
        for index, obstacle in enumerate(self.obstacles):
            if area.overlaps(obstacle, self.max_radius):
                raise InputError(
                    f"{key}: [{area.x:g}, {area.y:g}] must be farther from obstacles[{index}] "
                    f"than the largest unit radius, {self.max_radius:g}."
                )
