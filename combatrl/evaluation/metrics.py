"""The metrics that rank policies: their names, titles and formats."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from combatrl.system.formatting import format_percent

RETURN, LENGTH, RATING = "mean_return", "mean_length", "rating"
#: A tournament's `draw_rate`, which unlike that of `evaluate` includes timeouts.
NO_WINNER = "no_winner_rate"
#: An attacker's wins minus losses per episode, and its mean over both sides.
GAIN, EXPLOITABILITY = "gain", "exploitability"
LOWER_IS_BETTER = ("loss_rate", "death_rate", "timeout_rate", "draw_rate", "unfinished_rate")
_RATE_RESOLUTION = 0.0005
_TITLES = {
    "win_rate": "won",
    "win_alive_rate": "won and alive",
    "loss_rate": "lost",
    "draw_rate": "drawn",
    NO_WINNER: "no winner",
    "timeout_rate": "timed out",
    "unfinished_rate": "cut short",
    "death_rate": "died",
    "satisfied_rate": "satisfied",
    "pick_rate": "pick rate",
    RETURN: "return",
    LENGTH: "episode length",
}


def list_metric_names(outcome_names: Sequence[str]) -> list[str]:
    return [*(f"{name}_rate" for name in outcome_names), RETURN, LENGTH]


def choose_default_metric(names: Sequence[str]) -> str:
    preferred = ("satisfied_rate", "win_alive_rate", "win_rate", RETURN)
    return next((name for name in preferred if name in names), names[0])


def list_shown_outcomes(methods: Sequence[Mapping[str, Any]], metric: str) -> list[str]:
    """Return the rates besides `metric` that any of `methods` has a nonzero value of."""
    rates = (key for key in methods[0]["outcomes"] if key != metric and is_rate(key))
    return [key for key in rates if any(method["outcomes"][key]["value"] for method in methods)]


def is_rate(metric: str) -> bool:
    return metric.endswith("_rate")


def get_metric_sign(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1


def get_metric_column(metric: str) -> str:
    """Return the column of the episode table whose mean is `metric`."""
    return metric.removesuffix("_rate") if is_rate(metric) else metric.removeprefix("mean_")


def get_metric_title(metric: str) -> str:
    return _TITLES.get(metric, get_metric_column(metric).replace("_", " "))


def get_metric_heading(metric: str) -> str:
    return get_metric_title(metric).capitalize()


def format_metric(metric: str, value: float) -> str:
    if is_rate(metric):
        return format_percent(value)
    if metric == RATING:
        return f"{value:z,.0f}"
    return f"{value:.2g}" if 1e-9 < abs(value) < 0.01 else f"{value:z,.2f}"


def format_interval(metric: str, interval: Sequence[float] | None) -> str:
    if interval and is_rate(metric):
        interval = widen_to_extremes(interval)
    return " to ".join(format_metric(metric, bound) for bound in interval or ())


def widen_to_extremes(interval: Sequence[float]) -> tuple[float, float]:
    """Round a rate's bounds outwards to 0 and 1, which overstates nothing and saves digits."""
    low, high = interval
    return 0 if low < _RATE_RESOLUTION else low, 1 if high > 1 - _RATE_RESOLUTION else high


def format_lead(metric: str, lead: float) -> str:
    """Return a signed difference, in percentage points for a rate."""
    return "+" * (lead > 0) + format_metric(metric, lead).removesuffix("%")


def format_estimate(metric: str, estimate: Mapping[str, Any]) -> str:
    """Return text such as `51.2% won (48.1% to 54.3%)`."""
    text = f"{format_metric(metric, estimate['value'])} {get_metric_title(metric)}"
    interval = format_interval(metric, estimate["interval"])
    return f"{text} ({interval})" if interval else text


def format_agent_rates(
    rates: Mapping[str, float], format_rate: Callable[[float], str] = format_percent
) -> str:
    """List each agent's rate or, for more than 3 agents, the minimum and the maximum."""
    texts = {agent: f"{format_rate(rate)} for {agent}" for agent, rate in rates.items()}
    if len(rates) <= 3:
        return ", ".join(texts.values())
    lowest, highest = min(rates, key=rates.__getitem__), max(rates, key=rates.__getitem__)
    return f"from {texts[lowest]} up to {texts[highest]}"
