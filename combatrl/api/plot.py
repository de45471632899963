"""`plot_runs`, the function behind `combatrl plot`, and `plot_learning_curves`."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from combatrl.api.arguments import check_optional_type, parse_integer, to_list
from combatrl.api.paths import (
    PathLike,
    check_new_file,
    check_report_directory,
    parse_optional_path,
)
from combatrl.api.results import Content, ReportResult, split_interval
from combatrl.api.run import load_run
from combatrl.evaluation.curve_comparison import compare_curves
from combatrl.evaluation.metrics import format_estimate
from combatrl.evaluation.runs import find_training_runs, group_methods
from combatrl.reports.layout import REPORT_PAGE_FILE
from combatrl.reports.learning import build_plot_report, get_method_label, plot_method_curves
from combatrl.reports.provenance import collect_provenance
from combatrl.reports.writer import create_report
from combatrl.storage.plugins import format_command
from combatrl.system.atomic_writes import create_file, find_unused_path
from combatrl.validation.errors import InputError, match_choice, prefix_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RESULT_FILE = "plot_result.json"
_IMAGE_FORMATS = ("svg", "pdf", "png")


class PlotResult(ReportResult):
    """Its table has a row for each ranked method. `result["file"]` is what was written."""

    def _build_rows(self) -> list[dict[str, Any]]:
        return [
            {"method": method["name"], "runs": len(method["entrants"])}
            | {self._content["metric"]: method["score"]["value"]}
            | split_interval(method["score"]["interval"])
            for method in self._content["methods"]
            if method["score"]
        ]

    def _format_lines(self) -> Iterator[str]:
        yield from self._format_caption()
        if across_tasks := self["across_tasks"]:
            yield from ("", "Across tasks:")
            yield from _format_scores(across_tasks["metric"], across_tasks["algorithms"])
        ranked = (method for method in self._content["methods"] if method["score"])
        for (task, steps), methods in groupby(ranked, itemgetter("task", "env_steps")):
            yield from ("", f"In {task}, at {steps:,} steps:")
            yield from _format_scores(self["metric"], methods)
        yield f"Saved {self['file']}"


def plot_runs(
    runs: PathLike | Iterable[PathLike],
    *,
    metric: str | None = None,
    steps: float | None = None,
    output_path: PathLike | None = None,
) -> PlotResult:
    """Draw learning curves and compare methods by their training scores, as `combatrl plot` does.

    It reads only logs, so the runs may be training. Runs that differ only in seed are one method.
    Runs in several envs are also compared across those, by their normalized scores.

    Args:
        runs: Runs, trials, sweeps and a `Tuner`'s experiments.
        metric: A logged rate, `mean_return` or `mean_length`. Defaults as in `evaluate_policies`.
        steps: The step count at which to compare scores. Defaults to the shortest run's end.
        output_path: A directory for the report, or an .svg, .pdf or .png file for the learning
            curves alone. Defaults to a new directory named `plots`.

    Raises:
        InputError: An argument or a run is invalid.
    """
    path = parse_optional_path("output_path", output_path) or find_unused_path(Path("plots"))
    image_format = None
    # A directory may be named like `lr_0.001`.
    if path.suffix[1:].isalpha() and not path.is_dir():
        with prefix_errors(f"--out {path}"):
            image_format = match_choice("format", path.suffix[1:], _IMAGE_FORMATS)
        check_new_file(path)
    else:
        check_report_directory(path, _RESULT_FILE, "--out")
    paths, content = _compare_runs(runs, metric, steps)
    flags = ["--metric", content["metric"]]
    flags += ["--steps", content["env_steps"]] * (content["env_steps"] is not None)
    content |= collect_provenance(format_command("plot", *paths, *flags))
    if image_format:
        create_file(path, plot_method_curves(content, content["metric"]).encode(image_format))
    else:
        _write_report(content, path)
    file = path if image_format else path / REPORT_PAGE_FILE
    return PlotResult(content | {"file": str(file)}, partial(_write_report, content))


def plot_learning_curves(
    runs: PathLike | Iterable[PathLike], *, metric: str | None = None
) -> "Figure":
    """Return a Matplotlib figure with each method's interquartile mean and its 95% interval.

    It draws the best 8 methods. The arguments and the exceptions are those of `plot_runs`.
    """
    _, content = _compare_runs(runs, metric, None)
    return plot_method_curves(content, content["metric"])


def _format_scores(metric: str, methods: Iterable[Content]) -> Iterator[str]:
    by_label = {get_method_label(method): method for method in methods}
    for label, method in by_label.items():
        score, count = format_estimate(metric, method["score"]), len(method["run_scores"])
        yield f"  {label:{max(map(len, by_label))}}  {score}, {count} run{'s' * (count > 1)}"


def _compare_runs(runs: Any, metric: str | None, steps: float | None) -> tuple[list[Path], Content]:
    check_optional_type("metric", metric, str)
    step_count = None if steps is None else parse_integer("--steps", steps)
    if not (paths := [load_run(run).path for run in to_list(runs)]):
        raise InputError(f"runs must name at least one run; got {runs!r}.")
    return paths, compare_curves(group_methods(find_training_runs(paths)), metric, step_count)


def _write_report(content: Content, report: Path) -> None:
    check_report_directory(report, _RESULT_FILE)
    with create_report(report) as writer:
        writer.write_documents(build_plot_report(content, writer), _RESULT_FILE, content)
