"""A DFA as plain data, and the canonical numbering of its states and nodes."""

from collections.abc import Callable
from typing import NamedTuple

from combatrl.ltlf.limits import MAX_STATES, make_size_error

# (atom index, next if false, next if true). A reference >= 0 is a node, and ~state is a leaf.
Node = tuple[int, int, int]


class Table(NamedTuple):
    """Every node comes after the nodes that it refers to."""

    accepting: tuple[bool, ...]
    nodes: tuple[Node, ...]
    roots: tuple[int, ...]


def build_table(
    start: int,
    is_accepting: Callable[[int], bool],
    get_root: Callable[[int], int],
    split_node: Callable[[int], Node | None],
) -> Table:
    """Number the states breadth-first from `start`, taking false branches before true ones.

    The callbacks use the caller's own ids for states and nodes. `split_node` returns None for a
    state.
    """
    states = [start]
    references = {start: ~0}
    nodes: list[Node] = []
    roots = []
    for state in states:
        root = get_root(state)
        path = [] if root in references else [root]
        while path:
            node = split_node(path[-1])
            if node is None:
                references[path[-1]] = ~len(states)
                states.append(path.pop())
            elif node[1] not in references:
                path.append(node[1])
            elif node[2] not in references:
                path.append(node[2])
            else:
                references[path.pop()] = len(nodes)
                nodes.append((node[0], references[node[1]], references[node[2]]))
        roots.append(references[root])
        if len(states) > MAX_STATES:
            raise make_size_error(f"it has more than {MAX_STATES:,} states before minimising")
    return Table(tuple(map(is_accepting, states)), tuple(nodes), tuple(roots))
