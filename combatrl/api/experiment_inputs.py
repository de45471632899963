"""Reads the arguments that `run_experiment` and `run_sweep` share."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from combatrl.algorithms.checkpoints.migrations import accept_stored_keys
from combatrl.api.arguments import copy_settings, parse_integer, parse_overrides
from combatrl.api.run import Run
from combatrl.experiments.files import ExperimentSource, read_source
from combatrl.experiments.resuming import migrate_source, read_stored_source
from combatrl.validation.errors import InputError
from combatrl.validation.paths import resolve_overrides_in
from combatrl.validation.settings import merge_settings
from combatrl.validation.yaml_files import format_yaml, parse_yaml

#: The keys of one experiment whose values are dicts, and so could be mistaken for named ones.
_SECTION_KEYS = {"config", "stop", "seats", "checkpoint_config"}


def read_experiments(
    experiment: Any, resumed_directory: Path | None, trust: bool, default_directory: str
) -> ExperimentSource | None:
    """Read a file or a dict, or else the stored experiments of the run that is resumed."""
    source = _read_source(experiment, resumed_directory, trust, default_directory)
    if source and resumed_directory:
        migrate_source(source, resumed_directory)
    return source


def _read_source(
    experiment: Any, resumed_directory: Path | None, trust: bool, default_directory: str
) -> ExperimentSource | None:
    if experiment is None:
        return read_stored_source(resumed_directory, trust) if resumed_directory else None
    if isinstance(experiment, Run):
        raise InputError(
            f"experiment must be a file or a dict; got {experiment!r}. To continue that run, pass "
            "output_directory=run and resume=True."
        )
    if isinstance(experiment, str | os.PathLike):
        return read_source(experiment, default_directory)
    if not isinstance(experiment, Mapping):
        raise InputError(f"experiment must be a file or a dict; got {experiment!r}.")
    content = copy_settings(experiment)
    if content.keys() & _SECTION_KEYS or not all(isinstance(v, dict) for v in content.values()):
        name = content.get("run")
        content = {name if isinstance(name, str) else "experiment": content}
    return ExperimentSource("experiment", content)


def parse_experiment_overrides(overrides: Any, seed: Any) -> dict[str, Any]:
    seed_override = {} if seed is None else {"config": {"seed": parse_integer("seed", seed)}}
    return merge_settings(parse_overrides("overrides", overrides), seed_override)


@contextmanager
def use_parsing_context(overrides: Any, resumed_directory: Path | None) -> Iterator[None]:
    """Resolve paths in `overrides` from the working directory, and accept a run's stored keys."""
    with resolve_overrides_in(Path(), overrides), accept_stored_keys(resumed_directory):
        yield


def summarize_dry_run(experiments: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the result's content and text. Python objects appear in their stored form."""
    text = format_yaml(experiments)
    return {"trials": parse_yaml(text, limit_size=False)}, text.rstrip()
