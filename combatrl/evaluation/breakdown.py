"""Aggregates one method's episode tables: outcomes, scores by opponent, and formula results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from combatrl.evaluation.episode_table import OPPONENT_SEPARATOR
from combatrl.evaluation.metrics import get_metric_column, is_rate
from combatrl.evaluation.stats.estimates import Estimate, estimate_score
from combatrl.ltlf import Automaton

_MAX_LINEUPS = 16
_MAX_FAILURES = 8


class Breakdown:
    """Statistics over the episode tables of runs that were evaluated on the same seeds."""

    def __init__(self, runs: Sequence[pd.DataFrame]) -> None:
        self._runs = runs
        strata, self._lineups = pd.factorize(runs[0]["opponent"], sort=True)
        self._lineup_indices = strata
        self._strata = strata * (len(self._lineups) <= _MAX_LINEUPS)

    def estimate_metric(
        self, metric: str, episode_mask: Any = slice(None), column: str | None = None
    ) -> Estimate:
        """Estimate `metric` over `episode_mask`, from `column` or else from its own column."""
        column = column or get_metric_column(metric)
        scores = np.array([run[column].to_numpy(float) for run in self._runs])
        return estimate_score(scores[:, episode_mask], self._strata[episode_mask], is_rate(metric))

    def estimate_by_opponent(self, metric: str) -> dict[str, Any]:
        """Estimate `metric` per opposing lineup or, above `_MAX_LINEUPS` lineups, per player."""
        groups = {lineup: [lineup_index] for lineup_index, lineup in enumerate(self._lineups)}
        if len(groups) > _MAX_LINEUPS:
            groups = {}
            for lineup_index, lineup in enumerate(self._lineups):
                for player in lineup.split(OPPONENT_SEPARATOR):
                    groups.setdefault(f"{player}, with any others", []).append(lineup_index)
        masks = {name: np.isin(self._lineup_indices, groups[name]) for name in sorted(groups)}
        return {
            name: {"matches": int(mask.sum()), **self.estimate_metric(metric, mask).to_dict()}
            for name, mask in masks.items()
        }

    def compute_means(self, columns: Sequence[str]) -> dict[str, float]:
        """Average `columns` over all episodes of all runs, ignoring NaN."""
        sums: Any = sum(run[list(columns)].sum() for run in self._runs)
        counts = sum(run[list(columns)].count() for run in self._runs)
        return (sums / counts).to_dict()

    def summarize_formulas(self, automata: Mapping[str, Automaton]) -> dict[str, Any]:
        return {
            agent: self._summarize_formula(agent, automaton)
            for agent, automaton in automata.items()
        }

    def _summarize_formula(self, agent: str, automaton: Automaton) -> dict[str, Any]:
        keys = ["satisfied", "visited", "final_state", "failed_at", "failed_on"]
        rows = pd.concat(run[[f"{key}/{agent}" for key in keys]] for run in self._runs)
        rows.columns, visit_counts = keys, Counter[int]()
        for states, count in rows["visited"].value_counts().items():
            visit_counts.update(dict.fromkeys(map(int, states.split()), count))
        final_state_counts = rows["final_state"].value_counts()
        failure_steps = rows[~rows["satisfied"]].groupby(["final_state", "failed_on"])["failed_at"]
        failures = []
        for (state, labels), count in failure_steps.size().nlargest(_MAX_FAILURES).items():
            quartiles = failure_steps.get_group((state, labels)).quantile([0.25, 0.5, 0.75])
            failures.append(
                {
                    "state": int(state),
                    "is_final": automaton.decided[state],
                    "labels": labels.split(),
                    "share": count / len(rows),
                    "step_quartiles": quartiles.tolist(),
                }
            )
        return {
            **self.estimate_metric("satisfied_rate", column=f"satisfied/{agent}").to_dict(),
            "reached": {
                str(state): visit_counts[state] / len(rows) for state in sorted(visit_counts)
            },
            "ended": {
                str(state): final_state_counts[state] / len(rows)
                for state in sorted(final_state_counts.index)
            },
            "failures": failures,
        }


def describe_columns(rows: pd.DataFrame) -> dict[str, float]:
    """Return each column's mean, population standard deviation, minimum and maximum."""
    values = rows.astype(float)
    statistics = {"mean": values.mean(), "std": values.std(ddof=0)}
    statistics |= {"min": values.min(), "max": values.max()}
    return {
        f"{statistic}_{name}": float(statistics[statistic][name])
        for name in values
        for statistic in statistics
    }
