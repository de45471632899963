"""The env file of `combatrl/Battle-v0`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationInfo, model_validator

from combatrl.envs.config.combat_teams import UnitsConfig
from combatrl.envs.config.seat_map import LEARNER, SeatMap
from combatrl.games.battle import observations
from combatrl.games.battle.bots import POLICY_NAMES
from combatrl.games.battle.game import BattleGame
from combatrl.games.battle.labels import UNIT_LABELS
from combatrl.games.battle.scenario import BattleScenario, UnitCount
from combatrl.games.battle.state import BattleSetup
from combatrl.games.combat.labels import list_label_names
from combatrl.games.combat.scenario import Length
from combatrl.games.entity_layout import EntityLayout, SideMirror
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.settings import merge_settings, require_mapping

_PATH_KEY = "simulation_config_path"


class BattleConfig(UnitsConfig):
    """`scenario` is a whole scenario, or overrides of the file `simulation_config_path`."""

    game_class = BattleGame
    game_name = "battle"
    default_file: ClassVar[str] = "configs/env/battle_5v5.yaml"

    #: The units and the arena. Give a whole scenario, or keys that override those of
    #: `simulation_config_path`. Mappings are merged, and lists are replaced.
    scenario: BattleScenario
    #: How many of the nearest allies a unit observes. By default it observes all of them.
    ally_slots: UnitCount | None = None
    #: How many of the nearest enemies a unit observes. By default it observes all of them.
    enemy_slots: Annotated[UnitCount, Field(ge=1)] | None = None
    #: The distance that is observed as 1.
    length_scale: Length = 16.0
    #: The number of hit points that is observed as 1.
    hp_scale: Length = 150.0

    @classmethod
    def get_builtin_policy_names(cls) -> Sequence[str]:
        return POLICY_NAMES

    @classmethod
    def apply_overrides(
        cls, base: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        content = super().apply_overrides(base, overrides)
        if _PATH_KEY in base and "env_file" not in overrides:
            content.setdefault(_PATH_KEY, base[_PATH_KEY])
        return content

    @property
    def default_seats(self) -> SeatMap:
        return {"team0_*": {LEARNER: 1.0}, "team1_*": {"focus_fire": 1.0}}

    @property
    def label_names(self) -> tuple[str, ...]:
        return list_label_names(self.all_agent_ids, UNIT_LABELS)

    @property
    def game_features(self) -> tuple[str, ...]:
        return observations.list_feature_names(*self._get_slot_counts())

    @property
    def action_names(self) -> tuple[str, ...]:
        return observations.list_action_names(*self._get_slot_counts())

    @property
    def entity_layout(self) -> EntityLayout:
        return observations.build_entity_layout(*self._get_slot_counts(), len(self.feature_names))

    @property
    def side_mirror(self) -> SideMirror:
        counts = len(self.feature_names), len(self.action_names)
        return observations.build_side_mirror(self.game_features, *counts)

    def require_symmetric_map(self) -> None:
        if key := self.scenario.find_asymmetry():
            raise InputError(
                f"mirror_sides: needs a map that is symmetric about x = "
                f"{self.scenario.arena_width / 2:g}, and scenario.{key} has no reflection."
            )

    @property
    def observation_encoding(self) -> dict[str, str]:
        return {"length_scale": str(self.length_scale), "hp_scale": str(self.hp_scale)}

    def find_similar_agents(self, agent_id: str) -> list[str]:
        """Any unit's policy can control any other. Teammates come first."""
        first, second = sorted(self.team_agent_ids, key=lambda team: agent_id not in team)
        return first + second

    def _get_slot_counts(self) -> tuple[int, int]:
        max_team_size = max(map(len, self.team_agent_ids))
        ally_slots = max_team_size - 1 if self.ally_slots is None else self.ally_slots
        return ally_slots, self.enemy_slots or max_team_size

    def _create_rules(self) -> BattleSetup:
        ticks, slot_counts = self.decision_interval_ticks, self._get_slot_counts()
        return BattleSetup(self.scenario, ticks, *slot_counts, self.length_scale, self.hp_scale)

    @model_validator(mode="before")
    @classmethod
    def _read_scenario(cls, content: Any, info: ValidationInfo) -> Any:
        if not isinstance(content, Mapping):
            return content
        if "unit_types" in content:
            raise InputError(
                f"unit_types: is a key of the scenario. Put it under `scenario`, or name a "
                f"scenario file in `{_PATH_KEY}`, as {cls.default_file} does."
            )
        if (path := content.get(_PATH_KEY)) is None:
            return content
        with prefix_errors(_PATH_KEY):
            base = BattleScenario.load(str(path), (info.context or {}).get("search_paths", ()))
        overrides = require_mapping("scenario", content.get("scenario") or {})
        scenario = merge_settings(base.model_dump(), overrides)
        return {**content, _PATH_KEY: str(path), "scenario": scenario}

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        self._resolve_objective_and_seats()
        return self
