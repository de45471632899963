"""Requirements on an agent's satisfaction probability, such as `player_0>=0.9`."""

import operator
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.patterns import match_patterns

_THRESHOLD_PATTERN = re.compile(
    r"(?:(?P<agents>.*?)(?P<comparison><=|>=|=>|<|>|=))?(?P<value>[^<>=]*)"
)
_COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
#: An exact probability still has rounding error: 1 may be computed as 0.9999999999999998.
_DIGITS = 12


class Threshold(NamedTuple):
    comparison: str
    value: float

    def __str__(self) -> str:
        return f"{self.comparison} {self.value:g}"

    def is_met(self, low: float, high: float) -> bool:
        """Return whether the whole interval from `low` to `high` meets the threshold."""
        compare = _COMPARISONS[self.comparison]
        return all(compare(round(bound, _DIGITS), self.value) for bound in (low, high))


def parse_thresholds(texts: Iterable[str], agent_ids: Sequence[str]) -> dict[str, list[Threshold]]:
    """Parse `texts` by agent id. The defaults are all agents and the operator `>=`."""
    thresholds: dict[str, list[Threshold]] = {}
    for text in texts:
        with prefix_errors(f"--threshold {text}"):
            match = _THRESHOLD_PATTERN.fullmatch(text)
            assert match
            try:
                value = float(match["value"])
            except ValueError:
                raise InputError("should be like 0.9, player_0=0.9 or 'player_1<=0.2'.") from None
            if not 0 <= value <= 1:
                raise InputError("a probability must be from 0 to 1.")
            threshold = Threshold(
                match["comparison"] if match["comparison"] in _COMPARISONS else ">=", value
            )
            for agent in match_patterns(
                "threshold", [(match["agents"] or "").strip() or "*"], agent_ids
            ):
                thresholds.setdefault(agent, []).append(threshold)
    return thresholds
