"""`run_sweep`, the function behind `combatrl sweep`."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from combatrl.api.arguments import Overrides, check_optional_type
from combatrl.api.console import StatusPrinter
from combatrl.api.experiment_inputs import (
    parse_experiment_overrides,
    read_experiments,
    summarize_dry_run,
    use_parsing_context,
)
from combatrl.api.paths import PathLike, check_report_directory, parse_optional_path
from combatrl.api.progress import TrainingProgress
from combatrl.api.ray_options import RayOptions, isolate_ray, silence_ray_loggers
from combatrl.api.results import Content, ReportResult, TrainingInterrupted, TrialsFailedError
from combatrl.api.tracker_options import TrackerOptions
from combatrl.experiments import resuming, run_directory
from combatrl.experiments.dependencies import Dependencies
from combatrl.reports.layout import REPORT_ENTRIES, REPORT_PAGE_FILE
from combatrl.storage.plugins import format_command
from combatrl.storage.run_layout import ENV_STEPS, EXPERIMENT_FILE
from combatrl.storage.run_state import RunState, record_state
from combatrl.system.atomic_writes import find_unused_path
from combatrl.tune.outputs import SweepOutputs
from combatrl.tune.space import format_params
from combatrl.tune.sweep_file import Sweep
from combatrl.validation.errors import InputError, prefix_errors


class SweepResult(ReportResult):
    """The ranking of a sweep's candidates. `result["best"]` has the best one's parameters."""

    def __init__(
        self, path: Path, content: Content, summary: str, report_writer: Callable[..., None]
    ) -> None:
        super().__init__(content, report_writer)
        #: The sweep's directory, which holds best.yaml.
        self.path = path
        #: The text that the command prints.
        self.summary = summary

    def _format_lines(self) -> list[str]:
        return [self.summary]

    def _format_caption(self) -> list[str]:
        return super()._format_caption() if "verdict" in self else [f"Dry run of {self.path}"]

    def _build_rows(self) -> list[dict[str, Any]]:
        columns = ("score", "low", "high", "fresh_score", "fresh_low", "fresh_high", "status")
        return [
            {"trial": row["trial"], **row["params"], **{key: row[key] for key in columns}}
            for row in self._content.get("candidates", ())
        ]


@isolate_ray()
def run_sweep(
    sweep: PathLike | Mapping[str, Any] | None = None,
    *,
    seed: int | None = None,
    output_directory: PathLike | None = None,
    overrides: Overrides | None = None,
    report: PathLike | None = None,
    resume: bool = False,
    trust: bool = False,
    ray: RayOptions | None = None,
    trackers: TrackerOptions | None = None,
    dry_run: bool = False,
    progress: bool = True,
    command: str | None = None,
) -> SweepResult:
    """Train each candidate on several seeds and rank them, as `combatrl sweep` does.

    Args:
        sweep: A sweep file, or an experiment's dict with a `sweep` section. May be None with
            `resume` and `output_directory`.
        seed: The first training seed.
        report: The report's directory. Defaults to `output_directory/report`.
        command: What the report shows under "Reproduce". Defaults to the command that runs the
            sweep's stored experiment file.

    The other arguments, and the exceptions, are those of `run_experiment`.
    """
    check_optional_type("ray", ray, RayOptions)
    check_optional_type("trackers", trackers, TrackerOptions)
    start_time, status, ray = time.monotonic(), StatusPrinter(progress), ray or RayOptions()
    requested_directory = parse_optional_path("output_directory", output_directory)
    resumed_directory = requested_directory if resume else None
    overrides = parse_experiment_overrides(overrides, seed)
    if not (source := read_experiments(sweep, resumed_directory, trust, "tune")):
        raise InputError("name a sweep file, or give --resume and --out.")
    # The search resolves candidates as it proposes them, so the context spans the whole sweep.
    with status.report_compilation(), use_parsing_context(overrides, resumed_directory):
        plan = Sweep(source, overrides, ray.total_cpus)
        directory = run_directory.choose_run_directory(
            requested_directory, plan.name, plan.storage_path, resume
        )
        dependencies = Dependencies(directory, source.search_paths)
        resolved = dependencies.pin(plan.to_dict())
        if resume:
            (stored,) = resuming.check_unchanged(directory, resolved, dependencies)
            _check_budget_not_lowered(plan, stored, directory)
            plan.notes.extend(resuming.recover_trials(directory, trust, dry_run))

        # Importing Ray takes seconds, so the checks that do not need it come first.
        from combatrl.tune import results
        from combatrl.tune.runner import SweepRunner

        silence_ray_loggers()
        report_directory = _choose_report_directory(
            parse_optional_path("report", report), directory, resume
        )
        trackers = trackers or TrackerOptions()
        callbacks = trackers.create_callbacks(plan.name)
        with prefix_errors(plan.location):
            sweeper = SweepRunner(plan, directory, dependencies, trust)
            jobs = sweeper.list_example_jobs()
            ray.check_resources([job.request for job in jobs])
        status.print_notes(plan.notes)
        seed_count = plan.settings.seeds
        status.print_line(
            f"{'Resuming' if resume else 'Sweeping'} {plan.name}: {sweeper.count} candidates, "
            f"{seed_count} seed{'s' * (seed_count > 1)} of {plan.budget:,} steps each, "
            f"ranked by {plan.metric}"
        )
        if dry_run:
            trials = {
                f"{name} ({format_params(params)})": plan.build_candidate(
                    params
                ).experiment.to_dict()
                for name, params in sweeper.params.items()
            }
            return SweepResult(
                directory, *summarize_dry_run(trials or plan.to_dict()), _reject_report
            )

        report_command = command or format_command("sweep", directory / EXPERIMENT_FILE)
        with (
            TrainingProgress(True, progress) as display,
            ray.place_jobs(jobs, trackers.needs_ray) as placement,
            run_directory.open_run(
                directory, plan.name, plan.base.seed, resolved, resume, source.search_paths
            ),
            dependencies.install(),
        ):
            stop_criteria = {ENV_STEPS: plan.budget}
            ranking, is_interrupted = sweeper.run(
                lambda job, metrics: display.update(job.name, stop_criteria, metrics),
                placement,
                callbacks,
            )
            summary = results.summarize_sweep(plan, ranking)
            report_content = results.build_report_content(
                plan, summary, report_command, directory, source.search_paths
            )
            write_report = partial(_write_report, report_content, directory)
            is_complete = bool(summary["best"]) and not is_interrupted
            keeps_previous_results = not is_complete and (directory / results.BEST_FILE).exists()
            if not keeps_previous_results:
                outputs = SweepOutputs(directory)
                for name, text in results.format_files(plan, summary, dependencies).items():
                    if backup := outputs.write_file(name, text):
                        status.print_notes([f"the earlier {name} is kept as {backup}."])
                write_report(report_directory)
            if not is_interrupted:
                record_state(directory, RunState.FINISHED if is_complete else RunState.FAILED)

    seconds = time.monotonic() - start_time
    lines = [summary["verdict"], "", *results.format_ranking_table(plan, ranking), ""]
    lines.append(f"Took {seconds:.0f} s. Saved in {directory}")
    if keeps_previous_results:
        lines.append("The earlier results are unchanged.")
    else:
        lines.append(f"Report: {report_directory / REPORT_PAGE_FILE}")
    if is_interrupted:
        flags = [
            "--resume",
            "--out",
            directory,
            *["--trust"] * (trust or plan.base.references_code),
        ]
        lines.append(f"To go on: {format_command('sweep', *flags)}")
    elif summary["best"]:
        lines.append(f"Next: {format_command('train', directory / results.BEST_FILE)}")
    content = {"run_dir": str(directory), "seconds": seconds, "interrupted": is_interrupted}
    result = SweepResult(directory, content | summary, "\n".join(lines), write_report)
    if is_interrupted:
        raise TrainingInterrupted(lines[-1], result)
    if not summary["best"]:
        message = "no candidate finished. Each trial's directory has its cause in error.txt."
        raise TrialsFailedError(message, result)
    return result


def _check_budget_not_lowered(plan: Sweep, stored: Mapping[str, Any], directory: Path) -> None:
    for key, previous, requested in (
        (ENV_STEPS, stored["stop"][ENV_STEPS], plan.budget),
        ("samples", stored["sweep"].get("samples", 0), plan.settings.samples or 0),
    ):
        if requested < previous:
            raise InputError(f"--resume: {key} may grow, but {directory} already has {previous:g}.")


def _choose_report_directory(
    requested: Path | None, sweep_directory: Path, is_resuming: bool = False
) -> Path:
    """An earlier report is replaced only if the sweep has recorded it, and it is unedited."""
    from combatrl.tune.results import RESULT_FILE

    directory = requested or sweep_directory / "report"
    outputs = SweepOutputs(sweep_directory)
    has_foreign_files = bool(outputs.find_foreign_files(directory, (*REPORT_ENTRIES, RESULT_FILE)))
    if not requested or (is_resuming and (directory / RESULT_FILE).exists()):
        return find_unused_path(directory) if has_foreign_files else directory
    if has_foreign_files or not directory.is_dir():
        check_report_directory(directory, RESULT_FILE)
    return directory


def _write_report(content: Content, sweep_directory: Path, report: Path) -> None:
    from combatrl.tune import results

    _choose_report_directory(report, sweep_directory)
    results.write_report(content, report, SweepOutputs(sweep_directory))


def _reject_report(report: Path) -> NoReturn:
    raise InputError(f"cannot write a report to {report}: dry_run=True trains nothing.")
