"""A read-only view of one Battle episode."""

from typing import Any

from combatrl.games.battle.scenario import BattleScenario
from combatrl.games.combat.actions import ATTACK
from combatrl.games.combat.episode_view import EpisodeView


class BattleView(EpisodeView):
    scenario: BattleScenario

    @property
    def agents(self) -> dict[str, dict[str, Any]]:
        """Omits the units that are absent from this episode."""
        type_names = list(self.scenario.unit_types)
        return {
            agent_id: agent | {"unit_type": type_names[unit["type_index"]]}
            for (agent_id, agent), unit in zip(super().agents.items(), self.units, strict=True)
            if unit["present"]
        }

    @property
    def scoreboard(self) -> dict[str, Any]:
        if self.scenario.zone is None:
            return super().scoreboard
        scores = {f"team{team}_zone_score": self._get_field(f"score_{team}") for team in (0, 1)}
        return super().scoreboard | scores

    def format_actions(self) -> dict[str, str]:
        """Name the target, because `actions` has one name for every target action."""
        return {
            agent_id: f"TARGET {self.get_agent_id(unit['intent'])}"
            if unit["action"] == ATTACK
            else name
            for (agent_id, name), unit in zip(self.actions.items(), self.units, strict=True)
        }

    def dump_scenario(self) -> dict[str, Any]:
        """The first frame of a replay holds the sampled units and their positions."""
        return self.scenario.model_dump(mode="json")
