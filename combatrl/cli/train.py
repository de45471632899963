"""`combatrl train`, which also takes the forms of the old `rllib train`."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

import combatrl
from combatrl.api.console import StatusPrinter
from combatrl.cli import options
from combatrl.cli.output import train_and_print
from combatrl.validation.errors import InputError

Text = str | None


@dataclass
class ExperimentFlags:
    """The experiment file, and the flags that override its keys."""

    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[file] [FILE]",
            help="An experiment file in YAML or Python, such as algorithms/ppo_combat.yaml.",
        ),
    ] = None
    file: Annotated[Text, Option("--config-file", "-f", help="The same as FILE.")] = None
    algo: Annotated[
        Text,
        Option("--algo", "--run", "-a", "-r", help="The algorithm, such as BatchedPPO or SAC."),
    ] = None
    env: Annotated[Text, Option("--env", "-e", help="The env: an id, or module.Class.")] = None
    config: Annotated[
        Text, Option("--config", "-c", metavar="JSON", help="Keys of the experiment's `config`.")
    ] = None
    stop: Annotated[
        Text,
        Option(
            "--stop", "-s", metavar="JSON", help="Metrics, each with the value at which to stop."
        ),
    ] = None
    seed: Annotated[int | None, Option(help="The training seed. [default: the file's, or 0]")] = (
        None
    )
    device: options.TrainingDevice = None
    assignments: options.Overrides = None
    num_samples: Annotated[
        int | None, Option(help="Train each trial this many times, with different seeds.")
    ] = None
    verbosity: Annotated[int, Option("-v", count=True, help="Show RLlib's log; -vv all.")] = 0

    def get_experiment(self) -> str | dict[str, Any] | None:
        files = [*(self.arguments or ()), *filter(None, [self.file])]
        files = files[1:] if files[:1] == ["file"] else files
        if len(files) > 1:
            raise InputError(f"name one file, not {' and '.join(files)}.")
        return files[0] if files else {self.algo: {}} if self.algo else None


@dataclass
class RunFlags:
    """Where the run is stored, and what it starts from."""

    out: options.RunDirectory = None
    name: Annotated[
        Text, Option("--experiment-name", "-n", help="The NAME in the default run directory.")
    ] = None
    storage_path: Annotated[
        Text,
        Option(
            "--storage-path",
            "--local-dir",
            metavar="DIR",
            help="The parent of the default run directory. [default: runs]",
        ),
    ] = None
    resume: options.Resume = False
    restore: Annotated[Text, Option(metavar="DIR", help="Start from this checkpoint.")] = None
    trust: options.Trust = False


@dataclass
class CheckpointFlags:
    checkpoint_freq: Annotated[
        int | None,
        Option(help="The number of iterations between checkpoints. [default: every two minutes]"),
    ] = None
    keep_checkpoints_num: Annotated[
        int | None,
        Option(
            help="How many checkpoints to keep. [default: all with --checkpoint-freq, or else 2]"
        ),
    ] = None
    checkpoint_score_attr: Annotated[
        Text, Option(help="Keep the checkpoints that are best by this metric.")
    ] = None
    checkpoint_at_end: Annotated[bool | None, Option(hidden=True)] = None


@dataclass
class SchedulerFlags:
    scheduler: Annotated[
        Text,
        Option(help="Stop weak trials: ASHA, HyperBand or MedianStoppingRule. [default: FIFO]"),
    ] = None
    scheduler_config: Annotated[Text, Option(metavar="JSON", help="The scheduler's arguments.")] = (
        None
    )


@dataclass
class TrainTrackerFlags(options.TrackerFlags):
    wandb_run_name: Annotated[
        Text, Option(help="The run's name in Weights & Biases. [default: the trial's]")
    ] = None


@dataclass
class LegacyFlags:
    """The flags of the old `rllib train` that are translated or dropped."""

    framework: Annotated[Text, Option(hidden=True)] = None
    upload_dir: Annotated[Text, Option(hidden=True)] = None
    resources_per_trial: Annotated[Text, Option(hidden=True)] = None
    trace: Annotated[bool, Option("--trace", "--eager", hidden=True)] = False
    torch: Annotated[bool, Option("--torch", hidden=True)] = False
    local_mode: Annotated[bool, Option("--local-mode", hidden=True)] = False
    ray_ui: Annotated[bool, Option("--ray-ui/--no-ray-ui", hidden=True)] = False


def train_command(
    *,
    experiment: ExperimentFlags,
    run: RunFlags,
    dry_run: options.DryRun = False,
    checkpoints: CheckpointFlags,
    scheduling: SchedulerFlags,
    ray: options.RayFlags,
    trackers: TrainTrackerFlags,
    legacy: LegacyFlags,
    as_json: options.Json = False,
) -> None:
    """Train the experiments in FILE, or --algo on --env. Ctrl-C saves and stops."""
    StatusPrinter().print_notes(
        [options.LOCAL_MODE_NOTE] * legacy.local_mode
        + ["--ray-ui is dropped: the dashboard queries cloud metadata services."] * legacy.ray_ui
    )
    function = partial(
        combatrl.run_experiment,
        experiment.get_experiment(),
        seed=experiment.seed,
        output_directory=run.out,
        overrides=_build_overrides(experiment, checkpoints, legacy),
        name=run.name,
        storage_path=run.storage_path,
        resume=run.resume,
        restore=run.restore,
        trust=run.trust,
        scheduler=scheduling.scheduler,
        scheduler_config=options.parse_json_object(
            "--scheduler-config", scheduling.scheduler_config
        ),
        ray=ray.to_options(verbose=experiment.verbosity > 0),
        trackers=combatrl.TrackerOptions(**vars(trackers)),
        dry_run=dry_run,
    )
    train_and_print(function, dry_run, as_json)


def _build_overrides(
    experiment: ExperimentFlags, checkpoints: CheckpointFlags, legacy: LegacyFlags
) -> dict[str, Any]:
    """A dedicated flag takes precedence over --config, and both over --set."""
    from combatrl.validation.settings import merge_settings

    config = {
        "framework": "torch" if legacy.torch else legacy.framework,
        "device": experiment.device,
        "eager_tracing": legacy.trace or None,
        "log_level": (None, "INFO", "DEBUG")[min(experiment.verbosity, 2)],
    }
    checkpoint_config = {
        "checkpoint_frequency": checkpoints.checkpoint_freq,
        "num_to_keep": checkpoints.keep_checkpoints_num,
        "checkpoint_score_attribute": checkpoints.checkpoint_score_attr,
        "checkpoint_at_end": checkpoints.checkpoint_at_end,
    }
    overrides = {
        "run": experiment.algo,
        "env": experiment.env,
        "stop": options.parse_json_object("--stop", experiment.stop),
        "config": options.parse_json_object("--config", experiment.config) | _drop_unset(config),
        "num_samples": experiment.num_samples,
        "checkpoint_config": _drop_unset(checkpoint_config),
        "upload_dir": legacy.upload_dir,
        "resources_per_trial": legacy.resources_per_trial,
    }
    return merge_settings(options.parse_assignments(experiment.assignments), _drop_unset(overrides))


def _drop_unset(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value not in (None, {})}
