"""Cross-play: each policy against the others, from each side."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations, product
from typing import Any

import numpy as np

from combatrl.envs.config.base import REPLAY_KEYS, REWARD_KEYS, EnvConfig
from combatrl.envs.config.seat_map import PlayerLoader
from combatrl.envs.registry import COMBAT, COMBAT_TEAMS, get_config_class
from combatrl.evaluation import tournament
from combatrl.evaluation.episodes import run_episodes
from combatrl.evaluation.metrics import get_metric_column, is_rate
from combatrl.evaluation.setup import EvaluationSetup
from combatrl.evaluation.stats.estimates import estimate_score
from combatrl.evaluation.stats.intervals import differs_from_zero
from combatrl.evaluation.summary import compute_result_columns
from combatrl.evaluation.tables import RowWriter, TableName
from combatrl.validation.errors import InputError

MAX_POLICIES, MAX_SEEDS = 8, 100


def run_cross_play(
    setup: EvaluationSetup,
    entrants: Sequence[str],
    baselines: Sequence[str],
    seeds: np.ndarray,
    metric: str,
    write_rows: RowWriter,
) -> dict[str, Any]:
    """Return the results as `cells[name][opponent]`, omitting the pairs that do not fit the env."""
    entrants = entrants[: MAX_POLICIES - 1]  # This leaves room for one baseline.
    names = list(dict.fromkeys([*entrants, *baselines]))[:MAX_POLICIES]
    config, seeds = setup.config, seeds[:MAX_SEEDS]
    has_teams = tournament.has_opposing_teams(config)
    if has_teams:
        result = _play_teams(setup, entrants, names, seeds, write_rows)
    else:
        result = _play_agents(setup, names, seeds, metric, write_rows)
    return {"episodes": len(seeds), "has_teams": has_teams, "policies": names, **result}


def _play_teams(
    setup: EvaluationSetup,
    entrants: Sequence[str],
    names: Sequence[str],
    seeds: np.ndarray,
    write_rows: RowWriter,
) -> dict[str, Any]:
    """Each policy controls a whole team, as in a tournament. Baselines do not play each other."""
    scores = {}
    with suppress(InputError):
        config = _convert_to_team_env(setup.config)
        loader = PlayerLoader(config)
        for pair in filter(set(entrants).intersection, permutations(names, 2)):
            with suppress(InputError):
                assignment = tournament.assign_teams(config, loader, *map(setup.get_entry, pair))
                scores[pair] = tournament.play_pair(config, assignment, seeds)
    cells: dict[str, dict[str, Any]] = {}
    records = {}
    for name, opponent in product(entrants, names):
        if not {(name, opponent), (opponent, name)} <= scores.keys():
            continue
        by_side = np.stack([scores[name, opponent], -scores[opponent, name]])
        for side, score in zip(tournament.SIDES, by_side, strict=True):
            labels = {"entrant": name, "against": opponent, "side": side, "seed": seeds}
            write_rows(TableName.CROSS_PLAY, labels | tournament.to_result_columns(score))
        record = tournament.summarize_scores(by_side[..., None], len(scores) // 2)
        estimate = {"value": record["win_rate"], "interval": record["intervals"]["win_rate"]}
        cells.setdefault(name, {})[opponent] = estimate | record
        if name not in cells.get(opponent, ()):
            records[f"in cross-play, {name} against {opponent}"] = record
    notes = tournament.describe_side_differences(records)
    return {"metric": "win_rate", "sides": tournament.SIDES, "cells": cells, "notes": notes}


def _convert_to_team_env(config: EnvConfig) -> EnvConfig:
    """Return the same scenario without the rules that apply to one learner only."""
    if type(config) is not get_config_class(COMBAT):
        return config.without_recording()
    config_class = get_config_class(COMBAT_TEAMS)
    keys = config_class.model_fields.keys() - {*REWARD_KEYS, *REPLAY_KEYS, "seats"}
    return config_class.load({k: v for k, v in config.to_dict().items() if k in keys})


def _play_agents(
    setup: EvaluationSetup,
    names: Sequence[str],
    seeds: np.ndarray,
    metric: str,
    write_rows: RowWriter,
) -> dict[str, Any]:
    """One side is the first evaluated agent, and the other is all remaining agents."""
    first_agent, *other_agents = setup.agents
    other_side = other_agents[0] if len(other_agents) == 1 else "the other agents"
    sides = [first_agent, other_side][: len(setup.agents)]
    column, scores = get_metric_column(metric), {}
    for name, opponent in product(names, names):
        try:
            assignment = setup.assign_pair(name, opponent)
        except InputError:
            continue
        config = setup.get_config(name).without_recording()
        batches = list(run_episodes(config, assignment, seeds))
        side_keys = (name, opponent, first_agent), (opponent, name, other_side)
        for key, agents in zip(side_keys[: len(sides)], (slice(1), slice(1, None)), strict=False):
            columns = [compute_result_columns(config, batch, agents)[column] for batch in batches]
            scores[key] = np.concatenate(columns, dtype=float)

    cells: dict[str, dict[str, Any]] = {}
    for name, opponent in product(names, names):
        if (name, opponent, first_agent) not in scores:
            continue
        side_scores = {s: scores[name, opponent, s] for s in sides if (name, opponent, s) in scores}
        estimates = {}
        for side, values in side_scores.items():
            labels = {"entrant": name, "against": opponent, "side": side, "seed": seeds}
            write_rows(TableName.CROSS_PLAY, labels | {column: values})
            estimates[side] = estimate_score(values[None], np.zeros(len(seeds)), is_rate(metric))
        cells.setdefault(name, {})[opponent] = estimates[first_agent].to_dict() | {
            "by_side": {
                side: {metric: estimate.value, "intervals": {metric: estimate.interval}}
                for side, estimate in estimates.items()
            },
            "sides_differ": len(side_scores) == 2
            and differs_from_zero(np.subtract(*side_scores.values()), len(names) ** 2),
        }
    return {"metric": metric, "sides": sides, "cells": cells, "notes": []}
