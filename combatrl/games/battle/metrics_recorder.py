"""The behavior metrics of Battle: those of combat, with healing and the zone."""

from typing import ClassVar

import numpy as np

from combatrl.games.battle.geometry import is_in_zone
from combatrl.games.combat.actions import ACTION_NAMES, ATTACK
from combatrl.games.combat.batch import UnitBatch
from combatrl.games.combat.counters import count_move, count_results, find_threat_to_ally
from combatrl.games.combat.metrics_recorder import CombatMetricsRecorder
from combatrl.games.metrics_recorder import divide_counts
from combatrl.jit.decorators import kernel, make_record_dtype

#: Target actions are counted by their effect, because a bot selects a unit and not a slot.
_COUNTED_ACTIONS = (*ACTION_NAMES[:ATTACK], "ATTACK", "HEAL")
_HEAL = _COUNTED_ACTIONS.index("HEAL")
_COUNTERS = make_record_dtype(float64="healing_done", int64="zone_steps live_steps")


class BattleMetricsRecorder(CombatMetricsRecorder):
    titles: ClassVar = {
        **CombatMetricsRecorder.titles,
        "healing_done": "Healing done",
        "zone_occupancy_rate": "Time in the zone",
    }

    action_names = _COUNTED_ACTIONS

    def __init__(self, game: UnitBatch, num_agents: int) -> None:
        super().__init__(game, num_agents)
        self._battle_counters = np.zeros((game.num_envs, num_agents), _COUNTERS)

    def compute_metrics(self) -> dict[str, np.ndarray]:
        """Per-agent metrics are NaN for a unit that is absent from its episode."""
        counters = self._battle_counters
        metrics = super().compute_metrics() | {
            "healing_done": counters["healing_done"],
            "zone_occupancy_rate": divide_counts(counters["zone_steps"], counters["live_steps"]),
        }
        is_present = self._game.units["present"][:, self._agent_indices]
        return {
            name: np.where(is_present, values, np.nan) if values.ndim == 2 else values
            for name, values in metrics.items()
        }

    def _count_step(self, was_running: np.ndarray) -> None:
        previous_episodes, previous_units, _ = self._previous_state
        _count_steps(
            was_running,
            *self._current_state,
            previous_episodes,
            previous_units,
            self._agent_indices,
            self._counters,
            self._battle_counters,
            self._action_counts,
        )


@kernel
def _count_steps(
    was_running: np.ndarray,
    worlds: np.ndarray,
    episodes: np.ndarray,
    all_units: np.ndarray,
    previous_episodes: np.ndarray,
    previous_units: np.ndarray,
    agent_indices: np.ndarray,
    all_counters: np.ndarray,
    battle_counters: np.ndarray,
    action_counts: np.ndarray,
) -> None:
    """Count the latest step, then copy the current frame into the `previous_*` arrays."""
    for env_index in range(len(episodes)):
        if not was_running[env_index]:
            continue
        units, units_before = all_units[env_index], previous_units[env_index]
        ticks = episodes[env_index].tick - previous_episodes[env_index].tick
        for column, unit_index in enumerate(agent_indices):
            unit, counters = units[unit_index], all_counters[env_index, column]
            count_results(units, unit_index, ticks, counters)
            if not units_before[unit_index].alive:
                continue
            extra_counters = battle_counters[env_index, column]
            extra_counters.healing_done += unit.healing_done
            extra_counters.zone_steps += is_in_zone(worlds[0], unit)
            extra_counters.live_steps += 1
            if unit.action != ATTACK:
                action_counts[env_index, column, unit.action] += ticks
                count_move(units_before, unit_index, unit.action, ticks, counters)
                continue
            is_attack = units[unit.intent].team != unit.team
            action_counts[env_index, column, ATTACK if is_attack else _HEAL] += ticks
            if is_attack:
                counters.attack_intents += ticks
                threat = find_threat_to_ally(units_before, unit_index)
                counters.ally_defenses += ticks * (unit.intent == threat)
                attacker_count = 0
                for index in range(len(units)):
                    other = units[index]
                    attacker_count += (other.team == unit.team) & (other.intent == unit.intent)
                counters.shared_targets += ticks * (attacker_count > 1)
        previous_episodes[env_index] = episodes[env_index]
        for unit_index in range(len(units)):
            units_before[unit_index] = units[unit_index]
