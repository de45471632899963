"""Compares methods with each other and with the baselines."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

from combatrl.evaluation.cross_play import run_cross_play
from combatrl.evaluation.learning_curves import read_points
from combatrl.evaluation.method_evaluator import MethodEvaluator
from combatrl.evaluation.metrics import RETURN, get_metric_sign
from combatrl.evaluation.runs import EvaluatedPolicy
from combatrl.evaluation.setup import EvaluationSetup
from combatrl.evaluation.verdict import (
    Method,
    build_unranked_verdict,
    build_verdict,
    compare_pairs,
    list_caveats,
)
from combatrl.validation.errors import InputError


def compare_methods(
    evaluator: MethodEvaluator,
    setup: EvaluationSetup,
    methods: Mapping[str, Sequence[EvaluatedPolicy]],
    for_report: bool,
    on_method_start: Callable[[str], None],
) -> dict[str, Any]:
    """Evaluate `methods` and the baselines, and return the result of `evaluate`.

    The first keys are the first policy's summary. `for_report` adds cross-play, learning curves and
    experiment settings.
    """
    config, metric, write_rows = setup.config, evaluator.metric, evaluator.write_rows
    scripted_names = {
        name.casefold(): name for name, runs in methods.items() if not runs[0].directory
    }
    baselines = [scripted_names.get(name.casefold(), name) for name in config.baselines]
    all_methods = {
        **methods,
        **{name: [EvaluatedPolicy(name)] for name in baselines if name not in methods},
    }
    policies = {policy.name: policy for policy in chain(*all_methods.values())}
    evaluator.check_episode_count(len(policies))
    if metric == RETURN and not setup.has_equal_rewards:
        raise InputError(
            f"the runs have different rewards, so {RETURN} cannot rank them. Choose another "
            "--metric, or one env for all with --env-config FILE."
        )
    # Validate every policy before running any episode.
    assignments = {name: setup.assign_policy(name) for name in policies}
    configs = {name: setup.get_config(name) for name in policies}
    component_names = (run_config.create_arena(1).component_names for run_config in setup.configs)
    evaluator.component_names = list(dict.fromkeys(chain(*component_names)))
    curves = {name: read_points(policy) for name, policy in policies.items() if for_report}
    training_info = {name: setup.get_training_info(policy) for name, policy in policies.items()}

    for method, runs in all_methods.items():
        on_method_start(method)
        kind = "trained" if runs[0].directory else "scripted" if method in methods else "baseline"
        evaluator.evaluate_method(
            method, kind, {run.name: assignments[run.name] for run in runs}, configs
        )
    for name, info in training_info.items():
        evaluator.policy_results[name] |= info

    def rank_methods(names: Iterable[str]) -> list[dict[str, Any]]:
        sign = get_metric_sign(metric) * setup.can_rank
        results = [evaluator.methods[name] for name in names]
        return sorted(results, key=lambda method: -sign * method["score"]["value"])

    ranked_methods, ranked_baselines = rank_methods(methods), rank_methods(baselines)

    first_result = evaluator.policy_results[next(iter(policies))]
    result = {
        "policy": first_result["name"],
        "env_id": config.env_id,
        "agents": setup.agents,
        **{key: value for key, value in first_result.items() if key not in ("name", "method")},
        "metric": metric,
        "methods": ranked_methods + [row for row in ranked_baselines if row["name"] not in methods],
        "entrants": list(evaluator.policy_results.values()),
        "comparisons": compare_pairs(ranked_methods, evaluator.estimates, metric) * setup.can_rank,
    }
    if for_report or not setup.can_rank:
        result["cross_play"] = run_cross_play(
            setup,
            _select_cross_play_policies(ranked_methods),
            [baseline["name"] for baseline in ranked_baselines],
            evaluator.seeds,
            metric,
            write_rows,
        )
    if setup.can_rank:
        result |= build_verdict(ranked_methods, ranked_baselines, result)
    else:
        result |= build_unranked_verdict(ranked_methods, baselines[0], result)
    result["notes"] += [*setup.notes, *list_caveats(result["entrants"])]
    if not setup.has_equal_rewards:
        result["notes"].append("Each run has its own rewards, so returns are not comparable.")
    if for_report:
        result["learning_curves"] = {name: curve for name, curve in curves.items() if curve}
        result["experiments"] = {
            name: runs[0].experiment for name, runs in methods.items() if runs[0].experiment
        }
    return result


def _select_cross_play_policies(methods: Sequence[Method]) -> list[str]:
    """Interleave the runs of `methods`, first runs first."""
    names_by_method = (method["entrants"] for method in methods)
    return list(filter(None, chain(*zip_longest(*names_by_method))))
