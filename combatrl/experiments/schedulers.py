"""Tune's trial schedulers, with defaults that follow the metric and the run's budget."""

import inspect
import math
import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from ray.tune.experiment import Trial
from ray.tune.schedulers import (
    ASHAScheduler,
    FIFOScheduler,
    HyperBandScheduler,
    MedianStoppingRule,
    TrialScheduler,
)

from combatrl.algorithms.core.episode_metrics import EPISODE_METRICS_SETTLED
from combatrl.algorithms.rllib_builtin.translation import LegacyKeyTranslator
from combatrl.experiments.experiment import BaseExperiment
from combatrl.ray_support.tune_controller import get_stalled_trials
from combatrl.validation.errors import (
    InputError,
    make_unknown_name_error,
    match_choice,
    prefix_errors,
)

_DEFAULT_METRIC = "env_runners/episode_return_mean"
_LOWER_IS_BETTER = re.compile(r"_loss$|_error|/(loss|draw|death|timeout|unfinished)_rate$")
#: ASHA's rungs lie at powers of its reduction factor, so a larger `max_t` only adds later ones.
_UNLIMITED_TIME = 1 << 50


class _GuardedScheduler(TrialScheduler):
    """Tune's schedulers rank NaN as they would a score, and can wait for ever on paused trials."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        is_settled = result.get(EPISODE_METRICS_SETTLED, True)
        if math.isnan(result.get(self.metric, math.nan)) or (
            self.metric.startswith("env_runners/") and not is_settled
        ):
            return self.CONTINUE
        return super().on_trial_result(tune_controller, trial, result)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        chosen = super().choose_trial_to_run(tune_controller)
        return chosen or next(iter(get_stalled_trials(tune_controller)), None)


class Asha(_GuardedScheduler, ASHAScheduler):
    def replay(self, rows_by_trial_id: Mapping[str, Sequence[dict[str, Any]]]) -> None:
        """Fill the rungs from the flat metrics that a resumed run has logged."""
        for trial_id, rows in rows_by_trial_id.items():
            self.on_trial_add(None, trial := SimpleNamespace(trial_id=trial_id))
            for row in rows:
                self.on_trial_result(None, trial, row)


class _HyperBand(_GuardedScheduler, HyperBandScheduler):
    pass


class _MedianStopping(_GuardedScheduler, MedianStoppingRule):
    pass


#: The others change a running trial's settings, which `combatrl sweep` does safely.
_SCHEDULERS = {
    "fifo": FIFOScheduler,
    **dict.fromkeys(("asha", "async_hyperband", "asynchyperband"), Asha),
    "hyperband": _HyperBand,
    **dict.fromkeys(("median_stopping_rule", "medianstoppingrule"), _MedianStopping),
}


class Scheduling(NamedTuple):
    scheduler: Any
    #: The stop rule that an explicit `max_t` stands for.
    stop: dict[str, float]


def make_scheduler(
    name: str,
    user_options: Mapping[str, Any],
    experiments: Sequence[BaseExperiment],
    translator: LegacyKeyTranslator,
) -> Scheduling:
    if name.casefold() in ("pbt", "pb2", "populationbasedtraining"):
        raise InputError("population-based training is `scheduler: pbt` in `combatrl sweep`.")
    scheduler_class = _SCHEDULERS[match_choice("scheduler", name, _SCHEDULERS)]
    options = {"metric" if key == "reward_attr" else key: v for key, v in user_options.items()}
    parameters = inspect.signature(scheduler_class.__bases__[-1]).parameters
    for key in options.keys() - parameters.keys():
        raise make_unknown_name_error("key", key, parameters)
    if scheduler_class is FIFOScheduler:
        return Scheduling(None, {})
    for key, default in (
        ("metric", _DEFAULT_METRIC),
        ("time_attr", parameters["time_attr"].default),
    ):
        options[key] = translator.translate_metric(options.get(key, default))
        with prefix_errors(key):
            for experiment in experiments:
                experiment.check_metric(options[key])
    options.setdefault("mode", "min" if _LOWER_IS_BETTER.search(options["metric"]) else "max")
    stop = {}
    if "max_t" in parameters:
        time_key = options["time_attr"]
        if "max_t" in options and options.get("stop_last_trials", True):
            stop = {time_key: options["max_t"]}
            translator.notes.append(f"max_t ends every trial at {time_key} = {options['max_t']}.")
        budget = max(experiment.stop.get(time_key, 0) for experiment in experiments)
        default = math.ceil(budget) or parameters["max_t"].default
        options.setdefault("max_t", _UNLIMITED_TIME if scheduler_class is Asha else default)
        # Only a stop rule ends the best trials, so that a larger budget can extend them.
        options["stop_last_trials"] = False
    else:
        options.setdefault("min_samples_required", min(3, max(1, len(experiments) - 1)))
        # Every pause costs a restart of the trial's process.
        options.setdefault("min_time_slice", options.get("grace_period", 60))
    try:
        return Scheduling(scheduler_class(**options), stop)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(str(error)) from None
