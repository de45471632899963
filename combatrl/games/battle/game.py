"""Battle's `Game` implementation."""

from itertools import compress

import numpy as np

from combatrl.games.battle.batch import BattleBatch
from combatrl.games.battle.episode_view import BattleView
from combatrl.games.battle.metrics_recorder import BattleMetricsRecorder
from combatrl.games.combat.drawing import draw_units
from combatrl.games.combat.replay import CombatReplay


class BattleGame(BattleBatch):
    """Adds rendering, replays and behavior metrics to `BattleBatch`."""

    metrics_recorder_class = BattleMetricsRecorder

    def draw(self, env_index: int) -> np.ndarray:
        view = BattleView(self, env_index)
        units, agents = view.units, list(view.agents.values())
        has_hit = ((units["hit_count"] > 0) | (units["healing_done"] > 0))[units["present"]]
        hits = [(unit["agent_id"], unit["current_target_id"]) for unit in compress(agents, has_hit)]
        caption = f"tick {view.tick}  {view.terminal_reason or ''}"
        return draw_units(view.dump_scenario(), agents, hits, view.scoreboard, caption)

    def create_replay(self) -> CombatReplay:
        return CombatReplay(BattleView(self))
