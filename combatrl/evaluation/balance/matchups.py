"""Plays the matchups of a balance study, and estimates scores from their results."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from combatrl.arena.assignment import PolicyAssignment
from combatrl.envs.config.seat_map import PlayerLoader
from combatrl.evaluation.balance.study import BalanceStudy
from combatrl.evaluation.episodes import run_episodes
from combatrl.evaluation.metrics import LENGTH, NO_WINNER
from combatrl.evaluation.stats.intervals import compute_rate_interval
from combatrl.evaluation.tables import RowWriter, TableName
from combatrl.evaluation.tournament import SIDES, assign_teams, compute_scores, to_result_columns
from combatrl.jit.threads import use_threads
from combatrl.validation.errors import prefix_errors

#: Wins plus half of the episodes with no winner, as a fraction of all episodes.
SCORE = "score_rate"
Record = dict[str, Any]


class MatchupResult(NamedTuple):
    #: `[seeds]`: 1, 0 or -1 if team 0 won, had no winner or lost.
    outcomes: np.ndarray
    mean_length: float
    #: Whether any two seeds gave different outcomes or lengths.
    depends_on_seed: bool


#: By the names of team 0 and team 1.
MatchupResults = dict[tuple[str, str], MatchupResult]


class MatchupRunner:
    """The constructor loads and validates every policy, before any episode runs."""

    def __init__(self, study: BalanceStudy, entries: Mapping[str, str]) -> None:
        self._study = study
        # An assignment depends only on the team sizes, so matchups of equal sizes share one.
        self._assignments: dict[tuple[str, int, int], PolicyAssignment] = {}
        by_sizes = {self._get_sizes(*matchup): matchup for matchup in study.matchups}
        for sizes, (team0, team1) in by_sizes.items():
            config = study.create_config(team0, team1, study.values[0])
            loader = PlayerLoader(config)
            for policy, entry in entries.items():
                with prefix_errors("policies"):
                    assignment = assign_teams(config, loader, entry, entry)
                self._assignments[policy, *sizes] = assignment

    def get_assignment(self, policy: str, team0: str, team1: str) -> PolicyAssignment:
        return self._assignments[policy, *self._get_sizes(team0, team1)]

    def play_matchups(
        self, policy: str, value: float | None, write_rows: RowWriter | None
    ) -> MatchupResults:
        """Play each matchup on all seeds, with `policy` on both teams."""
        study, results = self._study, {}
        for team0, team1 in study.matchups:
            config = study.create_config(team0, team1, value)
            with use_threads():
                batches = run_episodes(
                    config, self.get_assignment(policy, team0, team1), study.seeds
                )
                columns = [(compute_scores(config, batch), batch.lengths) for batch in batches]
            outcomes, lengths = map(np.concatenate, zip(*columns, strict=True))
            varies = bool(np.ptp(outcomes) or np.ptp(lengths))
            results[team0, team1] = MatchupResult(outcomes, float(lengths.mean()), varies)
            if write_rows:
                keys = {"policy": policy, "team0": team0, "team1": team1, "seed": study.seeds}
                rows = keys | to_result_columns(outcomes) | {"length": lengths}
                write_rows(TableName.EPISODES, rows if value is None else rows | {"value": value})
        return results

    def _get_sizes(self, team0: str, team1: str) -> tuple[int, int]:
        return len(self._study.teams[team0]), len(self._study.teams[team1])


def estimate_score(mean_outcome: float, seed_count: int, test_count: int) -> Record:
    """Return the score with its 95% interval, from the mean of outcomes from -1 to 1.

    `advantage` is 1 or -1 if the score is above or below 50%, jointly with `test_count` such tests,
    and otherwise 0. Episodes with the same seed are not independent, so a seed is one trial.
    """
    score = (float(mean_outcome) + 1) / 2
    low, high = compute_rate_interval(score * seed_count, seed_count, test_count)
    return {
        "value": score,
        "interval": compute_rate_interval(score * seed_count, seed_count),
        "advantage": (low > 0.5) - (high < 0.5),
    }


def summarize_pair(results: MatchupResults, team: str, opponent: str, test_count: int) -> Record:
    """Return the record of `team` from both sides, or of team 0 if `opponent` is the same team."""
    first, second = results[team, opponent], results[opponent, team]
    outcomes = np.stack([first.outcomes, -second.outcomes][: 1 if team == opponent else 2])
    side_scores = ((outcomes.mean(1) + 1) / 2).tolist()
    return {
        SCORE: estimate_score(outcomes.mean(), outcomes.shape[1], test_count),
        "score_by_side": dict(zip(SIDES, side_scores, strict=False)),
        NO_WINNER: float((outcomes == 0).mean()),
        LENGTH: (first.mean_length + second.mean_length) / 2,
    }
