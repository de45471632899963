"""Tests whether one method outperforms another, and formats the verdict."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from combatrl.evaluation.metrics import (
    format_agent_rates,
    format_estimate,
    format_metric,
    get_metric_sign,
    get_metric_title,
    is_rate,
)
from combatrl.evaluation.stats.estimates import Estimate, compute_improvement_probability
from combatrl.evaluation.stats.intervals import compute_difference_interval

Method = Mapping[str, Any]
#: Above this many methods, only the best is compared with the others.
_MAX_METHODS_FOR_ALL_PAIRS = 6


def compare_pairs(
    ranked: Sequence[Method], estimates: Mapping[str, Estimate], metric: str
) -> list[dict[str, Any]]:
    """Compare pairs of methods, with intervals that hold jointly at 95% confidence.

    A method with one training seed gets no interval.
    """
    pairs, comparisons = list(combinations(ranked, 2)), []
    pair_count = len(pairs) if len(ranked) <= _MAX_METHODS_FOR_ALL_PAIRS else len(ranked) - 1
    for better, worse in pairs[:pair_count]:
        first, second = estimates[better["name"]], estimates[worse["name"]]
        lead = get_metric_sign(metric) * (first.value - second.value)
        pair = {"better": better["name"], "worse": worse["name"], "lead": lead, "interval": None}
        if not (_has_one_seed(better) or _has_one_seed(worse)):
            max_difference = 1.0 if is_rate(metric) else float("inf")
            pair["interval"] = compute_difference_interval(
                lead, first.uncertainty, second.uncertainty, len(pairs), max_difference
            )
        if min(first.run_means.shape[-1], second.run_means.shape[-1]) > 1:
            probability, interval = compute_improvement_probability(
                *(first, second)[:: get_metric_sign(metric)]
            )
            pair["probability_of_improvement"] = {"value": probability, "interval": interval}
        comparisons.append(pair)
    return comparisons


def build_verdict(
    ranked: Sequence[Method], baselines: Sequence[Method], result: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the verdict, winner and notes. `ranked` and `baselines` are sorted best first."""
    best, metric = ranked[0], result["metric"]
    other_baselines = [method for method in baselines if method is not best]
    description = _describe_score(
        best, other_baselines[0] if other_baselines else None, metric, result["episodes"]
    )
    notes = (
        [f"Its satisfaction is {_format_satisfaction(best)}."] if len(best["formulas"]) > 1 else []
    )
    if len(ranked) == 1:
        return {"verdict": description, "winner": None, "notes": notes}

    verdict, winner = describe_ranking(ranked, result["comparisons"], metric)
    return {"verdict": verdict, "winner": winner, "notes": [description, *notes]}


def describe_ranking(
    ranked: Sequence[Method], comparisons: Sequence[Mapping[str, Any]], metric: str
) -> tuple[str, str | None]:
    """Return the verdict on two or more methods, and the name of the clear winner, if any."""
    best = ranked[0]
    best_pairs = [pair for pair in comparisons if pair["better"] == best["name"]]
    inconclusive = [pair for pair in best_pairs if not _is_conclusive(pair)]
    pair = (inconclusive or best_pairs)[0]
    other = next(method for method in ranked if method["name"] == pair["worse"])
    name = best["name"]
    scores = [format_metric(metric, method["score"]["value"]) for method in (best, other)]
    score_text = f"{scores[0]} {get_metric_title(metric)}, against {scores[1]}"
    if not inconclusive:
        suffix = " and all the others" * (len(ranked) > 2)
        verdict = f"{name} beats {other['name']}{suffix}: {score_text}."
    elif not pair["lead"]:
        verdict = f"{name} and {other['name']} tie, at {scores[0]} {get_metric_title(metric)}."
    elif _has_one_seed(best) or _has_one_seed(other):
        verdict = (
            f"{name} scored best, but one training seed cannot tell it from {other['name']}: "
            f"{score_text}."
        )
    else:
        verdict = f"{name} ranks first, but cannot be told from {other['name']}: {score_text}."
    return verdict, None if inconclusive else name


def list_unsettled_methods(result: Mapping[str, Any]) -> list[Method]:
    """Return the best method and those that it cannot be told from, if any of them is trained."""
    best, comparisons = result["methods"][0]["name"], result["comparisons"]
    names = {
        name
        for pair in comparisons
        if pair["better"] == best and not _is_conclusive(pair)
        for name in (best, pair["worse"])
    }
    return [m for m in result["methods"] if m["name"] in names and m["kind"] == "trained"]


def build_unranked_verdict(
    methods: Sequence[Method], baseline: str, result: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the verdict for mutually exclusive objectives, which self-play scores cannot rank."""
    cells, metric, agent = result["cross_play"]["cells"], result["metric"], result["agents"][0]
    name = methods[0]["entrants"][0]
    verdict = "The goals are opposed, so play against itself ranks nobody"
    if baseline in cells.get(name, ()) and {name, baseline} <= {*cells.get(baseline, ())}:
        policy_score, self_play_score, baseline_score = (
            format_metric(metric, cells[row][column]["value"])
            for row, column in ((name, baseline), (baseline, baseline), (baseline, name))
        )
        verdict += (
            f"; as {agent}, {name} has {policy_score} {get_metric_title(metric)} against "
            f"{baseline}, and {baseline} "
            f"has {baseline_score} against it ({self_play_score} against itself)"
        )
    notes = [
        f"Against itself, {method['name']} has {_format_satisfaction(method)}."
        for method in methods
    ]
    notes.append("To rank methods, give one side a fixed player in `seats`.")
    return {"verdict": f"{verdict}.", "winner": None, "notes": notes}


def list_caveats(policy_results: Sequence[Mapping[str, Any]]) -> list[str]:
    notes = []
    for key, text in (
        ("is_training", "Still training, so these results are not final"),
        ("is_unfinished", "Stopped before the end of their budget"),
        ("trained_elsewhere", "Trained in another env, or against other players"),
    ):
        if names := [result["name"] for result in policy_results if result.get(key)]:
            notes.append(f"{text}: {', '.join(names)}.")
    return notes


def _format_satisfaction(method: Method) -> str:
    return format_agent_rates(
        {agent: estimate["value"] for agent, estimate in method["formulas"].items()}
    )


def _is_conclusive(pair: Mapping[str, Any]) -> bool:
    return bool(pair["interval"] and pair["interval"][0] > 0)


def _has_one_seed(method: Method) -> bool:
    return method["kind"] == "trained" and len(method["entrants"]) == 1


def _describe_score(method: Method, baseline: Method | None, metric: str, episodes: int) -> str:
    score, run_count = method["score"], len(method["entrants"])
    text = f"{method['name']}: {format_estimate(metric, score)}"
    text += f" over {episodes:,} episode{'s' * (episodes > 1)}"
    text += f" and {run_count} training seeds" if run_count > 1 else ""
    if not baseline:
        return f"{text}."
    relation, baseline_score = "too close to tell from", baseline["score"]
    if score["interval"] and baseline_score["interval"]:
        (low, high), (baseline_low, baseline_high) = score["interval"], baseline_score["interval"]
        if low > baseline_high or high < baseline_low:
            relation = (
                "ahead of" if (low > baseline_high) == (get_metric_sign(metric) > 0) else "behind"
            )
    baseline_text = format_metric(metric, baseline_score["value"])
    return f"{text}, {relation} the best baseline, {baseline['name']} ({baseline_text})."
