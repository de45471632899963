"""Computes a shield's tables, by solving a safety game for each shielded agent."""

from collections.abc import Sequence

import numpy as np

from combatrl.arena.safety_game import SafetyGame
from combatrl.arena.shield import ShieldTables
from combatrl.arena.spec import ArenaSpec
from combatrl.arena.state_graph import NotEnumerableError, StateGraph
from combatrl.validation.errors import InputError


def synthesize_shield(spec: ArenaSpec, agent_ids: Sequence[str]) -> ShieldTables:
    """Raise InputError if the shield cannot be exact, or if an initial state is unsafe."""
    assert spec.objective
    goals, all_agent_ids = spec.objective.goals, spec.assignment.all_agent_ids
    try:
        graph = StateGraph(spec)
        games = {
            agent: SafetyGame(graph, agent, ~np.array(goals[agent].violating))
            for agent in agent_ids
        }
    except NotEnumerableError as reason:
        raise InputError(f"cannot be exact, because {reason}.") from None
    safe_ids = [agent for agent, game in games.items() if game.wins_initially.all()]
    for agent in (agent for agent in agent_ids if agent not in safe_ids):
        raise InputError(_describe_unsafe_start(graph, agent, games[agent], safe_ids))

    offsets, masks = [], list[np.ndarray]()
    for game in games.values():
        rows = [mask.reshape(-1, mask.shape[2]) for mask in game.masks]
        offsets.append(sum(map(len, masks)) + game.mask_indices * len(rows[0]))
        masks += rows
    tables = ShieldTables(
        np.array([all_agent_ids.index(agent) for agent in agent_ids]),
        np.array(
            [[game.strides.get(owner, 0) for owner in all_agent_ids] for game in games.values()]
        ),
        np.array([game.masks[0].shape[1] for game in games.values()]),
        np.array(offsets),
        np.concatenate(masks, dtype=np.int8),
        *(graph.index.tables[0], graph.index.states.copy()),
    )
    for array in tables:
        array.flags.writeable = False
    return tables


def _describe_unsafe_start(
    graph: StateGraph, agent: str, game: SafetyGame, safe_ids: Sequence[str]
) -> str:
    assert graph.objective
    wins = game.wins_initially
    starts = f"{(~wins).sum():,} of the {len(wins):,} starts" if wins.any() else "the start"
    message = (
        f"{agent} has no safe action at {starts}: whatever it does, the other agents and chance "
        f"can force a violation of {graph.objective.goals[agent].caption!r} within the horizon "
        f"of {graph.horizon:,} steps."
    )
    if safe_ids:
        return f"{message} To shield only the others, write `shield: [{', '.join(safe_ids)}]`."
    supports = graph.action_supports[:, graph.game.all_agent_ids.index(agent)]
    if (supports.sum(2) > 1).any():
        return f"{message} Its own actions can slip: set that probability to 0."
    return message
