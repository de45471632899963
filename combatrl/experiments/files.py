"""Reads an experiment file in any supported form, and expands it into trials."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, product
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.request import urlopen

from pydantic import Field

from combatrl.algorithms.catalog import is_batched_algorithm
from combatrl.algorithms.rllib_builtin.code_references import require_no_code
from combatrl.algorithms.rllib_builtin.translation import LegacyKeyTranslator, has_legacy_form
from combatrl.envs.config.base import EnvConfig
from combatrl.envs.external.config import ExternalConfig
from combatrl.envs.registry import ENV_CONFIGS
from combatrl.experiments.experiment import BaseExperiment, BatchedExperiment
from combatrl.storage.imports import allow_imports
from combatrl.storage.plugins import load_inherited_plugins
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.paths import find_file, read_within_limit
from combatrl.validation.settings import Count, Settings, merge_settings
from combatrl.validation.yaml_files import parse_yaml, read_yaml

MAX_TRIALS = 1000
GRID_KEY = "grid_search"
_KeyPath = tuple[str, ...]


class ExperimentSource(NamedTuple):
    """Experiments by name, as they were written."""

    location: object
    experiments: dict[str, Any]
    search_paths: Sequence[Path] = ()
    #: False for a run's stored experiment without --trust: no module that it names is imported.
    is_trusted: bool = True


class TrialSpec(NamedTuple):
    #: The experiment's name.
    name: str
    #: The grid values and the sample index that distinguish it from the experiment's other trials.
    variant: dict[str, Any]
    experiment: BaseExperiment


class ExperimentPlan(NamedTuple):
    trials: list[TrialSpec]
    #: Messages about translated keys, dropped keys and chosen defaults.
    notes: list[str]
    storage_path: str | None
    #: Wall-clock seconds for all trials together.
    time_budget_s: float | None = None


class RunSettings(Settings):
    """The keys that apply to all trials of an experiment."""

    #: How many times each trial is repeated, each time with a different seed.
    num_samples: Annotated[Count, Field(le=MAX_TRIALS)] = 1
    #: The directory in which the run's directory is created, instead of `runs`.
    storage_path: str | None = None


def read_source(
    file: str | os.PathLike[str], shipped_subdirectory: str = "algorithms"
) -> ExperimentSource:
    if str(file).startswith(("http://", "https://")):
        with prefix_errors(file), urlopen(str(file), timeout=30) as response:
            return ExperimentSource(file, parse_yaml(read_within_limit(response)))
    path = find_file(file, shipped_subdirectory=shipped_subdirectory)
    if path.suffix.lower() != ".py":
        return ExperimentSource(path, read_yaml(path), (path.parent,))
    from combatrl.algorithms.rllib_builtin.python_experiment import read_python_experiment

    with prefix_errors(path):
        return ExperimentSource(path, {path.stem: read_python_experiment(path)}, (path.parent,))


def plan_trials(
    source: ExperimentSource, overrides: Mapping[str, Any], cpus: float = math.inf
) -> ExperimentPlan:
    """Apply `overrides` to each experiment, and expand it. Defaults are chosen to fit `cpus`."""
    translator, experiments, storage_path = LegacyKeyTranslator(), source.experiments, None
    trials: list[TrialSpec] = []
    with prefix_errors(source.location):
        if not (
            isinstance(experiments, dict)
            and experiments
            and all(isinstance(experiment, dict) for experiment in experiments.values())
        ):
            raise InputError(
                "must map each experiment's name to its `run`, `env`, `stop` and `config`."
            )
    for name, original in experiments.items():
        with prefix_errors(
            f"{source.location}: {name}" if len(experiments) > 1 else source.location
        ):
            if "sweep" in original:
                raise InputError("has a `sweep` section. Run it with `combatrl sweep`.")
            variants = list(_expand_grid(original, overrides, translator))
            for variant, content in variants:
                run_settings = RunSettings.parse(
                    {key: content.pop(key) for key in RunSettings.model_fields if key in content}
                )
                storage_path = storage_path or run_settings.storage_path
                sample_count = run_settings.num_samples
                stride = _get_seed_stride(variants, sample_count) if "seed" in variant else 1
                for sample in range(sample_count):
                    if len(trials) == MAX_TRIALS:
                        raise InputError(f"makes more than the limit of {MAX_TRIALS:,} trials.")
                    experiment = parse_experiment(
                        _offset_seed(content, sample * stride),
                        source.search_paths,
                        cpus,
                        translator.notes,
                        is_trusted=source.is_trusted,
                    )
                    sample_label = {"sample": sample} if sample_count > 1 else {}
                    trials.append(TrialSpec(str(name), variant | sample_label, experiment))

    time_budgets = list(dict.fromkeys(trial.experiment.time_budget_s for trial in trials))
    if len(time_budgets) > 1:
        raise InputError(
            f"{source.location}: time_budget_s: is one budget for all trials, so every experiment "
            f"needs the same value; got {time_budgets}. To limit each trial, use "
            "stop.time_total_s."
        )
    return ExperimentPlan(
        trials, list(dict.fromkeys(translator.notes)), storage_path, time_budgets[0]
    )


def parse_experiment(
    content: Mapping[str, Any],
    search_paths: Sequence[Path],
    cpus: float = math.inf,
    notes: Any = None,
    *,
    is_trusted: bool = True,
) -> BaseExperiment:
    """`content` has no legacy keys. Unless `is_trusted`, a key that names code is an error."""
    notes = [] if notes is None else notes
    if is_batched_algorithm(content.get("run")):
        with allow_imports(search_paths if is_trusted else None):
            return BatchedExperiment.parse(content, search_paths=search_paths, notes=notes)
    if not is_trusted:
        require_no_code(content.get("env"), content.get("config"))
    # Imported here because it imports Ray.
    from combatrl.experiments.builtin_experiment import BuiltinExperiment

    return BuiltinExperiment.parse(content, search_paths=search_paths, cpus=cpus, notes=notes)


def apply_experiment_overrides(
    settings: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    result = merge_settings(settings, overrides) | {
        key: overrides[key] for key in overrides if key == "seats"
    }
    # An env config has its own merge rules. Parsing reports any malformed value later.
    with suppress(KeyError, TypeError, AttributeError, InputError):
        base_env_config, env_overrides = (
            layer["config"]["env_config"] for layer in (settings, overrides)
        )
        if config_class := _find_config_class(result["env"], result.get("run")):
            result["config"]["env_config"] = config_class.apply_overrides(
                base_env_config, env_overrides
            )
    return result


def translate_if_legacy(
    content: Mapping[str, Any], translator: LegacyKeyTranslator
) -> dict[str, Any]:
    """Return `content` with a `config` key. A native batched experiment is not translated."""
    if content.get("run") and is_batched_algorithm(content["run"]) and not has_legacy_form(content):
        return {**content, "config": content.get("config") or {}}
    return translator.translate_experiment(content)


def _find_config_class(env: Any, run: Any) -> type[EnvConfig] | None:
    """This imports no env. RLlib's own algorithms pass an external env's config on as it is."""
    load_inherited_plugins()
    for env_id, config_class in ENV_CONFIGS.items():
        if env_id.casefold() == str(env).strip().casefold():
            return config_class
    return ExternalConfig if is_batched_algorithm(run) else None


def _expand_grid(
    original: Mapping[str, Any], overrides: Mapping[str, Any], translator: LegacyKeyTranslator
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield each grid point, and the experiment at that point without legacy keys."""
    axes = dict(_find_grid_axes(apply_experiment_overrides(original, overrides), ()))
    if (point_count := math.prod(map(len, axes.values()))) > MAX_TRIALS:
        raise InputError(f"its grid has {point_count:,} points, and the limit is {MAX_TRIALS:,}.")
    for values in product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        # Translate separately, so that an override replaces a key that the file names differently.
        base = translate_if_legacy(_select_grid_point(original, point, ()), translator)
        context = {key: base[key] for key in ("run", "env") if key in base}
        point_overrides = translate_if_legacy(
            context | _select_grid_point(overrides, point, ()), translator
        )
        variant = {keys[-1]: value for keys, value in point.items()}
        yield variant, apply_experiment_overrides(base, point_overrides)


def _find_grid_axes(content: Any, keys: _KeyPath) -> Iterator[tuple[_KeyPath, list[Any]]]:
    if not isinstance(content, Mapping):
        return
    if GRID_KEY not in content:
        for key, value in content.items():
            yield from _find_grid_axes(value, (*keys, key))
    elif len(content) == 1 and isinstance(values := content[GRID_KEY], list | tuple) and values:
        yield keys, list(values)
    else:
        raise InputError(
            f"{'.'.join(keys)}: should be `{GRID_KEY}: [VALUE, ...]` and nothing else."
        )


def _select_grid_point(content: Any, point: Mapping[_KeyPath, Any], keys: _KeyPath) -> Any:
    if not isinstance(content, Mapping):
        return content
    if GRID_KEY in content:
        # A grid that an override replaces has no axis.
        return point.get(keys, content[GRID_KEY][0])
    return {key: _select_grid_point(value, point, (*keys, key)) for key, value in content.items()}


def _get_seed_stride(variants: Sequence[tuple[dict[str, Any], Any]], sample_count: int) -> int:
    """Return the distance between samples' seeds at which no two points of a seed grid meet."""
    seeds = {
        seed for variant, _ in variants if isinstance(seed := variant.get("seed"), int | float)
    }
    offsets = range(min(sample_count, MAX_TRIALS // max(1, len(seeds))))
    return next(
        stride
        for stride in count(MAX_TRIALS)
        if len({seed + stride * offset for seed in seeds for offset in offsets})
        == len(seeds) * len(offsets)
    )


def _offset_seed(content: Mapping[str, Any], offset: int) -> Mapping[str, Any]:
    """Add `offset` to config.seed. With one seed, all samples would be the same run."""
    seed = content["config"].get("seed") if isinstance(content["config"], Mapping) else None
    if not offset or not isinstance(seed or 0, int | float):
        return content
    return merge_settings(content, {"config": {"seed": (seed or 0) + offset}})
