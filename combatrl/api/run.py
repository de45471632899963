"""`Run`: a training run on disk. Reading one needs no Ray and runs none of its code."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from combatrl.api.paths import PathLike, parse_path
from combatrl.api.results import format_html
from combatrl.storage.run_layout import (
    ENV_STEPS,
    METRICS_FILE,
    RUN_METADATA_FILE,
    TRIAL_CONFIG_FILE,
    find_run_directory,
    get_only_trial,
    list_checkpoints,
    list_committed_checkpoints,
    list_indexed_directories,
    read_run_metadata,
)
from combatrl.storage.run_plugins import load_run_plugins
from combatrl.validation.errors import InputError
from combatrl.validation.json_files import read_json_lines

if TYPE_CHECKING:
    import pandas as pd

    from combatrl.policies.policy import Policy

#: The label of each metric in a run's summary table.
_SUMMARY_COLUMNS = {
    "trial": "trial",
    "training_iteration": "iterations",
    ENV_STEPS: "env_steps",
    "env_runners/episode_return_mean": "mean_return",
    "env_runners/win_rate": "win_rate",
    "env_runners/satisfied_rate": "satisfied_rate",
    "score": "score",
}


class Run(os.PathLike[str]):
    """A training run on disk, or one of its trials. `path` is its directory.

    A `Run` is accepted wherever a path is, including `restore=run` and `f"run:{run}"` in `seats`.
    The one that `run_experiment` returns also has `to_dict()`, which is what `train --json` prints.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    @property
    def trials(self) -> list["Run"]:
        """One `Run` for each trial, in order. A trial's only trial is itself."""
        if _is_trial_directory(self.path):
            return [Run(self.path)]
        if (self.path / RUN_METADATA_FILE).exists():
            return list(map(Run, list_indexed_directories(self.path, "trial")))
        return list(map(Run, sorted(filter(_is_trial_directory, self.path.glob("*/")))))

    @property
    def metrics(self) -> "pd.DataFrame":
        """One row for each trial and iteration, read from disk at every access.

        The `trial` column has the trial's name. Nested keys are joined with `/`.
        """
        import pandas as pd

        rows = [
            {"trial": trial.path.resolve().name} | row
            for trial in self.trials
            for row in _read_metric_rows(trial.path)
        ]
        return pd.json_normalize(rows, sep="/")

    @property
    def checkpoint(self) -> Path | None:
        """The latest complete checkpoint. A run with several trials raises InputError."""
        trial = get_only_trial(self._resolve_tuner_trial())
        # A `Tuner` does not write the commit file.
        is_from_tuner = not find_run_directory(trial)
        checkpoints = (list_checkpoints if is_from_tuner else list_committed_checkpoints)(trial)
        return checkpoints[-1] if checkpoints else None

    def load_policy(self, name: str | None = None, *, trust: bool = False) -> "Policy":
        """Load the latest policy. `name` selects one if the run trained several."""
        from combatrl.policies.files import load_policy

        return load_policy(self._resolve_tuner_trial(), name, trust=trust)

    def _resolve_tuner_trial(self) -> Path:
        """Return the only trial of a `Tuner`'s experiment, and `path` for any other directory."""
        if (self.path / RUN_METADATA_FILE).exists() or not (trials := self.trials):
            return self.path
        if len(trials) > 1:
            raise InputError(f"{self.path} holds several trials. Name one, such as {trials[0]}.")
        return trials[0].path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        """Return the path, so that `f"run:{run}"` is a valid entry in `seats`."""
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        table = self.metrics
        if len(table):
            columns = [key for key in _SUMMARY_COLUMNS if key in table]
            table = table.groupby("trial").tail(1)[columns].rename(columns=_SUMMARY_COLUMNS)
        return format_html([f"Run {self.path}"], table)


def load_run(path: PathLike, *, trust: bool = False) -> Run:
    """Open a run's directory, one of its trials, or a `ray.tune.Tuner`'s experiment or trial.

    Args:
        path: The directory.
        trust: Whether to import the plugins that the run trained with. This runs their code.

    Raises:
        InputError: `path` is neither a run nor a trial.
    """
    directory = parse_path("path", path)
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory.")
    if (directory / RUN_METADATA_FILE).exists():
        read_run_metadata(directory)
    elif not Run(directory).trials:
        raise InputError(
            f"{directory} is not a run or a trial: it has no {RUN_METADATA_FILE} or {METRICS_FILE}."
        )
    if trust:
        load_run_plugins(directory)
    return Run(directory)


def _is_trial_directory(path: Path) -> bool:
    return (path / METRICS_FILE).is_file() or (path / TRIAL_CONFIG_FILE).is_file()


def _read_metric_rows(trial: Path) -> list[dict[str, Any]]:
    if not (path := trial / METRICS_FILE).exists():
        return []
    rows = read_json_lines(path, True)
    return [{key: value for key, value in row.items() if key != "config"} for row in rows]
