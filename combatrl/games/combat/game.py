"""Combat's `Game` implementation."""

from itertools import compress

import numpy as np

from combatrl.games.combat.batch import CombatBatch
from combatrl.games.combat.drawing import draw_units
from combatrl.games.combat.episode_view import EpisodeView
from combatrl.games.combat.metrics_recorder import CombatMetricsRecorder
from combatrl.games.combat.replay import CombatReplay


class CombatGame(CombatBatch):
    """Adds rendering, replays and behavior metrics to `CombatBatch`."""

    metrics_recorder_class = CombatMetricsRecorder

    def draw(self, env_index: int) -> np.ndarray:
        view = EpisodeView(self, env_index)
        agents = list(view.agents.values())
        attackers = compress(agents, view.units["hit_count"])
        hits = [(agent["agent_id"], agent["current_target_id"]) for agent in attackers]
        caption = f"tick {view.tick}  {view.terminal_reason or ''}"
        return draw_units(self.scenario.model_dump(), agents, hits, view.scoreboard, caption)

    def create_replay(self) -> CombatReplay:
        return CombatReplay(EpisodeView(self))
