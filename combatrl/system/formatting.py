"""Formats tables and probabilities as text. Rounding never turns "almost always" into "always"."""

import math
from collections.abc import Sequence

_MAX_DECIMALS = 7
#: A value this close to 0 or 1 differs from it only by floating-point error.
_TOLERANCE = 1e-12


def align_columns(
    rows: Sequence[Sequence[str]], is_numeric: bool = False, separator: str = "  "
) -> list[str]:
    """Return a line for each row. With `is_numeric`, columns after the first align to the right."""
    first_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    align = str.rjust if is_numeric else str.ljust
    return [
        separator.join([first.ljust(first_width), *map(align, others, widths)]).rstrip()
        for first, *others in rows
    ]


def format_percent(fraction: float, decimals: int = 1) -> str:
    """Return `fraction` as a percentage, such as `99.96%` for 0.9996."""
    return _format_fraction(fraction, decimals + 2, "%")


def format_probability(probability: float) -> str:
    """Return `probability` with 4 decimals, or more if it would round to 0 or 1."""
    return _format_fraction(probability, 4, "f")


def _format_fraction(value: float, min_decimals: int, presentation_type: str) -> str:
    def format_value(value: float, decimals: int) -> str:
        return f"{value:z.{decimals - 2 * (presentation_type == '%')}{presentation_type}}"

    if not _TOLERANCE < abs(value) < 1 - _TOLERANCE:
        return format_value(value, min_decimals)
    for decimals in range(min_decimals, _MAX_DECIMALS + 1):
        if round(abs(float(value)), decimals) not in (0, 1):
            # One more digit keeps 0.9999995 from being shown as 0.999999.
            is_tie = round(abs(float(value)) + _TOLERANCE, decimals) == 1
            return format_value(value, decimals + is_tie)
    resolution = 10.0**-_MAX_DECIMALS
    bound = math.copysign(min(max(abs(value), resolution), 1 - resolution), value)
    return ("<" if value < bound else ">") + format_value(bound, _MAX_DECIMALS)
