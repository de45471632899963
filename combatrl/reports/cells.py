"""Formats values and estimates as table cells."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from combatrl.evaluation.metrics import format_interval, format_metric, is_rate
from combatrl.reports.document import NumericCell
from combatrl.system.formatting import format_percent

#: Has the keys `value` and `interval`. The interval may be None.
EstimateDict = Mapping[str, Any]
Scale = tuple[float, float]
EMPTY_CELL = NumericCell("-")


def get_estimate(record: Mapping[str, Any], metric: str) -> EstimateDict:
    return {"value": record[metric], "interval": record["intervals"][metric]}


def compute_scale(metric: str, estimates: Iterable[EstimateDict]) -> Scale:
    if is_rate(metric):
        return 0, 1
    values = [
        value
        for estimate in estimates
        for value in (estimate["value"], *(estimate["interval"] or ()))
    ]
    return min(values, default=0), max(values, default=1)


def create_estimate_cell(
    metric: str, estimate: EstimateDict | None, scale: Scale | None = None
) -> NumericCell:
    """Return a cell with a value and its interval, and with a bar if `scale` is given."""
    if not estimate:
        return EMPTY_CELL
    value, bar = estimate["value"], None
    if scale:
        low, high = estimate["interval"] or (value, value)
        bar = tuple(_normalize_value(position, scale) for position in (low, value, high))
    details = [format_interval(metric, estimate["interval"])] if estimate["interval"] else []
    return NumericCell(format_metric(metric, value), to_values(estimate), details, bar)


def create_shaded_cell(metric: str, estimate: EstimateDict | None, scale: Scale) -> NumericCell:
    if not estimate:
        return EMPTY_CELL
    shade = _normalize_value(estimate["value"], scale)
    return create_estimate_cell(metric, estimate)._replace(shade=shade)


def create_value_cell(metric: str, value: float | None) -> NumericCell:
    if value is None or math.isnan(value):
        return EMPTY_CELL
    return NumericCell(format_metric(metric, value), {"": value})


def create_integer_cell(value: int | None) -> NumericCell:
    return EMPTY_CELL if value is None else NumericCell(f"{value:,}", {"": value})


def create_fraction_cell(value: float) -> NumericCell:
    return NumericCell(format_percent(value), {"": value}, shade=value)


def to_values(estimate: EstimateDict, value_key: str = "") -> dict[str, float]:
    """Return `estimate` as CSV columns, or by default in the form of `NumericCell.values`."""
    bounds = zip(("low", "high"), estimate["interval"] or (), strict=False)
    return {value_key: estimate["value"], **dict(bounds)}


def _normalize_value(value: float, scale: Scale) -> float:
    low, high = scale
    return min(max((value - low) / (high - low), 0), 1) if high > low else 0.5
