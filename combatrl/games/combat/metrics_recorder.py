"""The behavior metrics of combat."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from combatrl.games.combat.actions import ATTACK, NO_OP
from combatrl.games.combat.batch import UnitBatch
from combatrl.games.combat.counters import COUNTERS, count_frames, count_steps
from combatrl.games.combat.event_log import EVENT
from combatrl.games.combat.state import NO_UNIT, TERMINAL_REASONS
from combatrl.games.metrics_recorder import MetricsRecorder, divide_counts
from combatrl.system.formatting import format_percent

_MAP_CELLS = 50
_REPEATED_ACTION_THRESHOLD = 0.95
_EDGE_OCCUPANCY_THRESHOLD = 0.6
_MIN_WIN_RATE = 0.05
_SURVIVAL_THRESHOLD = 0.1


class CombatMetricsRecorder(MetricsRecorder):
    titles: ClassVar[Mapping[str, str]] = {
        "damage_dealt": "Damage dealt",
        "damage_taken": "Damage taken",
        "eliminations": "Eliminations",
        "successful_attacks": "Strikes landed",
        "survival_ticks": "Ticks survived",
        "ally_survival_ticks": "Ticks that allies survived",
        "damage_per_survival_tick": "Damage for each tick alive",
        "final_hp": "Health at the end",
        "avg_distance_to_nearest_enemy": "Distance to the nearest enemy",
        "avg_distance_to_ally": "Distance to the nearest ally",
        "cohesion_score": "Cohesion",
        "time_in_attack_range_rate": "Time with an enemy in range",
        "time_in_enemy_threat_range_rate": "Time in an enemy's range",
        "center_control_rate": "Time in the centre",
        "edge_occupancy_rate": "Time at a wall",
        "retreat_action_rate": "Moves away from the enemy",
        "low_hp_chase_rate": "Moves towards a weak enemy",
        "invalid_action_rate": "Invalid actions",
        "shared_target_rate": "Attacks on an ally's target",
        "ally_peel_rate": "Attacks that defend an ally",
    }
    _game: UnitBatch

    def __init__(self, game: UnitBatch, num_agents: int) -> None:
        super().__init__(game, num_agents)
        scenario = game.scenario
        self._arena_size = scenario.arena_height, scenario.arena_width
        shape = [math.ceil(_MAP_CELLS * side / max(self._arena_size)) for side in self._arena_size]
        self.visits = np.zeros(shape, np.int64)
        self._agent_indices = game.controlled_indices[:num_agents].copy()
        self._counters = np.zeros((game.num_envs, num_agents), COUNTERS)
        self._frame_counts = np.zeros(game.num_envs, np.int64)
        # The initial state counts as one frame and one event.
        self._event_counts = np.ones(game.num_envs, np.int64)
        self._current_state = game.world, game.episode_records, game.units
        self._previous_state = game.episode_records.copy(), game.units.copy(), np.zeros(0, EVENT)
        self._threats = np.zeros(num_agents, np.int64)
        self._add_frame(np.ones(game.num_envs, bool))

    def add_step(self, was_running: np.ndarray) -> None:
        self._count_step(was_running)
        self._event_counts += was_running * self._game.episode_records["event_count"]
        self._add_frame(was_running)

    def compute_metrics(self) -> dict[str, np.ndarray]:
        counters = self._counters
        episodes = self._game.episode_records
        units = self._game.units[:, self._agent_indices]
        frames = counters["frames"]
        actions = self._action_counts.sum(2)
        attacks = self._action_counts[..., ATTACK]
        ally_distance = divide_counts(
            counters["ally_distance_sum"], counters["ally_frames"], math.nan
        )
        at_edge = divide_counts(counters["at_edge"], frames)
        return {
            "damage_dealt": counters["damage_dealt"],
            "damage_taken": counters["damage_taken"],
            "eliminations": counters["kills"],
            "deaths": ~units["alive"],
            "successful_attacks": counters["hit_count"],
            "survival_ticks": counters["last_live_tick"],
            "ally_survival_ticks": counters["ally_ticks"],
            "damage_per_survival_tick": counters["damage_dealt"]
            / np.maximum(counters["last_live_tick"], 1),
            "controlled_agent_died": ~units["alive"],
            "final_hp": units["hp"],
            "final_hp_norm": units["hp"] / units["max_hp"],
            "avg_distance_to_nearest_enemy": divide_counts(
                counters["enemy_distance_sum"], counters["enemy_frames"]
            ),
            "avg_distance_to_ally": ally_distance,
            "cohesion_score": 1 - ally_distance / math.hypot(*self._arena_size),
            "time_in_attack_range_rate": divide_counts(counters["in_range"], frames),
            "time_in_enemy_threat_range_rate": divide_counts(counters["threatened"], frames),
            "center_control_rate": divide_counts(counters["center_frames"], frames),
            "edge_occupancy_rate": at_edge,
            "attack_attempts": attacks,
            "attack_action_rate": divide_counts(attacks, actions),
            "no_op_rate": divide_counts(self._action_counts[..., NO_OP], actions),
            "retreat_action_rate": divide_counts(counters["retreats"], actions),
            "low_hp_chase_rate": divide_counts(counters["low_hp_chases"], actions),
            "invalid_action_rate": divide_counts(counters["invalid"], episodes["tick"][:, None]),
            "shared_target_rate": divide_counts(counters["shared_targets"], attacks, math.nan),
            "ally_peel_rate": divide_counts(counters["ally_defenses"], attacks, math.nan),
            "teamwork_intent_evidence_rate": divide_counts(counters["attack_intents"], attacks),
            **super().compute_metrics(),
            # Maxima over agents, because a team mean would mask one degenerate agent.
            "top_action_rate": divide_counts(self._action_counts.max(2), actions).max(1),
            "top_edge_occupancy_rate": at_edge.max(1),
            "draw_or_timeout": episodes["winner"] == NO_UNIT,
            "terminal_reason": np.array(TERMINAL_REASONS, object)[episodes["status"]],
            "winner_team_id": np.array([0, 1, None], object)[episodes["winner"]],
            "controlled_team_id": units["team"][:, 0].astype(object),
            "frame_count": self._frame_counts,
            "event_count": self._event_counts,
            "first_tick": np.zeros_like(self._frame_counts),
            "final_tick": episodes["tick"],
        }

    @staticmethod
    def list_warnings(means: Mapping[str, float]) -> list[str]:
        flags = []
        if (action_rate := means["top_action_rate"]) >= _REPEATED_ACTION_THRESHOLD:
            flags.append(
                "It repeats one action: "
                f"{format_percent(action_rate, 0)} of an agent's actions are equal."
            )
        if (edge_rate := means["top_edge_occupancy_rate"]) >= _EDGE_OCCUPANCY_THRESHOLD:
            flags.append(
                "It camps at a wall: "
                f"an agent is at an edge in {format_percent(edge_rate, 0)} of frames."
            )
        win_rate, alive_win_rate = means["win"], means.get("win_alive", means["win"])
        if win_rate >= _MIN_WIN_RATE and alive_win_rate <= _SURVIVAL_THRESHOLD * win_rate:
            death_rate = 1 - alive_win_rate / win_rate
            flags.append(
                "It wins only by dying: "
                f"the agent is dead in {format_percent(death_rate, 0)} of wins."
            )
        return flags

    def _count_step(self, was_running: np.ndarray) -> None:
        counts = self._agent_indices, self._counters, self._action_counts, self._threats
        count_steps(was_running, *self._current_state, *self._previous_state, *counts)

    def _add_frame(self, was_running: np.ndarray) -> None:
        assert self.visits is not None
        count_frames(
            was_running, *self._current_state, self._agent_indices, self._counters, self.visits
        )
        self._frame_counts += was_running
