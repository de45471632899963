"""States the results of a balance study in sentences. Each of `results` is one policy's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from combatrl.evaluation.balance.matchups import SCORE, Record
from combatrl.evaluation.balance.team_analysis import PICK_RATE, UnitStatus
from combatrl.evaluation.metrics import NO_WINNER, format_interval
from combatrl.system.formatting import format_percent

#: Above this fraction of episodes with no winner, a score says little about who is stronger.
_MAX_NO_WINNER_RATE = 0.5
#: With a coarser `resolution` than this, a lack of significant differences is not called even.
_MAX_EVEN_RESOLUTION = 0.25


def format_rate(estimate: Record) -> str:
    """Omit an interval of zero width, which a pick rate has if no resample changes it."""
    (low, high), text = estimate["interval"], format_percent(estimate["value"])
    return text if low == high else f"{text} ({format_interval(SCORE, (low, high))})"


def format_matrix_cell(score: Record) -> str:
    """Return a whole percentage, with an asterisk if significant. Only 0 and 1 give 0 and 100."""
    percentage = 100 * score["value"]
    if 0 < percentage < 100:
        percentage = min(max(percentage, 1), 99)
    return f"{percentage:.0f}" + "*" * bool(score["advantage"])


def format_cycle(cycle: Sequence[str]) -> str:
    return f"{cycle[0]} beats {', which beats '.join([*cycle[1:], cycle[0]])}."


def format_team_verdict(results: Sequence[Record]) -> str:
    team_count, findings = len(results[0]["teams"]), []
    if clauses := "; ".join(_list_unit_findings(results)):
        findings = [f"Among these {team_count} teams, {clauses}."]
    if len(results) == 1:
        summary = _summarize_teams(results[0])
    elif any(map(_has_winning_pair, results)):
        best_teams = {result["teams"][0]["name"] for result in results}
        summary = f"With every policy, {min(best_teams)} ranks first."
        summary = summary if len(best_teams) == 1 else "The policies rank different teams first."
    else:
        summary = " ".join(f"With {item['policy']}: {_summarize_teams(item)}" for item in results)
    if not findings and team_count > 2 and any(map(_has_winning_pair, results)):
        findings = ["No unit type is shown to be overpowered."]
    return " ".join([summary, *findings] if team_count == 2 else [*findings, summary])


def _list_unit_findings(results: Sequence[Record]) -> Iterator[str]:
    """A unit type is too strong if it is with any policy, but too weak only if with all."""
    for status in (UnitStatus.OVERPOWERED, UnitStatus.ESSENTIAL, UnitStatus.NEVER_PICKED):
        policies_by_name, names_by_policies = defaultdict(list), defaultdict(list)
        for result in results:
            for unit in result["unit_types"]:
                if unit["status"] == status:
                    policies_by_name[unit["name"]].append(result["policy"])
        for name, policies in policies_by_name.items():
            names_by_policies[*policies].append(name)
        for policy_names, names in names_by_policies.items():
            clause = f"{_join_names(names)} {'are' if len(names) > 1 else 'is'} {status}"
            if len(policy_names) == len(results):
                yield clause
            elif status != UnitStatus.NEVER_PICKED:
                yield f"{clause} when played by {_join_names(policy_names)}"


def _has_winning_pair(result: Record) -> bool:
    pairs = (pair for team in result["teams"] for pair in team["against"].values())
    return any(pair[SCORE]["advantage"] for pair in pairs)


def _includes_half(score: Record) -> bool:
    low, high = score["interval"]
    return low <= 0.5 <= high


def _compute_no_winner_rate(records: Sequence[Record]) -> float:
    return sum(record[NO_WINNER] for record in records) / len(records)


def _summarize_teams(result: Record) -> str:
    best, *others = teams = result["teams"]
    if all(team[NO_WINNER] == 1 for team in teams):
        return "No team won an episode: all were drawn or timed out."
    is_significant = _has_winning_pair(result) if others else result["team0_score"]["advantage"]
    if not is_significant and _compute_no_winner_rate(teams) > _MAX_NO_WINNER_RATE:
        return "The teams cannot be compared: most episodes were drawn or timed out."
    is_precise = result["resolution"] <= _MAX_EVEN_RESOLUTION
    if not others:
        score = result["team0_score"]
        finding = "is even" if is_precise and _includes_half(score) else "needs more episodes"
        finding = "is not even" if score["advantage"] else finding
        return f"The mirror match {finding}: team 0 scores {format_rate(score)}."
    name, pair = min(best["against"].items(), key=lambda item: item[1][SCORE]["value"])
    score = format_rate(pair[SCORE])
    if len(others) == 1:
        if pair[SCORE]["advantage"]:
            return f"{best['name']} beats {name}, scoring {score}."
        finding = "are even" if is_precise and _includes_half(pair[SCORE]) else "need more episodes"
        return f"{best['name']} and {name} {finding}: {best['name']} scores {score}."
    if not _has_winning_pair(result):
        finding = "are even" if is_precise else "need more episodes"
        return (
            f"The {len(teams)} teams {finding}: no pair differs significantly from 50%, which "
            f"takes {100 * result['resolution']:.0f} points."
        )
    if all(pair[SCORE]["advantage"] > 0 for pair in best["against"].values()):
        return f"The best team, {best['name']}, beats every other, scoring at least {score}."
    picked = [team for team in teams if team[PICK_RATE]["value"]]
    if len(picked) == 1:
        return f"The best team is {best['name']}, but it does not significantly beat {name}."
    return f"No team beats all others, and the equilibrium mixes {len(picked)} of them."


def format_sweep_verdict(key: str, results: Sequence[Record]) -> str:
    """Describe a single curve in full, and count the crossings of several."""
    curves = [curve for result in results for curve in result["curves"]]
    if len(curves) == 1:
        return describe_curve(key, curves[0])
    crossings = [crossing["value"] for curve in curves for crossing in curve["crossings"]]
    subject = "team 0" if curves[0]["team"] == curves[0]["opponent"] else curves[0]["team"]
    if not crossings:
        return f"The score of {subject} crosses 50% on none of {len(curves)} curves of {key}."
    counts = [len(curve["crossings"]) for curve in curves]
    bounds = dict.fromkeys(f"{value:.4g}" for value in (min(crossings), max(crossings)))
    text = f"The score of {subject} crosses 50% at {key} = {' to '.join(bounds)}"
    text += f", on {len(curves) - counts.count(0)} of {len(curves)} curves."
    return text + " Some cross several times." * (max(counts) > 1)


def describe_curve(key: str, curve: Record) -> str:
    points, crossings = curve["points"], curve["crossings"]
    subject = f"The score of {curve['team']} against {curve['opponent']}"
    if curve["team"] == curve["opponent"]:
        subject = "The score of team 0 in the mirror match"
    if crossings:
        locations = _join_names(
            "{:.4g} (between {:g} and {:g})".format(crossing["value"], *crossing["interval"])
            for crossing in crossings
        )
        if len(crossings) > 1:
            return f"{subject} crosses 50% {len(crossings)} times, at {key} = {locations}."
        direction = "rises above" if crossings[0]["rises"] else "falls below"
        return f"{subject} {direction} 50% at {key} = {locations}."
    span = f"{key} from {points[0]['value']:g} to {points[-1]['value']:g}"
    if all(point[NO_WINNER] == 1 for point in points):
        return f"No team won an episode, for {span}: all were drawn or timed out."
    even_values = [f"{point['value']:g}" for point in points if not point[SCORE]["advantage"]]
    if len(even_values) == len(points):
        return f"{subject} cannot be told from 50% at any value of {span}."
    side = "above" if any(point[SCORE]["advantage"] > 0 for point in points) else "below"
    if not even_values:
        return f"{subject} never crosses 50%: it is {side} at every value of {span}."
    return (
        f"{subject} is not shown to cross 50% for {span}: it cannot be told from 50% at "
        f"{_join_names(even_values)}, and is {side} elsewhere."
    )


def list_warnings(result: Record) -> Iterator[str]:
    """Yield what makes one policy's scores misleading."""
    if "curves" in result:
        mirrors = {f"at {point['value']:g}": point[SCORE] for point in result["mirror"]}
        pairs = [point for curve in result["curves"] for point in curve["points"]]
    else:
        mirrors = {"on average": result["team0_score"]}
        if not result["team0_score"]["advantage"]:
            mirrors = {f"of {team['name']}": team["mirror"][SCORE] for team in result["teams"]}
        pairs = result["teams"]
    if uneven := [item for item in mirrors.items() if item[1]["advantage"]]:
        label, score = max(uneven, key=lambda item: abs(item[1]["value"] - 0.5))
        yield f"Sides differ: team 0 scores {format_rate(score)} in mirror matches {label}."
    if (rate := _compute_no_winner_rate(pairs)) > _MAX_NO_WINNER_RATE:
        yield (
            f"{format_percent(rate)} of episodes had no winner, which pulls scores towards 50%. "
            "Check in the report's replay that the teams reach each other within max_ticks."
        )
    # Episodes that all time out are equally long wherever they start.
    if rate < 1 and not result["depends_on_seed"]:
        yield (
            "Every seed gave the same outcome and length, so the results may hold for one "
            "starting position only. Give the scenario's spawn_areas a width and a height."
        )


def _join_names(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
