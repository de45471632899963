"""The result of `evaluate_policies`, as text and as a table."""

from collections.abc import Iterator
from typing import Any

from combatrl.api.results import EpisodeResult, split_interval
from combatrl.evaluation.metrics import (
    format_interval,
    format_metric,
    get_metric_title,
    list_shown_outcomes,
)

#: The columns of a comparison besides its metric, if they are not all zero.
_TABLE_OUTCOMES = ("win_rate", "loss_rate", "draw_rate", "timeout_rate")


class EvaluationResult(EpisodeResult):
    """Its table has a row for each metric of one policy, or for each method of a comparison."""

    FILE_NAME = "evaluation_result.json"

    def _build_rows(self) -> list[dict[str, Any]]:
        content = self._content
        if "methods" not in content:
            return [
                {"metric": metric, "value": content[metric], **split_interval(interval)}
                for metric, interval in content["intervals"].items()
            ]
        return [
            {
                "method": method["name"],
                "kind": method["kind"],
                "runs": len(method["entrants"]),
                content["metric"]: method["score"]["value"],
                **split_interval(method["score"]["interval"]),
            }
            for method in content["methods"]
        ]

    def _format_caption(self) -> list[str]:
        content = self._content
        if "methods" in content:
            return super()._format_caption()
        first_seed, count = content["first_seed"], content["episodes"]
        seeds = f"seeds {first_seed} to {first_seed + count - 1}"
        heading = f"{content['policy']} on {content['env_id']}: {count:,} episodes, {seeds}"
        return [heading, *content.get("notes", ())]

    def _format_lines(self) -> list[str]:
        table = self._format_methods() if "methods" in self else self._format_metrics()
        return [*self._format_caption(), *table]

    def _format_metrics(self) -> Iterator[str]:
        def format_row(label: str, metric: str, value: float, interval: Any) -> str:
            numbers = f"{format_metric(metric, value):>8}   {format_interval(metric, interval)}"
            return f"  {label:16}{numbers}".rstrip()

        content = self._content
        yield f"{'':26}   95% interval"
        for metric, interval in content["intervals"].items():
            if metric != "unfinished_rate" or content[metric]:
                yield format_row(get_metric_title(metric), metric, content[metric], interval)
            if metric == "satisfied_rate" and len(content["agents"]) > 1:
                for agent_id, rate in content["satisfaction"].items():
                    agent_interval = content["satisfaction_intervals"][agent_id]
                    yield format_row(f"  {agent_id}", metric, rate, agent_interval)

    def _format_methods(self) -> Iterator[str]:
        from combatrl.evaluation.method_evaluator import collect_flags
        from combatrl.evaluation.verdict import list_unsettled_methods

        metric, methods = self._content["metric"], self._content["methods"]
        width = max(len(method["name"]) for method in methods)
        yield from ("", f"On {self._content['env_id']}:")
        outcomes = [key for key in list_shown_outcomes(methods, metric) if key in _TABLE_OUTCOMES]
        titles = "".join(f"{get_metric_title(key):>11}" for key in outcomes)
        header = f"{get_metric_title(metric):>15}   {'95% interval':19}{titles}"
        yield f"{'':{width + 2}}{header}".rstrip()
        for method in methods:
            (value, interval), run_count = method["score"].values(), len(method["entrants"])
            is_baseline = method["kind"] == "baseline"
            annotation = f"{run_count} seeds" if run_count > 1 else "baseline" * is_baseline
            numbers = f"{format_metric(metric, value):>15}   {format_interval(metric, interval):19}"
            for key in outcomes:
                numbers += f"{format_metric(key, method['outcomes'][key]['value']):>11}"
            yield f"  {method['name']:{width}}{numbers}   {annotation}".rstrip()
        side_notes = self._content.get("cross_play", {}).get("notes", ())
        yield from (f"Flag: {flag}" for flag in (*collect_flags(methods), *side_notes))
        if list_unsettled_methods(self._content):
            yield "To settle it, train more seeds of each: `combatrl train FILE --num-samples N`."
