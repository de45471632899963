"""Evaluates methods on the same seeds, and computes each one's statistics for a report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from combatrl.arena.assignment import PolicyAssignment
from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.breakdown import Breakdown, describe_columns
from combatrl.evaluation.episode_table import build_episode_table
from combatrl.evaluation.highlights import Highlight, select_highlights
from combatrl.evaluation.metrics import choose_default_metric, list_metric_names
from combatrl.evaluation.stats.estimates import Estimate
from combatrl.evaluation.tables import RowWriter, TableName
from combatrl.validation.errors import InputError, match_choice, prefix_errors

MAX_TOTAL_EPISODES = 5_000_000


class MethodEvaluator:
    """Streams episode rows to `write_rows`, and holds only one method's rows in memory."""

    def __init__(
        self, config: EnvConfig, seeds: np.ndarray, write_rows: RowWriter, metric: str | None = None
    ) -> None:
        self.config, self.seeds, self.write_rows = config, seeds, write_rows
        self._metric_names = list_metric_names(config.outcome_names)
        with prefix_errors("--metric"):
            self.metric = match_choice(
                "metric", metric or choose_default_metric(self._metric_names), self._metric_names
            )
        #: Reward components that every table has a column for, even if its env lacks them.
        self.component_names: Sequence[str] = ()
        self.policy_results: dict[str, dict[str, Any]] = {}
        self.methods: dict[str, dict[str, Any]] = {}
        self.estimates: dict[str, Estimate] = {}
        self.visits: dict[str, np.ndarray] = {}
        self.highlights: dict[str, list[Highlight]] = {}

    def check_episode_count(self, policy_count: int) -> None:
        if (episode_count := policy_count * len(self.seeds)) > MAX_TOTAL_EPISODES:
            raise InputError(
                f"a report or a comparison is limited to {MAX_TOTAL_EPISODES:,} episodes; got "
                f"{episode_count:,}. Lower --episodes."
            )

    def evaluate_method(
        self,
        method: str,
        kind: str,
        assignments: Mapping[str, PolicyAssignment],
        configs: Mapping[str, EnvConfig] = {},
    ) -> Sequence[pd.DataFrame]:
        """Evaluate one method's runs, and return the episode table of each.

        A run that has no entry in `configs` is evaluated in `self.config`.
        """
        runs = {}
        for name, assignment in assignments.items():
            config = configs.get(name, self.config)
            config = config.without_recording() if kind == "baseline" else config
            table = build_episode_table(config, assignment, self.seeds, self.component_names)
            runs[name], rows = (config, assignment, table.rows), table.rows
            labels = pd.DataFrame({"entrant": name, "method": method}, rows.index)
            sides = pd.DataFrame(_label_side(config, assignment), rows.index)
            self.write_rows(TableName.EPISODES, pd.concat([labels, rows, sides], axis=1))
            statistics = describe_columns(rows[[*config.outcome_names, *table.behaviour_columns]])
            header = {"name": name, "method": method, "num_matches": len(rows)}
            self.policy_results[name] = header | table.summary | {"metrics": statistics}
            if table.visits is not None:
                self.visits[method] = self.visits.get(method, 0) + table.visits
        if method in self.visits:
            row, column = np.indices(self.visits[method].shape).reshape(2, -1)
            cells = {"method": method, "row": row, "column": column}
            self.write_rows(TableName.POSITIONS, cells | {"frames": self.visits[method].ravel()})
        self.highlights[method] = select_highlights(runs, self.metric)

        tables = [rows for *_, rows in runs.values()]
        breakdown = Breakdown(tables)
        estimates = {metric: breakdown.estimate_metric(metric) for metric in self._metric_names}
        rewards = breakdown.compute_means([key for key in tables[0] if key.startswith("reward/")])
        behaviour = breakdown.compute_means(table.behaviour_columns)
        find_flags = config.game_class.metrics_recorder_class.list_warnings
        automata = {agent: config.goals[agent] for agent in assignment.agent_ids if config.goals}
        self.estimates[method] = estimates[self.metric]
        self.methods[method] = {
            "name": method,
            "kind": kind,
            "entrants": list(runs),
            "score": estimates[self.metric].to_dict(),
            "outcomes": {metric: estimate.to_dict() for metric, estimate in estimates.items()},
            "by_opponent": breakdown.estimate_by_opponent(self.metric),
            "reward_components": {
                key.removeprefix("reward/"): mean for key, mean in rewards.items()
            },
            "behaviour": behaviour,
            "flags": {name: find_flags(self._get_metric_means(name)) for name in runs},
            "formulas": breakdown.summarize_formulas(automata),
        }
        return tables

    def _get_metric_means(self, policy_name: str) -> dict[str, float]:
        statistics = self.policy_results[policy_name]["metrics"]
        return {
            key.removeprefix("mean_"): value
            for key, value in statistics.items()
            if key.startswith("mean_")
        }


def _label_side(config: EnvConfig, assignment: PolicyAssignment) -> dict[str, str]:
    """Return the `side` column, which names the evaluated agents' teams, if there are teams."""
    teams = config.team_agent_ids
    sides = [
        f"team{index}" for index, team in enumerate(teams) if {*team} & {*assignment.agent_ids}
    ]
    return {"side": " ".join(sides)} if len(teams) > 1 else {}


def collect_flags(methods: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the warnings about degenerate behaviour of all methods except the baselines."""
    return [
        f"{name}: {flag}"
        for method in methods
        if method["kind"] != "baseline"
        for name, flags in method["flags"].items()
        for flag in flags
    ]
