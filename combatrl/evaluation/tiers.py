"""Calibrates the random-action rates of evenly spaced difficulty tiers, and checks their order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from combatrl.arena.assignment import Player
from combatrl.envs.config.seat_map import PlayerLoader
from combatrl.evaluation.metrics import format_estimate, format_metric, get_metric_sign
from combatrl.evaluation.opponents import OpponentAssigner
from combatrl.evaluation.policy_selection import AssignedEnv
from combatrl.evaluation.summary import evaluate_assignment
from combatrl.policies.handicap import Handicap, HandicappedActor

#: Has the keys `value` and `interval`.
Score = dict[str, Any]
_INITIAL_RATES = (0.0, 0.125, 0.25, 0.5, 1.0)
_MAX_BISECTIONS = 8
#: Bisection stops when the scores around a target differ by this fraction of the tiers' spacing.
_TOLERANCE = 0.5
_RATE_DECIMALS = 4


class TierEvaluator:
    """Measures a run at any random-action rate, against the opponents that `evaluate` gives it."""

    def __init__(self, assigned: AssignedEnv, metric: str) -> None:
        self._config, self._entry = assigned.config.without_recording(), assigned.entry
        self._samples, self._metric = assigned.samples, metric
        self._assigner, self._loader = OpponentAssigner(self._config), PlayerLoader(self._config)
        self.notes = self._assigner.notes

    def list_opponents(self) -> dict[str, list[str]]:
        """Return the names of the players that may control each agent other than the tier's."""
        assignment = self._assigner.assign_policy(self._load_player)
        return {
            agent_id: list(dict.fromkeys(player.name for player in players))
            for agent_id, players in assignment.candidates.items()
            if agent_id not in assignment.agent_ids
        }

    def measure_score(self, rate: float, seeds: np.ndarray) -> Score:
        handicap = Handicap(random_action_rate=rate, samples=self._samples)

        @cache
        def add_handicap(player: Player) -> Player:
            return replace(player, actor=HandicappedActor(player.actor, handicap), samples=True)

        assignment = self._assigner.assign_policy(
            lambda agent_id, learner: add_handicap(self._load_player(agent_id, learner))
        )
        summary = evaluate_assignment(self._config, assignment, seeds)
        return {"value": summary[self._metric], "interval": summary["intervals"][self._metric]}

    def _load_player(self, agent_id: str, learner: str) -> Player:
        return self._loader.load_player(self._entry, agent_id, learner)


def is_stronger(metric: str, first: Score, second: Score) -> bool:
    """Return whether the whole interval of `first` is better than that of `second`."""
    sign = get_metric_sign(metric)
    return bool(
        min(np.multiply(first["interval"], sign)) > max(np.multiply(second["interval"], sign))
    )


def calibrate_tiers(
    measure_score: Callable[[float], Score], metric: str, tier_count: int
) -> tuple[list[tuple[float, float | None]], dict[float, Score]]:
    """Return each tier's rate and target score, weakest first, and the measured scores by rate.

    The targets divide the range from random play to full strength into `tier_count` equal steps.
    If the measurements show no such range, the rates are evenly spaced and have no targets.
    """
    scores, sign = {rate: measure_score(rate) for rate in _INITIAL_RATES}, get_metric_sign(metric)
    # A few random actions can strengthen a deterministic policy that repeats a cycle of states.
    best_rate = max(scores, key=lambda rate: sign * scores[rate]["value"])
    min_rate = best_rate if is_stronger(metric, scores[best_rate], scores[0.0]) else 0.0
    if not is_stronger(metric, scores[min_rate], scores[1.0]):
        even_rates = np.linspace(1, 0, tier_count + 1)[1:].round(_RATE_DECIMALS)
        return [(rate, None) for rate in even_rates.tolist()], scores
    bounds = (sign * scores[rate]["value"] for rate in (1.0, min_rate))
    targets = np.linspace(*bounds, tier_count + 1)[1:]  # type: ignore[call-overload]
    for iteration in range(_MAX_BISECTIONS + 1):
        rates = np.array(sorted((rate for rate in scores if rate >= min_rate), reverse=True))
        strengths = isotonic_regression([sign * scores[rate]["value"] for rate in rates]).x
        midpoints = {
            float(rates[index - 1 : index + 1].mean())
            for index in np.searchsorted(strengths, targets[:-1]).clip(1, len(rates) - 1)
            if strengths[index] - strengths[index - 1] > _TOLERANCE * (targets[1] - targets[0])
        }
        if not midpoints or iteration == _MAX_BISECTIONS:
            break
        scores |= {rate: measure_score(rate) for rate in sorted(midpoints)}
    tier_rates = [
        *np.interp(targets[:-1], strengths, rates).round(_RATE_DECIMALS).tolist(),
        min_rate,
    ]
    return list(zip(tier_rates, (sign * targets).tolist(), strict=True)), scores


def summarize_order(metric: str, tiers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return `is_ordered`, `verdict` and `flags` for measured `tiers`, weakest first."""
    unordered_pairs = [
        f"{stronger['name']} is not measurably stronger than {weaker['name']}: "
        f"{format_estimate(metric, stronger['score'])} against "
        f"{format_estimate(metric, weaker['score'])}."
        for weaker, stronger in pairwise(tiers)
        if not is_stronger(metric, stronger["score"], weaker["score"])
    ]
    flags = list(unordered_pairs)
    if tiers[0]["target"] is None:
        flags.append(
            f"In calibration, the policy was not measurably better than random actions by {metric}"
            ", so the rates are evenly spaced and not calibrated. Train for longer, or choose "
            "another --metric or other opponents."
        )
    elif unordered_pairs:
        flags.append("Raise --episodes, or lower --count.")
    if unordered_pairs:
        verdict = f"The order of the {len(tiers)} tiers is not established on fresh seeds."
    else:
        low, high = (format_metric(metric, tiers[index]["score"]["value"]) for index in (0, -1))
        verdict = (
            f"The {len(tiers)} tiers are in order on fresh seeds, with a {metric} from {low} to "
            f"{high}. No two 95% intervals overlap."
        )
    return {"is_ordered": not unordered_pairs, "verdict": verdict, "flags": flags}
