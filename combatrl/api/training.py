"""`run_experiment`, the function behind `combatrl train`."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from combatrl.algorithms.rllib_builtin.translation import LegacyKeyTranslator
from combatrl.api.arguments import Overrides, check_optional_type, parse_overrides
from combatrl.api.console import StatusPrinter
from combatrl.api.experiment_inputs import (
    parse_experiment_overrides,
    read_experiments,
    summarize_dry_run,
    use_parsing_context,
)
from combatrl.api.paths import PathLike, parse_optional_path, parse_path_string
from combatrl.api.progress import TrainingProgress, format_metrics
from combatrl.api.ray_options import RayOptions, isolate_ray, silence_ray_loggers
from combatrl.api.results import Content, TrainingInterrupted, TrialsFailedError, to_json_types
from combatrl.api.run import Run
from combatrl.api.tracker_options import TrackerOptions
from combatrl.experiments import resuming, run_directory
from combatrl.experiments.dependencies import Dependencies
from combatrl.experiments.files import TrialSpec, plan_trials
from combatrl.storage.plugins import format_command
from combatrl.storage.run_layout import ENV_STEPS
from combatrl.storage.run_state import RunState, record_state
from combatrl.validation.errors import InputError, RunError, prefix_errors

if TYPE_CHECKING:
    from combatrl.experiments.training import TrialResult
    from combatrl.experiments.tune_loop import StopReason

_REPORTED_METRIC_PREFIXES = ("env_runners/", "learners/", "evaluation/")


class TrainingResult(Run):
    """The `Run` that `run_experiment` returns, with the outcome of that call."""

    def __init__(self, path: Path, content: Content, summary: str) -> None:
        super().__init__(path)
        self._content = content
        #: The text that the command prints.
        self.summary = summary

    def to_dict(self) -> Content:
        """Return a copy of what the command prints with `--json`."""
        return to_json_types(self._content)

    def __repr__(self) -> str:
        return self.summary if self._is_dry_run else super().__repr__()

    def _repr_html_(self) -> str:
        if not self._is_dry_run:
            return super()._repr_html_()
        return f"<p>Dry run of {escape(str(self.path))}</p><pre>{escape(self.summary)}</pre>"

    @property
    def _is_dry_run(self) -> bool:
        return "run_dir" not in self._content


@isolate_ray()
def run_experiment(
    experiment: PathLike | Mapping[str, Any] | None = None,
    *,
    seed: int | None = None,
    output_directory: PathLike | None = None,
    overrides: Overrides | None = None,
    name: str | None = None,
    storage_path: PathLike | None = None,
    resume: bool = False,
    restore: PathLike | None = None,
    trust: bool = False,
    scheduler: str | None = None,
    scheduler_config: Mapping[str, Any] | None = None,
    ray: RayOptions | None = None,
    trackers: TrackerOptions | None = None,
    dry_run: bool = False,
    progress: bool = True,
) -> TrainingResult:
    """Train an experiment, as `combatrl train` does, and return its `Run`.

    Args:
        experiment: An experiment file, a dict with a file's content, or one experiment's dict
            (`run`, `env`, `stop`, `config`). May be None with `resume` and `output_directory`.
        seed: Overrides `config.seed`.
        output_directory: A new or empty directory. Defaults to `storage_path/NAME-TIME`.
        overrides: Values by dotted key, such as `{"config.lr": 1e-3}`.
        name: Replaces the experiment's name in the default directory and in trackers.
        storage_path: The parent of the default directory. Defaults to `runs`.
        resume: Continue the run in `output_directory`, or the latest run with this name.
        restore: A checkpoint to start from. A `Run` stands for its latest checkpoint.
        trust: Import the modules and unpickle the code that a resumed or restored run holds.
        scheduler: FIFO, ASHA, HyperBand or MedianStoppingRule. Defaults to a resumed run's own.
        scheduler_config: The scheduler's arguments.
        ray: The Ray to start or join, unless this process already runs one.
        trackers: Weights & Biases and MLflow settings.
        dry_run: Only validate. `to_dict()["trials"]` has the trials, and nothing is written.
        progress: Whether to print notes and progress on stderr.

    Raises:
        InputError: An argument or a setting is invalid.
        RunError: A trial failed.
        KeyboardInterrupt: A stop signal arrived. The trials were saved first.
    """
    check_optional_type("name", name, str)
    check_optional_type("scheduler", scheduler, str)
    check_optional_type("ray", ray, RayOptions)
    check_optional_type("trackers", trackers, TrackerOptions)
    start_time, status, ray = time.monotonic(), StatusPrinter(progress), ray or RayOptions()
    directory = parse_optional_path("output_directory", output_directory)
    resumed_directory = directory if resume else None
    overrides = parse_experiment_overrides(overrides, seed) | _parse_restore(restore)
    if not (source := read_experiments(experiment, resumed_directory, trust, "algorithms")):
        raise InputError("name an experiment file, or give --algo and --env.")
    with use_parsing_context(overrides, resumed_directory):
        plan = plan_trials(source, overrides, ray.total_cpus)
    trials, name, notes = plan.trials, name or plan.trials[0].name, list(plan.notes)
    root = parse_path_string("storage_path", storage_path) if storage_path else plan.storage_path
    directory = run_directory.choose_run_directory(directory, name, root, resume)
    dependencies = Dependencies(directory, source.search_paths)

    scheduler, scheduler_options = resuming.choose_scheduler(
        directory if resume else None,
        scheduler,
        parse_overrides("scheduler_config", scheduler_config),
    )
    if resume:
        stored = resuming.check_unchanged(directory, _serialize_trials(trials), dependencies)
        notes += _keep_checkpoint_config(trials, stored, overrides.get("checkpoint_config") or {})
    resolved = dependencies.pin(_serialize_trials(trials))
    experiments = [trial.experiment for trial in trials]
    for trial in trials:
        resuming.check_restorable(trial.experiment, trust)

    # Importing Ray takes seconds, so the checks that do not need it come first.
    from combatrl.experiments import schedulers, training

    silence_ray_loggers()
    translator = LegacyKeyTranslator()
    with prefix_errors("--scheduler"):
        scheduling = schedulers.make_scheduler(
            scheduler, scheduler_options, experiments, translator
        )
    trackers = trackers or TrackerOptions()
    callbacks = trackers.create_callbacks(name)
    notes += translator.notes
    if not (plan.time_budget_s or scheduling.stop or all(t.experiment.stop for t in trials)):
        notes.append("no stop rule: Ctrl-C saves and stops.")
    notes += filter(
        None, (t.experiment.get_resume_caveat() for t in trials if resume or t.experiment.restore)
    )
    jobs = [
        training.build_job(index, trial.experiment, dependencies, len(trials) == 1, scheduling.stop)
        for index, trial in enumerate(trials)
    ]
    with prefix_errors(source.location):
        ray.check_resources([job.request for job in jobs])
    if resume:
        pairs = zip(stored, experiments, strict=False)
        stop_criteria = [(previous.get("stop", {}), current.stop) for previous, current in pairs]
        notes += resuming.recover_trials(directory, trust, dry_run, stop_criteria)
    status.print_notes(notes)
    if dry_run:
        return TrainingResult(directory, *summarize_dry_run(resolved))

    seed = experiments[0].seed
    scope = f"{len(trials)} trials" if len(trials) > 1 else f"seed {seed}"
    status.print_line(f"{'Resuming' if resume else 'Training'} {name} with {scope}")
    stop_by_job = {job.name: t.experiment.stop for job, t in zip(jobs, trials, strict=True)}
    with (
        status.report_compilation(),
        TrainingProgress(len(jobs) > 1, progress) as display,
        ray.place_jobs(jobs, trackers.needs_ray) as placement,
        run_directory.open_run(directory, name, seed, resolved, resume, source.search_paths),
        dependencies.install(),
    ):
        resuming.record_scheduler(directory, scheduler, scheduler_options)
        outcomes, stop_reason = training.train(
            trials,
            jobs,
            directory,
            lambda job, metrics: display.update(job.name, stop_by_job[job.name], metrics),
            placement,
            scheduling.scheduler,
            callbacks=callbacks,
            trust=trust,
            time_budget_s=plan.time_budget_s,
        )
        if not stop_reason.is_interrupted:
            has_failed = any(outcome.error for outcome in outcomes)
            record_state(directory, RunState.FAILED if has_failed else RunState.FINISHED)
    seconds = time.monotonic() - start_time
    return _check_result(_build_result(directory, trials, outcomes, stop_reason, seconds, trust))


def _parse_restore(restore: PathLike | None) -> dict[str, Any]:
    if restore is None:
        return {}
    if isinstance(restore, Run) and not restore.checkpoint:
        raise InputError(f"restore: {restore} has no checkpoint.")
    checkpoint = restore.checkpoint if isinstance(restore, Run) else restore
    return {"restore": parse_path_string("restore", checkpoint)}


def _format_trial_names(trials: list[TrialSpec]) -> Iterator[str]:
    name_counts = Counter(trial.name for trial in trials)
    for index, trial in enumerate(trials):
        variant = ", ".join(f"{key}={value}" for key, value in trial.variant.items())
        yield trial.name if name_counts[trial.name] == 1 else f"{trial.name} {index} ({variant})"


def _serialize_trials(trials: list[TrialSpec]) -> dict[str, Any]:
    names = _format_trial_names(trials)
    return {name: trial.experiment.to_dict() for name, trial in zip(names, trials, strict=True)}


def _keep_checkpoint_config(
    trials: list[TrialSpec], stored_experiments: list[dict[str, Any]], overrides: Overrides
) -> list[str]:
    """A stricter config deletes checkpoints, so only `overrides` may change it. Return notes."""
    notes = []
    for trial, stored in zip(trials, stored_experiments, strict=False):
        requested = trial.experiment.checkpoint_config
        values = requested.model_dump()
        overridden = {key: value for key, value in values.items() if key in overrides}
        merged = requested.parse(stored.get("checkpoint_config", {}) | overridden)
        trial.experiment.checkpoint_config = merged
        if merged.model_dump() != values:
            notes.append("checkpoint_config stays as the run had it. A flag or --set changes it.")
    return notes


def _build_result(
    directory: Path,
    trials: list[TrialSpec],
    outcomes: list["TrialResult"],
    stop_reason: "StopReason",
    seconds: float,
    trust: bool,
) -> TrainingResult:
    rows: list[dict[str, Any]] = []
    lines, is_interrupted = [], stop_reason.is_interrupted
    for name, trial, outcome in zip(_format_trial_names(trials), trials, outcomes, strict=True):
        path, metrics, checkpoint, error = outcome
        reported = {k: v for k, v in metrics.items() if k.startswith(_REPORTED_METRIC_PREFIXES)}
        rows.append(
            {
                "name": name,
                "run_dir": str(path),
                "checkpoint": checkpoint and str(checkpoint),
                "seed": trial.experiment.seed,
                "env_steps": int(metrics.get(ENV_STEPS, 0)),
                "iterations": metrics.get("training_iteration", 0),
                "error": error,
                "metrics": reported,
            }
        )
        if len(trials) > 1:
            text = f"failed: {error}" if error else "  ".join(format_metrics(metrics))
            lines.append(f"{path.name}  {name}: {text}")

    env_steps = sum(row["env_steps"] for row in rows)
    verb = "Stopped early after" if is_interrupted else "Trained"
    lines.append(f"{verb} {env_steps:,} steps in {seconds:.0f} s. Saved in {directory}")
    trust_flag = ["--trust"] * (trust or any(trial.experiment.references_code for trial in trials))
    if is_interrupted or stop_reason.is_out_of_time:
        command = format_command("train", "--resume", "--out", directory, *trust_flag)
        reason = "time_budget_s is spent. " * stop_reason.is_out_of_time
        lines.append(f"{reason}To go on: {command}")
    trained = [row["run_dir"] for row in rows if row["checkpoint"] and not row["error"]]
    if trained and not is_interrupted:
        target = directory if len(trained) == len(rows) else trained[0]
        lines.append(f"Next: {format_command('evaluate', target, *trust_flag)}")
    content = (rows[0] if len(rows) == 1 else {}) | {
        "run_dir": str(directory),
        "env_steps": env_steps,
        "seconds": seconds,
        "interrupted": is_interrupted,
        "trials": rows,
    }
    return TrainingResult(directory, content, "\n".join(lines))


def _check_result(result: TrainingResult) -> TrainingResult:
    content = result.to_dict()
    # Checked first: a signal to the whole process group also makes the trials fail.
    if content["interrupted"]:
        raise TrainingInterrupted(result.summary, result)
    trial_count = len(content["trials"])
    failure_count = sum(bool(trial["error"]) for trial in content["trials"])
    if failure_count and trial_count == 1:
        checkpoint = content["checkpoint"]
        raise RunError(
            f"training failed: {content['error']}\nDetails are in {result.path / 'trial_0'}"
            + (f"\nThe last good checkpoint is {checkpoint}" if checkpoint else "")
        )
    if failure_count:
        raise TrialsFailedError(
            f"{failure_count} of {trial_count} trials failed. Each has its cause in error.txt.",
            result,
        )
    return result
