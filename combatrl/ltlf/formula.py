"""A formula's syntax tree, and the names at its leaves."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from combatrl.ltlf.limits import MAX_DEPTH, make_size_error

DEFAULT_DIALECT, SPOT = DIALECTS = ("default", "spot")
ATOM = "atom"
CONSTANTS = ("true", "false", "last")
NAME = re.compile(r"[a-z][a-z0-9_]*")


class Formula(NamedTuple):
    """An operator with its operands, a constant, or an `ATOM` with its `name`."""

    symbol: str
    operands: tuple["Formula", ...] = ()
    depth: int = 0
    name: str = ""


def apply_operator(symbol: str, *operands: Formula) -> Formula:
    """Build a node. Nested `&` or `|` nodes are flattened into one, regardless of parentheses."""
    flattened: list[Formula] = []
    depth = 0
    for operand in operands:
        is_merged = operand.symbol == symbol and symbol in ("&", "|")
        flattened += operand.operands if is_merged else [operand]
        depth = max(depth, operand.depth + (not is_merged))
    if depth > MAX_DEPTH:
        raise make_size_error(f"its operators are nested more than {MAX_DEPTH:,} deep")
    return Formula(symbol, tuple(flattened), depth)


def find_atoms(formula: Formula) -> Iterator[str]:
    """Yield the name at each leaf from left to right, and visit a shared subtree once."""
    stack, visited = [formula], set()
    while stack:
        if id(node := stack.pop()) not in visited:
            visited.add(id(node))
            stack += reversed(node.operands)
            if node.symbol == ATOM:
                yield node.name
