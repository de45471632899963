"""Plays a balance study with each policy, and assembles its JSON result."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from combatrl.evaluation.balance import verdicts
from combatrl.evaluation.balance.matchups import MatchupRunner, Record
from combatrl.evaluation.balance.study import BalanceStudy
from combatrl.evaluation.balance.sweep_analysis import analyze_sweep
from combatrl.evaluation.balance.team_analysis import analyze_teams
from combatrl.evaluation.tables import RowWriter


def play_study(
    study: BalanceStudy,
    runner: MatchupRunner,
    policies: Sequence[str],
    write_rows: RowWriter | None = None,
) -> Record:
    format_verdict: Any = verdicts.format_team_verdict
    sweep, results, warnings = None, [], []
    if study.sweep:
        format_verdict = partial(verdicts.format_sweep_verdict, study.sweep.key)
        sweep = study.sweep.model_dump() | {"current_value": study.current_value}
    for policy in policies:
        by_value: dict[Any, Any] = {
            value: runner.play_matchups(policy, value, write_rows) for value in study.values
        }
        matchups = (matchup for by_pair in by_value.values() for matchup in by_pair.values())
        varies = len(study.seeds) == 1 or any(matchup.depends_on_seed for matchup in matchups)
        result = {"policy": policy, "depends_on_seed": varies} | (
            analyze_sweep(list(study.teams), by_value, len(policies))
            if sweep
            else analyze_teams(study.teams, by_value[None], len(policies))
        )
        results.append({"verdict": format_verdict([result])} | result)
        prefix = f"With {policy}: " * (len(policies) > 1)
        warnings += [prefix + warning for warning in verdicts.list_warnings(result)]
    return {
        "env_id": study.config.env_id,
        "verdict": format_verdict(results),
        "notes": warnings,
        "episodes": len(policies) * study.episodes_per_policy,
        "seeds": len(study.seeds),
        "first_seed": int(study.seeds[0]),
        "teams": study.teams,
        "sweep": sweep,
        "results": results,
    }
