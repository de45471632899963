"""The schema of balance files."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from combatrl.evaluation.episodes import MAX_EPISODES
from combatrl.games.battle.scenario import MAX_UNIT_TYPES
from combatrl.games.combat.scenario import MAX_TEAM_SIZE
from combatrl.validation.errors import InputError
from combatrl.validation.settings import Count, Name, Number, Seed, Settings

MAX_TEAMS, MAX_POLICIES, MAX_SWEEP_VALUES, MAX_SWEEP_OPPONENTS = 128, 16, 200, 8

Units = Annotated[list[Name], Field(min_length=1, max_length=MAX_TEAM_SIZE)]


class AllTeams(Settings):
    """Every team of one size."""

    #: The number of units in each team.
    size: Annotated[Count, Field(le=MAX_TEAM_SIZE)]
    #: The unit types to choose from. The default is every type of the scenario.
    unit_types: Annotated[list[Name], Field(min_length=1, max_length=MAX_UNIT_TYPES)] | None = None


class StatSweep(Settings):
    """One number of the scenario, and the values to play it at."""

    #: A dotted path in the scenario, such as `unit_types.knight.damage` or `obstacles.0.width`.
    key: Name
    #: The values to play, in any order.
    values: Annotated[list[Number], Field(min_length=2, max_length=MAX_SWEEP_VALUES)]

    @model_validator(mode="after")
    def _sort_values(self) -> Self:
        self.values.sort()
        if repeated := [value for value in self.values if self.values.count(value) > 1]:
            raise InputError(f"values: {repeated[0]:g} is listed twice.")
        return self


class BalanceSettings(Settings):
    """A balance study of `combatrl/Battle-v0`."""

    #: A Battle env file, or a map of its keys. The default is battle_5v5.yaml.
    env_config: Annotated[
        dict[str, Any],
        BeforeValidator(
            lambda value: {"env_file": value} if isinstance(value, str) else value,
            json_schema_input_type=str | dict[str, Any],
        ),
    ] = Field({})
    #: Overrides of the env's scenario, such as `unit_types: {knight: {damage: 30}}`.
    scenario: dict[str, Any] = Field({})
    #: The teams to compare. Each name maps to a list of unit types.
    teams: Annotated[dict[Name, Units], Field(max_length=MAX_TEAMS)] = Field({})
    #: Compare every team of one size, instead of listing `teams`.
    all_teams: AllTeams | None = None
    #: Play the first of `teams` against each of the others, at each value of a scenario key.
    sweep: StatSweep | None = None
    #: Bots, profiles and run directories. The study is repeated with each on both teams.
    policies: Annotated[
        list[str],
        BeforeValidator(
            lambda value: [value] if isinstance(value, str) else value,
            json_schema_input_type=str | list[str],
        ),
        Field(min_length=1),
    ] = Field(["focus_fire"])
    #: The number of seeds for each pair of teams. Each seed is played from both sides.
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 400
    #: The first seed. The others count up.
    seed: Seed = 1000

    @model_validator(mode="after")
    def _check_teams(self) -> Self:
        if bool(self.teams) == bool(self.all_teams):
            raise InputError(
                "exactly one of `teams` and `all_teams` is required, as in `all_teams: {size: 5}`."
            )
        if self.sweep and not 1 <= len(self.teams) <= MAX_SWEEP_OPPONENTS + 1:
            raise InputError(
                f"sweep: requires 1 to {MAX_SWEEP_OPPONENTS + 1} teams under `teams`; "
                f"got {len(self.teams)}."
            )
        return self
