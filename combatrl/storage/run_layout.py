"""The file names in a run directory. Reading one needs neither torch nor Ray."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from combatrl.storage.checksums import MANIFEST
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.json_files import check_version, read_json

RUN_FORMAT = 1
#: The format of the result file beside difficulty tiers or attackers.
RESULT_FORMAT = 1
RUN_METADATA_FILE, EXPERIMENT_FILE, METRICS_FILE = "run.json", "experiment.yaml", "result.json"
#: Tune writes these into a trial's directory too.
METRICS_TABLE_FILE, TRIAL_CONFIG_FILE = "progress.csv", "params.json"
POLICIES, SNAPSHOTS, POLICY_METADATA_FILE = "policies", "snapshots", "policy.json"
#: A failed trial's traceback, and a sweep's results.
ERROR_FILE, RANKING_FILE = "error.txt", "ranking.json"
LEAGUE_TABLE = "league.json"
CHECKPOINT_METADATA_FILE = "rllib_checkpoint.json"
#: RLlib pickles the class and the config of each component of a checkpoint into this file.
CONSTRUCTOR_FILE = "class_and_ctor_args.pkl"
#: Written last. A checkpoint without it is incomplete.
COMMIT_FILE = "sealed.json"
#: In the checkpoint of a builtin algorithm's difficulty tier.
HANDICAP_FILE = "handicap.json"
#: Beside the directories `tier_1`, `tier_2` and so on.
TIERS_FILE = "tiers_result.json"
#: The metric that counts a run's steps.
ENV_STEPS = "num_env_steps_sampled_lifetime"
_CHECKPOINT_NAME = re.compile("checkpoint_[0-9]+")


def read_run_metadata(run: Path) -> dict[str, Any]:
    metadata = read_json(run / RUN_METADATA_FILE)
    with prefix_errors(run / RUN_METADATA_FILE):
        check_version(metadata, "format_version", RUN_FORMAT)
    return metadata


def list_policy_metadata_files(directory: Path) -> list[Path]:
    """Skip the hidden directories, which are still being written."""
    return sorted(directory.glob(f"[!.]*/{POLICY_METADATA_FILE}"))


def list_checkpoints(trial: Path) -> list[Path]:
    """Return the paths that are named as we name checkpoints, oldest first."""
    paths = (path for path in trial.glob("checkpoint_*") if _CHECKPOINT_NAME.fullmatch(path.name))
    return sorted(paths, key=get_checkpoint_index)


def get_checkpoint_index(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("_")[2])


def list_indexed_directories(parent: Path, stem: str) -> dict[Path, int]:
    """Return the index of each directory `parent/<stem>_<index>`, in the order of the indices."""
    suffixes = {path: path.name[len(stem) + 1 :] for path in parent.glob(f"{stem}_*/")}
    pairs = sorted((int(suffix), path) for path, suffix in suffixes.items() if suffix.isdecimal())
    return {path: index for index, path in pairs}


def list_committed_checkpoints(trial: Path) -> list[Path]:
    """Return the committed checkpoints, oldest first."""
    return [path for path in list_checkpoints(trial) if _is_committed(path)]


def list_loadable_checkpoints(trial: Path) -> list[Path]:
    """Like `list_committed_checkpoints`, but `trial` may be a `Tuner`'s, which commits none."""
    if (trial.resolve().parent / RUN_METADATA_FILE).exists():
        return list_committed_checkpoints(trial)
    return list_committed_checkpoints(trial) or [
        path for path in list_checkpoints(trial) if (path / MANIFEST).exists()
    ]


def find_run_directory(path: Path) -> Path | None:
    """Return the run that is or contains `path`."""
    path = path.resolve()
    return next(
        (parent for parent in (path, *path.parents) if (parent / RUN_METADATA_FILE).is_file()), None
    )


def get_only_trial(run: Path) -> Path:
    """Return the directory of a run's checkpoints. `run` may be that directory itself."""
    if (run / "trial_1").is_dir():
        raise InputError(f"{run} holds several trials. Name one, such as {run / 'trial_0'}.")
    return run / "trial_0" if (run / "trial_0").is_dir() else run


def find_handicap_file(path: Path) -> Path | None:
    """Return the file that makes the copy of a builtin algorithm's run a difficulty tier."""
    checkpoint = find_builtin_checkpoint(path)
    return file if checkpoint and (file := checkpoint / HANDICAP_FILE).exists() else None


def find_builtin_checkpoint(path: Path) -> Path | None:
    """Return the checkpoint that `path` is or holds, if it is of a builtin algorithm.

    A batched algorithm's checkpoints are those with a `policies` directory.
    """
    directory = path.expanduser()
    if not directory.is_dir() or list_policy_metadata_files(directory / POLICIES):
        return None
    for checkpoint in (directory, *list_committed_checkpoints(get_only_trial(directory))[-1:]):
        if (checkpoint / CHECKPOINT_METADATA_FILE).exists():
            return None if (checkpoint / POLICIES).is_dir() else checkpoint
    return None


def _is_committed(checkpoint: Path) -> bool:
    """A user's copy of a checkpoint records the name of the original."""
    with suppress(InputError):
        return read_json(checkpoint / COMMIT_FILE).get("name", checkpoint.name) == checkpoint.name
    return (checkpoint / COMMIT_FILE).exists()
