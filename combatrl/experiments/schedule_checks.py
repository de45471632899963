"""Finds schedules whose last step lies beyond the training budget. Imports no Ray."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from combatrl.algorithms.core.settings import interpolate_schedule
from combatrl.storage.run_layout import ENV_STEPS

_SCHEDULE_KEYS = ("lr", "entropy_coeff", "epsilon", "actor_lr", "critic_lr", "alpha_lr", "value_lr")


def get_step_budget(stop: Mapping[str, float], config: Any, batch_size: int) -> float:
    """Return the env steps at which `stop` ends training, or infinity if they are unknown."""
    budgets = [stop.get(key, math.inf) for key in (ENV_STEPS, f"env_runners/{ENV_STEPS}")]
    if batch_size and not config.min_time_s_per_iteration:
        batch_count = max(1, math.ceil(config.min_sample_timesteps_per_iteration / batch_size))
        budgets.append(stop.get("training_iteration", math.inf) * batch_count * batch_size)
    return min(budgets)


def describe_unfinished_schedules(settings: Mapping[str, Any], budget: float) -> Iterator[str]:
    for key in _SCHEDULE_KEYS:
        schedule = settings.get(key)
        if not isinstance(schedule, list | tuple) or budget >= schedule[-1][0]:
            continue
        last_step, last_value = schedule[-1]
        rescaled = ", ".join(
            f"[{step * budget / last_step:.0f}, {value:g}]" for step, value in schedule
        )
        yield (
            f"the schedule of {key} ends at {last_step:,.0f} steps, but training stops at "
            f"{budget:,.0f}, where {key} is "
            f"{interpolate_schedule(list(schedule), int(budget)):.3g}, not "
            f"{last_value:g}. To fit it, add --set 'config.{key}=[{rescaled}]'."
        )
