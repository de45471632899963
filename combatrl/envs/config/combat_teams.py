"""The config of `combatrl/CombatTeams-v0`, and the bases that Combat and Battle share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationInfo, model_validator

from combatrl.arena.assignment import Player
from combatrl.arena.objective import Objective
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.objective_definitions import ObjectiveDefinition
from combatrl.envs.config.seat_map import LEARNER, SeatMap
from combatrl.games.combat.entities import build_entity_layout, build_side_mirror
from combatrl.games.combat.game import CombatGame
from combatrl.games.combat.labels import list_label_names
from combatrl.games.combat.observations import list_feature_names
from combatrl.games.combat.profiles import Profile, ProfileRegistry
from combatrl.games.combat.scenario import BaseScenario, Scenario, SpawnRandomization
from combatrl.games.combat.scripts import POLICY_NAMES, Script
from combatrl.games.combat.state import Setup
from combatrl.games.entity_layout import EntityLayout, SideMirror
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.settings import Count, SchemaVersion

MAX_DECISION_INTERVAL = 1000


class UnitsConfig(EnvConfig):
    """The keys that Combat and Battle share."""

    exclusive_keys = ("simulation_config_path", "scenario")
    _default_script: ClassVar[Script] = Script()

    #: The scenario file, which describes the units and the arena. This key or `scenario` is
    #: required.
    simulation_config_path: Annotated[str | None, Field(exclude=True)] = None
    #: The units and the arena, written here instead of in the file `simulation_config_path`.
    scenario: BaseScenario
    #: Your own behaviour profiles, by name. A profile adjusts how a scripted policy plays.
    profiles: dict[str, Profile] = Field({})
    #: The number of simulation ticks in one env step. Each action is repeated for that long.
    decision_interval_ticks: Annotated[Count, Field(le=MAX_DECISION_INTERVAL)] = 4

    @property
    def team_agent_ids(self) -> list[list[str]]:
        return [team for team in map(self.scenario.team, (0, 1)) if team]

    @property
    def all_agent_ids(self) -> Sequence[str]:
        return self.scenario.agent_ids

    @property
    def mirrored_agent_ids(self) -> Sequence[str]:
        return self.scenario.team(1)

    def create_scripted_player(self, policy_id: str, profile: str | None = None) -> Player:
        profile_registry = ProfileRegistry(self._search_paths, self.profiles)
        script = Script.parse(policy_id, profile_registry, profile, self.policy_names)
        return self._create_player(script.policy_id, script.policy, script)

    def _build_objective(self, definition: ObjectiveDefinition) -> Objective:
        """Each unit observes only its own monitor, so a policy is independent of others' goals."""
        goals = definition.compile_goals(self.all_agent_ids, self.atom_names)
        view: Any = "own" if self.temporally_extended else "none"
        return Objective(goals, self.scenario.count_steps(self.decision_interval_ticks), view)


class CombatConfig(UnitsConfig):
    """The combat keys that are independent of the policy assignment."""

    game_class = CombatGame
    game_name = "combat"

    scenario: Scenario
    #: Varies the start of each episode. The offsets shift each team as a block, inside the arena.
    spawn_randomization: SpawnRandomization | None = None
    #: The version of the observation layout, which is `"1.0"`.
    observation_schema_version: SchemaVersion
    #: The version of the action list, which is `"1.0"`.
    action_schema_version: SchemaVersion

    @classmethod
    def get_builtin_policy_names(cls) -> Sequence[str]:
        return POLICY_NAMES

    @property
    def label_names(self) -> tuple[str, ...]:
        return list_label_names(self.all_agent_ids)

    @property
    def game_features(self) -> tuple[str, ...]:
        setup = self._create_rules()
        return list_feature_names(setup.ally_slots, setup.enemy_slots)

    @property
    def entity_layout(self) -> EntityLayout:
        setup = self._create_rules()
        return build_entity_layout(setup.ally_slots, setup.enemy_slots, len(self.feature_names))

    @property
    def side_mirror(self) -> SideMirror:
        return build_side_mirror(self.feature_names, self.game_features)

    def find_similar_agents(self, agent_id: str) -> list[str]:
        """Return the units with the same role, starting with those of equal rank in each team."""
        roles = {agent.agent_id: agent.role for agent in self.scenario.agents}
        same_role = [
            [other for other in team if roles[other] == roles[agent_id]]
            for team in self.team_agent_ids
        ]
        rank = next(team.index(agent_id) for team in same_role if agent_id in team)
        return [*(team[rank] for team in same_role if rank < len(team)), *chain(*same_role)]

    def _create_rules(self) -> Setup:
        randomization = self.spawn_randomization or SpawnRandomization()
        return Setup(self.scenario, randomization, self.decision_interval_ticks)

    @model_validator(mode="before")
    @classmethod
    def _read_scenario(cls, content: Any, info: ValidationInfo) -> Any:
        if not isinstance(content, Mapping):
            return content
        if "teams" in content:
            raise InputError(
                "this is a scenario. An env file names it in `simulation_config_path`, "
                f"as {cls.default_file} does."
            )
        path = content.get("simulation_config_path")
        if path is None:
            cls._check_keys(content)  # type: ignore[operator]
            if "scenario" not in content:
                raise InputError("simulation_config_path: is required.")
            return content
        with prefix_errors("simulation_config_path"):
            if "scenario" in content:
                raise InputError("give this key or `scenario`, not both.")
            scenario = Scenario.load(str(path), (info.context or {}).get("search_paths", ()))
        return {**content, "simulation_config_path": str(path), "scenario": scenario}


class CombatTeamsConfig(CombatConfig):
    """Every unit sees every other. Up to 2v2, observations are those of `combatrl/Combat-v0`."""

    default_file: ClassVar[str] = "configs/env/teams_2v2.yaml"

    observation_schema_version: SchemaVersion = "1.0"
    action_schema_version: SchemaVersion = "1.0"

    @property
    def default_seats(self) -> SeatMap:
        return {
            agent.agent_id: {f"{LEARNER}:team{agent.team_id}": 1.0}
            for agent in self.scenario.agents
        }

    def _create_rules(self) -> Setup:
        max_team_size = max(2, *map(len, self.team_agent_ids))
        return replace(
            super()._create_rules(), ally_slots=max_team_size - 1, enemy_slots=max_team_size
        )

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        self._resolve_objective_and_seats()
        return self
