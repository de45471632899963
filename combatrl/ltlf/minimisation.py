"""Moore's partition refinement, on decision diagrams instead of letters."""

from combatrl.ltlf.limits import MAX_MINIMISING_STEPS, make_size_error
from combatrl.ltlf.table import Node, Table, build_table


def minimize_dfa(table: Table) -> Table:
    """Refine the partition into blocks until all states of a block have the same transitions."""
    blocks = [int(is_accepting) for is_accepting in table.accepting]
    for _ in range(MAX_MINIMISING_STEPS // (len(table.nodes) + len(table.roots))):
        nodes, roots = _relabel_leaves(table, blocks)
        block_ids: dict[tuple[int, int], int] = {}
        refined_blocks = [
            block_ids.setdefault(pair, len(block_ids)) for pair in zip(blocks, roots, strict=True)
        ]
        if len(block_ids) == len(set(blocks)):
            break
        blocks = refined_blocks
    else:
        raise make_size_error(f"minimising it takes more than {MAX_MINIMISING_STEPS:,} steps")
    representatives = {~block: state for state, block in enumerate(blocks)}
    return build_table(
        start=~blocks[0],
        is_accepting=lambda leaf: table.accepting[representatives[leaf]],
        get_root=lambda leaf: roots[representatives[leaf]],
        split_node=lambda reference: nodes[reference] if reference >= 0 else None,
    )


def _relabel_leaves(table: Table, blocks: list[int]) -> tuple[list[Node], list[int]]:
    """Return the reduced nodes and the roots, with each leaf replaced by its state's block."""
    # Leaves are stored in reverse at the end, so that negative references index them.
    renamed = [0] * len(table.nodes) + [~block for block in reversed(blocks)]
    nodes: dict[Node, int] = {}
    for index, (atom, low, high) in enumerate(table.nodes):
        low, high = renamed[low], renamed[high]
        renamed[index] = low if low == high else nodes.setdefault((atom, low, high), len(nodes))
    return list(nodes), [renamed[root] for root in table.roots]
