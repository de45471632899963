"""Reduced ordered binary decision diagrams. Equal Boolean functions have equal node ids."""

import sys
from collections.abc import Callable, Sequence

from combatrl.ltlf.limits import MAX_DIAGRAM_STEPS, make_size_error

FALSE, TRUE = 0, 1

# Greater than every node id. Three ids packed into one int key use half a tuple's memory.
_KEY_BASE = MAX_DIAGRAM_STEPS + 2


class BddManager:
    """A store of diagrams that share their nodes. Lower variables are tested first."""

    def __init__(self) -> None:
        self.variable = [sys.maxsize, sys.maxsize]
        self.low = [FALSE, TRUE]
        self.high = [FALSE, TRUE]
        self._nodes: dict[int, int] = {}
        self._ite_cache: dict[int, int] = {}
        self._steps_left = MAX_DIAGRAM_STEPS

    def make_node(self, variable: int, low: int = FALSE, high: int = TRUE) -> int:
        """Return the node for `high if variable else low`. Both must test only later variables."""
        self._steps_left -= 1
        if self._steps_left < 0:
            raise make_size_error(
                f"its decision diagrams take more than {MAX_DIAGRAM_STEPS:,} steps"
            )
        if low == high:
            return low
        next_id = len(self.low)
        node_id = self._nodes.setdefault((variable * _KEY_BASE + low) * _KEY_BASE + high, next_id)
        if node_id == next_id:
            self.variable.append(variable)
            self.low.append(low)
            self.high.append(high)
        return node_id

    def if_then_else(self, condition: int, then: int, otherwise: int) -> int:
        """Return the if-then-else. It is iterative, since depth can exceed the recursion limit."""
        variable, low, high, cache = self.variable, self.low, self.high, self._ite_cache
        results: list[int] = []
        tasks: list[tuple[int, ...]] = [(condition, then, otherwise)]
        while tasks:
            task = tasks.pop()
            if len(task) == 2:
                top_variable, key = task
                if_true = results.pop()
                results[-1] = cache[key] = self.make_node(top_variable, results[-1], if_true)
                continue
            f, g, h = task
            if f == TRUE or g == h:
                results.append(g)
            elif f == FALSE:
                results.append(h)
            elif (g in (TRUE, f)) and (h in (FALSE, f)):
                results.append(f)
            elif (key := (f * _KEY_BASE + g) * _KEY_BASE + h) in cache:
                results.append(cache[key])
            else:
                top_variable = min(variable[f], variable[g], variable[h])
                f0, f1 = (low[f], high[f]) if variable[f] == top_variable else (f, f)
                g0, g1 = (low[g], high[g]) if variable[g] == top_variable else (g, g)
                h0, h1 = (low[h], high[h]) if variable[h] == top_variable else (h, h)
                tasks += (top_variable, key), (f1, g1, h1), (f0, g0, h0)
        return results[0]

    def negate(self, f: int) -> int:
        return self.if_then_else(f, FALSE, TRUE)

    def conjoin(self, f: int, g: int) -> int:
        return self.if_then_else(f, g, FALSE)

    def disjoin(self, f: int, g: int) -> int:
        return self.if_then_else(f, TRUE, g)

    def subtract(self, f: int, g: int) -> int:
        return self.if_then_else(g, FALSE, f)

    def get_cofactors(self, f: int, variable: int) -> tuple[int, int]:
        """Return `f` with `variable` false, and with it true. `f` must test no earlier variable."""
        return (self.low[f], self.high[f]) if self.variable[f] == variable else (f, f)


def reduce_balanced(operator: Callable[[int, int], int], operands: Sequence[int]) -> int:
    """Combine in a balanced tree: one operand at a time would take quadratic time."""
    if len(operands) == 1:
        return operands[0]
    half = len(operands) // 2
    return operator(
        reduce_balanced(operator, operands[:half]), reduce_balanced(operator, operands[half:])
    )
