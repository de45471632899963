"""Runs episodes with the game's metrics recorder, and builds a table with one row per episode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from combatrl.arena.arena import Arena, FinishedEpisodes
from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.episodes import EpisodeHook, run_episodes
from combatrl.evaluation.monitor_tracker import MonitorTracker
from combatrl.evaluation.summary import compute_result_columns, summarize_episodes

SELF_OPPONENT, OPPONENT_SEPARATOR = "itself", " + "
#: The precision of behaviour metrics, which limits the size of the saved tables.
_DECIMALS = 6


class EpisodeTable(NamedTuple):
    summary: dict[str, Any]
    rows: pd.DataFrame
    #: The numeric columns that the game's `MetricsRecorder` produced.
    behaviour_columns: list[str]
    #: `MetricsRecorder.visits`, summed over the batches.
    visits: np.ndarray | None


def build_episode_table(
    config: EnvConfig,
    assignment: PolicyAssignment,
    seeds: np.ndarray,
    component_names: Sequence[str] = (),
) -> EpisodeTable:
    """Run one episode per seed and tabulate it. Each value is a mean over the evaluated agents.

    A reward component in `component_names` that the env lacks gets a column of zeros.
    """
    hook = _TableHook(config, component_names)
    summary = summarize_episodes(
        config, assignment, seeds, run_episodes(config, assignment, seeds, [hook])
    )
    rows = pd.concat(hook.batch_tables, ignore_index=True)
    return EpisodeTable(summary, rows, hook.behaviour_columns, hook.visits)


class _TableHook(EpisodeHook):
    def __init__(self, config: EnvConfig, component_names: Sequence[str]) -> None:
        self._config, self._component_names = config, component_names
        self.batch_tables: list[pd.DataFrame] = []
        self.behaviour_columns: list[str] = []
        self.visits: Any = None

    def on_batch_start(self, arena: Arena) -> None:
        self._recorder = arena.game.metrics_recorder_class(arena.game, len(arena.agent_ids))
        self._tracker = MonitorTracker(arena) if arena.monitors else None

    def on_step(self, arena: Arena, was_running: np.ndarray) -> None:
        self._recorder.add_step(was_running)
        if self._tracker:
            self._tracker.add_step()

    def on_batch_end(self, arena: Arena, episodes: FinishedEpisodes) -> None:
        components = dict.fromkeys(self._component_names, np.zeros(arena.num_envs))
        components |= dict(zip(arena.component_names, episodes.components.mean(1).T, strict=True))
        metrics = {
            name: _average_over_agents(values)
            for name, values in self._recorder.compute_metrics().items()
        }
        columns = {
            "seed": episodes.seeds,
            "opponent": _label_opponents(self._config, arena.seating, episodes.seating),
            **compute_result_columns(self._config, episodes),
            **{f"reward/{name}": values for name, values in components.items()},
            **metrics,
            **(self._tracker.build_columns() if self._tracker else {}),
        }
        self.batch_tables.append(pd.DataFrame(columns))
        self.behaviour_columns = [name for name in metrics if metrics[name].dtype != object]
        visits = self._recorder.visits
        self.visits = visits if self.visits is None else self.visits + visits


def _label_opponents(
    config: EnvConfig, assignment: PolicyAssignment, player_indices: np.ndarray
) -> np.ndarray:
    """Name each episode's opposing team or, without teams, its agents that are not evaluated."""
    ego_team = next(side for side in config.team_agent_ids if assignment.agent_ids[0] in side)
    ego_ids = ego_team if len(config.team_agent_ids) > 1 else list(assignment.agent_ids)
    opponent_ids = [agent for agent in assignment.all_agent_ids if agent not in ego_ids]
    opponent_indices = [assignment.all_agent_ids.index(agent) for agent in opponent_ids]
    lineups, inverse = np.unique(player_indices[:, opponent_indices], return_inverse=True, axis=0)
    opponents = [player for agent in opponent_ids for player in assignment.candidates[agent]]
    labels = {player: _label_player(config, player, opponents) for player in opponents}
    lineup_labels = [
        OPPONENT_SEPARATOR.join(sorted({labels[assignment.players[index]] for index in lineup}))
        for lineup in lineups
    ]
    return np.array([label or SELF_OPPONENT for label in lineup_labels], object)[inverse]


def _label_player(config: EnvConfig, player: Player, players: Sequence[Player]) -> str:
    """Return `player.name`, qualified if a different policy in `players` has the same name."""
    same_name_players = [other for other in players if other.name == player.name]
    if any(other.script != player.script for other in same_name_players):
        # Profile files may share a `profile_id`, and `profiles` holds them by path.
        for path, profile in getattr(config, "profiles", {}).items():
            if profile == getattr(player.script, "profile", None):
                return f"{player.name} ({path})"
    if player.samples and not all(other.samples for other in same_name_players):
        return f"{player.name} (sampled)"
    return player.name


def _average_over_agents(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2:
        counts = (~np.isnan(values)).sum(1)
        values = np.nansum(values, 1) / np.where(counts, counts, np.nan)
    return values.round(_DECIMALS) if values.dtype == float else values
