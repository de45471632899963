"""Computes each formula's satisfaction probability, and each agent's gain from deviating."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from combatrl.arena.assignment import Player, PolicyAssignment, Pool
from combatrl.arena.state_graph import NotEnumerableError
from combatrl.envs.config.base import EnvConfig
from combatrl.evaluation.episodes import run_episodes
from combatrl.evaluation.metrics import format_agent_rates
from combatrl.evaluation.solver import solve_game
from combatrl.evaluation.stats.intervals import compute_gain_lower_bound, compute_rate_interval
from combatrl.evaluation.tables import RowWriter, TableName
from combatrl.evaluation.thresholds import Threshold
from combatrl.system.formatting import format_probability

#: Trains a best response for the given agent id, with the other agents' policies fixed.
BestResponseTrainer = Callable[[str], Player]


def verify_assignment(
    config: EnvConfig,
    assignment: PolicyAssignment,
    seeds: np.ndarray,
    thresholds: Mapping[str, list[Threshold]],
    train_best_response: BestResponseTrainer | None,
    try_exact: bool = True,
    verdicts: np.ndarray | None = None,
    write_rows: RowWriter | None = None,
) -> dict[str, Any]:
    """Verify the formulas of `assignment.agent_ids`, with intervals that hold jointly at 95%.

    `verdicts[seeds, agents]` are the formulas' verdicts, if the episodes have already been run.
    """
    agents = assignment.agent_ids
    verdicts = _sample_verdicts(config, assignment, seeds) if verdicts is None else verdicts
    counts = dict(zip(agents, verdicts.sum(0).tolist(), strict=True))
    sampled_rates = {agent: count / len(seeds) for agent, count in counts.items()}
    intervals = {
        agent: compute_rate_interval(count, len(seeds), len(agents))
        for agent, count in counts.items()
    }
    result: dict[str, Any] = {
        "formulas": {agent: config.goals[agent].formula for agent in agents},
        "episodes": len(seeds),
        "first_seed": int(seeds[0]),
        "sampled": sampled_rates,
        "intervals": intervals,
    }
    try:
        if not try_exact:
            raise NotEnumerableError("an estimate was requested")
        result |= _solve_exactly(config, assignment)
        intervals = {agent: (value, value) for agent, value in result["satisfaction"].items()}
    except NotEnumerableError as reason:
        result |= {"exact": False, "why_not_exact": str(reason), "satisfaction": sampled_rates}
        result |= _estimate_gains(
            config, assignment, seeds, verdicts, train_best_response, write_rows
        )

    result["thresholds"] = [
        {"agent": agent, "requires": str(threshold), "met": threshold.is_met(*intervals[agent])}
        for agent, agent_thresholds in thresholds.items()
        for threshold in agent_thresholds
    ]
    result["met"] = all(threshold["met"] for threshold in result["thresholds"])
    return result | {"verdict": _format_verdict(result)}


def _format_verdict(result: Mapping[str, Any]) -> str:
    rates = format_agent_rates(result["satisfaction"], format_probability)
    if result["exact"]:
        nash_conv = format_probability(result["nash_conv"])
        return f"Solved exactly, satisfaction is {rates}, and NashConv {nash_conv}."
    text = f"Over {result['episodes']:,} episodes, satisfaction is {rates}"
    if result["nash_conv"] is None:
        return f"{text}; no deviation was tried."
    return f"{text}, and NashConv is at least {format_probability(result['nash_conv'])}."


def _solve_exactly(config: EnvConfig, assignment: PolicyAssignment) -> dict[str, Any]:
    solution = solve_game(config, assignment)
    gains = {
        agent: best_value - solution.satisfaction[agent]
        for agent, best_value in solution.best_response.items()
    }
    return {
        "exact": True,
        **solution._asdict(),
        "gains": gains,
        "nash_conv": sum(gains.values()),
        "nash_conv_is_lower_bound": False,
    }


def _estimate_gains(
    config: EnvConfig,
    assignment: PolicyAssignment,
    seeds: np.ndarray,
    verdicts: np.ndarray,
    train_best_response: BestResponseTrainer | None,
    write_rows: RowWriter | None,
) -> dict[str, Any]:
    """Bound each agent's gain from below, since a trained best response may be suboptimal."""
    if train_best_response is None:
        return {"nash_conv": None, "nash_conv_is_lower_bound": True}
    rates, gains, gain_bounds = {}, {}, {}
    for agent_index, agent in enumerate(assignment.agent_ids):
        pools = assignment.with_pool(Pool.from_players(agent, [train_best_response(agent)])).pools
        deviation = PolicyAssignment(assignment.all_agent_ids, pools, [agent])
        after = _sample_verdicts(config, deviation, seeds)[:, 0]
        before = verdicts[:, agent_index]
        if write_rows:
            rows = {"agent": agent, "seed": seeds, "before": before, "after": after}
            write_rows(TableName.BEST_RESPONSES, rows)
        rates[agent], gains[agent] = after.mean(), after.mean() - before.mean()
        gain_bound = compute_gain_lower_bound(before, after, len(assignment.agent_ids))
        gain_bounds[agent] = max(0.0, gain_bound)
    return {
        "deviation": rates,
        "gains": gains,
        "gain_lower_bounds": gain_bounds,
        "nash_conv": sum(gain_bounds.values()),
        "nash_conv_is_lower_bound": True,
    }


def _sample_verdicts(
    config: EnvConfig, assignment: PolicyAssignment, seeds: np.ndarray
) -> np.ndarray:
    """Run `seeds`, and return whether each formula was satisfied, as `[seeds, agents]`."""
    batches = run_episodes(config, assignment, seeds)
    return np.concatenate([batch.outcomes[..., -1] for batch in batches])
