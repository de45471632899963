"""A round-robin tournament in which each policy controls a whole team."""

from collections.abc import Mapping
from itertools import combinations, permutations
from typing import Any

import numpy as np

from combatrl.arena.arena import FinishedEpisodes
from combatrl.arena.assignment import PolicyAssignment, Pool
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.config.seat_map import PlayerLoader, split_entry
from combatrl.envs.registry import COMBAT, COMBAT_TEAMS, read_env_id
from combatrl.evaluation.env_differences import select_common_env
from combatrl.evaluation.episodes import run_episodes
from combatrl.evaluation.policy_selection import choose_env, load_training_env
from combatrl.evaluation.stats.intervals import compute_rate_interval, differs_from_zero
from combatrl.evaluation.stats.ratings import compute_rating_intervals, fit_ratings
from combatrl.evaluation.tables import RowWriter, TableName
from combatrl.system.formatting import format_percent
from combatrl.validation.errors import InputError

MAX_TOTAL_EPISODES = 50_000_000
SIDES = ("team0", "team1")
RATE_KEYS = ("win_rate", "draw_rate", "loss_rate")
_MAX_NOTES = 3


def choose_tournament_env(
    entries: Mapping[str, str],
    env_id: str | None,
    env_file: str | None,
    overrides: Mapping[str, Any],
) -> EnvConfig:
    """Load the named env, or else the runs' common training env, or else the default teams env."""
    overrides = {**overrides, "seats": None}
    if env_file and read_env_id(env_file) == COMBAT:
        raise InputError(
            f"{env_file} is for one learner. Name a teams file, such as teams_2v2.yaml."
        )
    if env_id or env_file:
        return choose_env(env_id, env_file, overrides)[1]
    sources = {name: load_training_env(entry) for name, entry in entries.items()}
    configs = {
        name: choose_env(None, None, overrides, source)[1]
        for name, source in sources.items()
        if source and source[0] != COMBAT
    }
    if not configs:
        return choose_env(COMBAT_TEAMS, None, overrides)[1]
    # An objective only adds features, which a policy that trained without one skips.
    objectives = {str(config.objective) for config in configs.values() if config.objective}
    return select_common_env(configs, ["objective"] if len(objectives) < 2 else [])


def play_tournament(
    config: EnvConfig,
    entries: Mapping[str, str],
    seeds: np.ndarray,
    write_rows: RowWriter | None = None,
) -> dict[str, Any]:
    """Run the tournament. `entries` maps each policy's name to its entry in a `seats` map.

    Each pair plays every seed twice, once from each side. A timeout counts as a draw.
    """
    names, policy_count = list(entries), len(entries)
    if policy_count < 2 or len(config.team_agent_ids) != 2:
        raise InputError(
            "a tournament needs two or more entrants, and a scenario with two teams; "
            f"got {policy_count} and {len(config.team_agent_ids)}."
            + " Set `teams` to define the sides."
            * config.is_external
        )
    if (episode_count := policy_count * (policy_count - 1) * len(seeds)) > MAX_TOTAL_EPISODES:
        raise InputError(
            f"a tournament is limited to {MAX_TOTAL_EPISODES:,} episodes; got {episode_count:,}."
        )
    loader = PlayerLoader(config)
    # Validate every policy before running any episode.
    for entry in entries.values():
        assign_teams(config, loader, entry, entry)

    # scores[side, seed, i, j]: 1, 0 or -1 if i, on that side, won, drew or lost against j.
    scores = np.zeros((2, len(seeds), policy_count, policy_count), np.int8)
    for team0, team1 in permutations(range(policy_count), 2):
        assignment = assign_teams(config, loader, entries[names[team0]], entries[names[team1]])
        score = play_pair(config, assignment, seeds)
        scores[0, :, team0, team1], scores[1, :, team1, team0] = score, -score
        if write_rows:
            pair = {"entrant": names[team0], "opponent": names[team1], "seed": seeds}
            sides = {"side": SIDES[0], "opponent_side": SIDES[1]}
            write_rows(TableName.EPISODES, pair | to_result_columns(score) | sides)

    points = np.float32(1 - np.eye(policy_count)) + np.float32(0.5) * (scores[0] + scores[1])
    ratings, intervals = fit_ratings(points.sum(0, np.float64)), compute_rating_intervals(points)
    # One sign test per pair, and one per policy if it has several opponents.
    test_count = policy_count * (policy_count - 1) // 2 + policy_count * (policy_count > 2)
    standings = []
    for index in np.argsort(-ratings, kind="stable"):
        opponents = [other for other in range(policy_count) if other != index]
        record = summarize_scores(scores[:, :, index, opponents], test_count)
        record["intervals"]["rating"] = intervals[index].tolist()
        against = {
            names[other]: summarize_scores(scores[:, :, index, [other]], test_count)
            for other in opponents
        }
        record["sides_differ"] |= any(result["sides_differ"] for result in against.values())
        standings.append(
            {"name": names[index], "rating": float(ratings[index]), **record, "against": against}
        )
    if write_rows:
        write_rows(TableName.RESULTS_BY_SIDE, _tabulate_sides(standings))
    pairs = {
        f"{first['name']} against {second['name']}": first["against"][second["name"]]
        for first, second in combinations(standings, 2)
    }
    by_policy = {standing["name"]: standing for standing in standings}
    notes = describe_side_differences(pairs) or describe_side_differences(by_policy)
    verdict = _format_verdict(standings, any(split_entry(entry)[0] for entry in entries.values()))
    return {
        "env_id": config.env_id,
        "verdict": verdict + " Results differ by side, and ratings pool both." * bool(notes),
        "sides_differ": bool(notes),
        "notes": notes,
        "matches": episode_count,
        "seeds": len(seeds),
        "first_seed": int(seeds[0]),
        "standings": standings,
    }


def has_opposing_teams(config: EnvConfig) -> bool:
    """Return whether there are two teams, which win or lose."""
    return len(config.team_agent_ids) == 2 and {"win", "loss"} <= {*config.outcome_names}


def play_pair(config: EnvConfig, assignment: PolicyAssignment, seeds: np.ndarray) -> np.ndarray:
    """Return 1, 0 or -1 for each seed on which team 0 won, had no winner or lost."""
    batches = run_episodes(config, assignment, seeds)
    return np.concatenate([compute_scores(config, batch) for batch in batches])


def compute_scores(config: EnvConfig, episodes: FinishedEpisodes) -> np.ndarray:
    """Return 1, 0 or -1 for each episode that the first agent won, had no winner in or lost."""
    win_index, loss_index = map(config.outcome_names.index, ("win", "loss"))
    outcomes = episodes.outcomes[:, 0]
    return outcomes[:, win_index].astype(np.int8) - outcomes[:, loss_index]


def to_result_columns(scores: np.ndarray) -> dict[str, np.ndarray]:
    return {"win": scores > 0, "loss": scores < 0, "draw": scores == 0}


def assign_teams(
    config: EnvConfig, loader: PlayerLoader, team0: str, team1: str
) -> PolicyAssignment:
    team0_ids, team1_ids = config.team_agent_ids
    pool = Pool(
        (*team0_ids, *team1_ids),
        [loader.load_lineup(team0, team0_ids) + loader.load_lineup(team1, team1_ids)],
        [1.0],
    )
    return PolicyAssignment(config.all_agent_ids, [pool], agent_ids=team0_ids[:1])


def _format_verdict(standings: list[dict[str, Any]], has_trained_policy: bool) -> str:
    first, *others = standings
    if all(standing["draw_rate"] == 1 for standing in standings):
        return "No entrant won an episode: all were drawn or timed out."
    low, _ = first["intervals"]["rating"]
    overlapping = next(
        (standing for standing in others if standing["intervals"]["rating"][1] >= low), None
    )
    other = overlapping or others[0]
    ratings = f"rated {first['rating']:z.0f} against {other['rating']:z.0f}"
    if overlapping:
        return f"{first['name']} ranks first, but cannot be told from {other['name']}: {ratings}."
    caveat = " This ranks policies, not the methods that trained them." * has_trained_policy
    return f"{first['name']} tops the tournament, clear of {other['name']}: {ratings}.{caveat}"


def summarize_scores(scores: np.ndarray, test_count: int) -> dict[str, Any]:
    """Return the pooled and per-side results of `scores[side, seed, opponent]`."""
    by_side = {side: count_results(scores[[index]]) for index, side in enumerate(SIDES)}
    differences = (scores[0] - scores[1]).sum(1)
    sides_differ = differs_from_zero(differences, test_count)
    return count_results(scores) | {"by_side": by_side, "sides_differ": sides_differ}


def _tabulate_sides(standings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"entrant": standing["name"], "opponent": opponent, "side": side}
        | {key: value for key, value in results.items() if key != "intervals"}
        | {"sides_differ": record["sides_differ"]}
        for standing in standings
        for opponent, record in standing["against"].items()
        for side, results in record["by_side"].items()
    ]


def describe_side_differences(records: Mapping[str, Any]) -> list[str]:
    """Describe the largest differences between sides. `records` is keyed by their subject."""
    differences = []
    for subject, record in records.items():
        if record["sides_differ"]:
            sides = [record["by_side"][side] for side in SIDES]
            margins = [side["win_rate"] - side["loss_rate"] for side in sides]
            rates = [
                f"wins {format_percent(side['win_rate'])} "
                f"and loses {format_percent(side['loss_rate'])}"
                for side in sides
            ]
            text = f"Sides differ: {subject} {rates[0]} as team 0, but {rates[1]} as team 1."
            differences.append((-abs(margins[0] - margins[1]), text))
    notes = [text for _, text in sorted(differences)[:_MAX_NOTES]]
    if omitted := len(differences) - len(notes):
        notes.append(f"Sides differ in {omitted} more, with smaller differences.")
    return notes


def count_results(scores: np.ndarray) -> dict[str, Any]:
    episode_count, num_seeds = scores.size, scores.shape[1]
    wins, losses = (scores > 0).sum(), (scores < 0).sum()
    counts = {"wins": int(wins), "draws": int(episode_count - wins - losses), "losses": int(losses)}
    rates = dict(zip(RATE_KEYS, (count / episode_count for count in counts.values()), strict=True))
    # Episodes with the same seed are not independent, so each seed counts as one trial.
    intervals = {
        key: compute_rate_interval(rate * num_seeds, num_seeds) for key, rate in rates.items()
    }
    return {"matches": episode_count, **counts, **rates, "intervals": intervals}
