"""Finds goals that no episode of an enumerable game can satisfy."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from combatrl.arena.objective import VERDICT
from combatrl.arena.safety_game import SafetyGame
from combatrl.arena.state_graph import NotEnumerableError, StateGraph
from combatrl.envs.config.base import EnvConfig
from combatrl.games.temporal import FiniteGame
from combatrl.ltlf.reward_machine import RewardMachine
from combatrl.validation.errors import InputError, SettingWarning

#: The default limit, which keeps the check to about a second.
_MAX_TRANSITIONS = 10_000_000
_SAMPLED_ENVS, _SAMPLED_STEPS = 256, 128


def check_goals_feasible(config: EnvConfig, max_transitions: int = _MAX_TRANSITIONS) -> None:
    """Raise InputError if no learner can satisfy its goal, and warn if only some cannot.

    An env without learners has all its goals checked. A game that is too large passes.
    """
    if not (config.goals and issubclass(config.game_class, FiniteGame)):
        return
    agent_ids = config.build_assignment().agent_ids or list(config.goals)
    satisfied_ids = _find_satisfied_agents(config.without_recording())
    candidates = [
        agent
        for agent in agent_ids
        if agent not in satisfied_ids and any(config.goals[agent].accepting)
    ]
    if not candidates:
        return
    try:
        graph = StateGraph(config.to_arena_spec(), max_transitions)
        impossible_ids = [agent for agent in candidates if _is_impossible(graph, agent)]
    except NotEnumerableError:
        return
    if not impossible_ids:
        return
    message = " ".join(_describe_impossible_goal(config, graph, impossible_ids))
    if len(impossible_ids) == len(agent_ids) and config.weights[VERDICT]:
        raise InputError(message)
    warnings.warn(message, SettingWarning, stacklevel=2)


def _find_satisfied_agents(config: EnvConfig) -> set[str]:
    """Return the agents that satisfy their goals in brief random play, and so need no search."""
    arena, rng = config.create_arena(_SAMPLED_ENVS, 0), np.random.default_rng(0)
    is_satisfied = np.zeros(len(arena.agent_ids), bool)
    arena.reset()
    for _ in range(_SAMPLED_STEPS):
        arena.actions[:] = (rng.random(arena.masks.shape) + arena.masks).argmax(2)
        arena.advance()
        is_satisfied |= arena.last_episodes.outcomes[..., -1].any(0)
        if is_satisfied.all():
            break
    return set(compress(arena.agent_ids, is_satisfied))


def _is_impossible(graph: StateGraph, agent: str) -> bool:
    assert graph.objective
    is_rejecting = ~np.array(graph.objective.goals[agent].accepting)
    return bool(SafetyGame(graph, agent, is_rejecting, is_adversarial=True).wins_initially.all())


def _describe_impossible_goal(
    config: EnvConfig, graph: StateGraph, agent_ids: Sequence[str]
) -> Iterator[str]:
    goal = config.goals[agent_ids[0]]
    yield (
        f"objective: the goal of {agent_ids[0]}, {goal.caption!r}, is impossible: no episode of up "
        f"to {graph.horizon:,} steps satisfies it, whatever the agents and chance do."
    )
    if len(agent_ids) > 1:
        yield f"The same holds for {', '.join(agent_ids[1:])}."
    ever_true = set(compress(graph.atoms, graph.letter_values.any(0)))
    if never_true := [atom for atom in goal.atoms if atom not in ever_true]:
        yield f"These labels are never true: {', '.join(never_true)}."
    if isinstance(goal, RewardMachine) and None in goal.file_ids:
        yield "A step that matches no edge fails the machine, so check its self-loops."
    settings = config.suggest_longer_episodes(False) + config.suggest_longer_episodes(True)
    yield f"If it needs longer episodes: {'; '.join(settings)}."
