"""Training progress: live bars on a terminal, and periodic lines on any other stream."""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from combatrl.experiments.experiment import BUDGET_METRICS
from combatrl.storage.run_layout import ENV_STEPS
from combatrl.system.formatting import format_percent

_LINE_INTERVAL_SECONDS = 10
_RATE_WINDOW_ITERATIONS = 10
#: The bar of a trial that has not reported for this long is hidden.
_BAR_TIMEOUT_SECONDS = 60


def format_metrics(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield the step count, then the main metrics of one iteration."""
    steps = metrics.get(ENV_STEPS, 0)
    yield f"{steps / 1e6:.1f}M steps" if steps >= 1e5 else f"{steps:,.0f} steps"
    if not math.isnan(mean_return := metrics.get("env_runners/episode_return_mean", math.nan)):
        yield f"return {mean_return:.2f}"
        yield from _format_rates(metrics)
    if "curriculum_stage" in metrics:
        yield f"stage {metrics['curriculum_stage']}"
    if not math.isnan(metrics.get("score", math.nan)):
        yield f"score {metrics['score']:.3f}"


def _format_rates(metrics: Mapping[str, Any]) -> Iterator[str]:
    for label, outcome in (("win", "win"), ("alive", "win_alive")):
        if (key := f"env_runners/{outcome}_rate") in metrics:
            yield f"{label} {format_percent(metrics[key], 0)}"
    module_keys = [key for key in metrics if key.startswith("env_runners/module_satisfied_rate/")]
    if (total_key := "env_runners/satisfied_rate") in metrics:
        yield "satisfied " + " ".join(
            f"{format_percent(metrics[key], 0)}" for key in module_keys or [total_key]
        )


class _ProgressSample(NamedTuple):
    time: float
    env_steps: int
    budget_fraction: float


class _TrialProgress:
    def __init__(self, task_id: TaskID) -> None:
        self.task_id, self.last_print_time, self.pending_line = task_id, -math.inf, ""
        self.samples: deque[_ProgressSample] = deque(maxlen=_RATE_WINDOW_ITERATIONS)

    def format_throughput(self) -> Iterator[str]:
        """Yield the steps per second and the remaining time, once they are known."""
        first, last = self.samples[0], self.samples[-1]
        elapsed = last.time - first.time
        if last.env_steps > first.env_steps:
            yield f"{(last.env_steps - first.env_steps) / elapsed:,.0f}/s"
        if (fraction_delta := last.budget_fraction - first.budget_fraction) > 0:
            remaining = round((1 - last.budget_fraction) * elapsed / fraction_delta)
            yield f"{str(timedelta(seconds=remaining)).removeprefix('0:')} left"


class TrainingProgress:
    def __init__(self, shows_trial_names: bool, is_enabled: bool) -> None:
        self._shows_trial_names = shows_trial_names
        self._console = Console(
            stderr=True, highlight=False, markup=False, force_jupyter=False, quiet=not is_enabled
        )
        self._is_live = is_enabled and self._console.is_interactive
        columns = BarColumn(bar_width=10), TextColumn("{task.description}", markup=False)
        self._bars = Progress(
            *columns, console=self._console, disable=not self._is_live, refresh_per_second=4
        )
        self._startup_task_id = self._bars.add_task("Starting", total=None)
        self._trials: dict[str, _TrialProgress] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.update(self._startup_task_id, visible=False)
        if self._is_live:
            self._bars.stop()
        elif not self._shows_trial_names:
            for trial in self._trials.values():
                if trial.pending_line:
                    self._console.print(trial.pending_line, soft_wrap=True)

    def update(
        self, trial_name: str, stop_criteria: Mapping[str, float], metrics: Mapping[str, Any]
    ) -> None:
        if trial_name not in self._trials:
            self._trials[trial_name] = _TrialProgress(self._bars.add_task(""))
            self._bars.update(self._startup_task_id, visible=False)
        trial, now = self._trials[trial_name], time.monotonic()
        fractions = [
            metrics.get(key, 0) / limit
            for key, limit in stop_criteria.items()
            if key in BUDGET_METRICS and limit
        ]
        fraction = min(1.0, max(fractions, default=0))
        trial.samples.append(_ProgressSample(now, metrics.get(ENV_STEPS, 0), fraction))
        step_count, *metric_texts = format_metrics(metrics)
        prefix = [trial_name] * self._shows_trial_names
        line = "  ".join([*prefix, step_count, *trial.format_throughput(), *metric_texts])
        total = 1 if fractions else None
        self._bars.update(trial.task_id, description=line, completed=fraction, total=total)
        for other in self._trials.values():
            is_active = now - other.samples[-1].time < _BAR_TIMEOUT_SECONDS
            self._bars.update(other.task_id, visible=is_active)

        trial.pending_line = line
        is_due = len(trial.samples) > 1 and now - trial.last_print_time >= _LINE_INTERVAL_SECONDS
        if (is_due or (fraction == 1 and self._shows_trial_names)) and not self._is_live:
            self._console.print(line, soft_wrap=True)
            trial.last_print_time, trial.pending_line = now, ""
