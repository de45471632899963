"""The monitors' step as a pure function of tables, for kernels on the CPU and on CUDA.

The real step calls these helpers, and so can a kernel that steps counterfactual states.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from combatrl.arena.objective import Objective
from combatrl.jit.decorators import helper, make_record_dtype
from combatrl.ltlf import Automaton, compile_formula
from combatrl.ltlf.reward_machine import Diagram, RewardMachine, Transition

#: `verdict`, `first_feature` and `time_left` are column indices. For uint8 observations, `scale`
#: is 255 and `rounding` is 0.5.
_PARAMS = make_record_dtype(
    int64="horizon verdict first_feature time_left", float64="scale rounding per_step"
)
#: An episode ends when every goal is in a state that `is_final`, and each then pays `final_reward`.
_STATE = make_record_dtype(
    float64="potential discounted_potential final_reward", int32="root", bool="accepting is_final"
)
_TRANSITION = make_record_dtype(float64="reward", int32="target")
_TERM = make_record_dtype(float64="reward", int32="agent_index component", bool="at_end")
_UNOBSERVED = -1


class MonitorTables(NamedTuple):
    """The monitors are one goal for each agent, followed by one condition for each reward term."""

    params: np.ndarray
    #: Each monitor's first row in `states`.
    offsets: np.ndarray
    states: np.ndarray
    #: Rows of `[label, if false, if true]`. A negative reference `~index` selects a transition.
    nodes: np.ndarray
    transitions: np.ndarray
    terms: np.ndarray
    #: `[goals, observers]`: the first feature of each goal's one-hot state.
    feature_columns: np.ndarray


def list_automata(objective: Objective, agents: Sequence[str]) -> list[Automaton]:
    goals = [objective.goals.get(agent) or compile_formula("false") for agent in agents]
    return goals + [term.condition for term in objective.terms if term.agent in agents]


def build_tables(
    objective: Objective,
    agents: Sequence[str],
    label_names: Sequence[str],
    observations: np.ndarray,
    component_count: int,
) -> MonitorTables:
    """The objective's columns are the last of `observations` and of the reward components."""
    automata, extra_columns = list_automata(objective, agents), objective.extra_columns
    feature_count = observations.shape[-1]
    first_feature = feature_count - extra_columns.features
    verdict = component_count - extra_columns.components
    time_left = feature_count - 1 if extra_columns.features else _UNOBSERVED
    scale, rounding = (255, 0.5) if observations.dtype == np.uint8 else (1, 0)
    scaling = scale, rounding, scale / objective.horizon if objective.horizon else 0
    components = {name: index for index, name in enumerate(objective.component_names, verdict)}
    terms = [
        (term.reward, agents.index(term.agent), components[term.name], term.at_end)
        for term in objective.terms
        if term.agent in agents
    ]

    feature_columns = np.full((len(agents),) * 2, _UNOBSERVED)
    for observer, agent in enumerate(agents):
        column = first_feature
        for agent_index in map(agents.index, objective.get_observed_agents(agent)):
            feature_columns[agent_index, observer] = column
            column += automata[agent_index].num_states

    states = [_build_state_table(automaton, objective) for automaton in automata]
    if any(agent in objective.goals for agent in agents):
        for agent, table in zip(agents, states, strict=False):
            table["is_final"] |= agent not in objective.goals
    nodes, transitions = _concatenate_diagrams(automata, states, label_names)
    return MonitorTables(
        np.array([(objective.horizon, verdict, first_feature, time_left, *scaling)], _PARAMS),
        np.cumsum([0, *map(len, states)], dtype=np.int32)[:-1].copy(),
        np.concatenate([np.empty(0, _STATE), *states], dtype=_STATE),
        nodes,
        transitions,
        np.array(terms, _TERM),
        feature_columns,
    )


def _build_state_table(automaton: Automaton, objective: Objective) -> np.ndarray:
    table = np.zeros(automaton.num_states, _STATE)
    table["accepting"] = automaton.accepting
    table["is_final"] = objective.list_final_flags(automaton)
    if isinstance(automaton, RewardMachine):
        table["potential"] = automaton.potentials
        table["discounted_potential"] = objective.shaping_gamma * table["potential"]
    else:
        table["potential"] = table["discounted_potential"] = _compute_potentials(automaton)
        table["final_reward"] = automaton.accepting
    return table


def _compute_potentials(automaton: Automaton) -> np.ndarray:
    """Return each state's shaping potential: 0 initially, higher nearer acceptance, range <= 1."""
    max_distance = 1 + max(distance or 0 for distance in automaton.distances)
    distances = np.array(
        [max_distance if steps is None else steps for steps in automaton.distances]
    )
    return (distances[0] - distances) / max_distance


def _concatenate_diagrams(
    automata: Sequence[Automaton], states: Sequence[np.ndarray], label_names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and the transitions of all `automata`, and set the roots of `states`."""
    label_indices = {name: index for index, name in enumerate(label_names)}
    all_nodes, transitions = [np.empty((0, 3), np.int32)], list[tuple[float, int]]()
    for automaton, table in zip(automata, states, strict=True):
        if isinstance(automaton, RewardMachine):
            diagram = automaton.diagram
        else:
            leaves = tuple(Transition(state, 0.0) for state in range(automaton.num_states))
            diagram = Diagram(automaton.nodes, automaton.roots, leaves)
        nodes, table["root"] = np.array(diagram.nodes, np.int32).reshape(-1, 3), diagram.roots
        nodes[:, 0] = np.take([label_indices[atom] for atom in automaton.atoms], nodes[:, 0])
        for references in (nodes[:, 1:], table["root"]):
            references += np.where(references < 0, -len(transitions), sum(map(len, all_nodes)))
        all_nodes.append(nodes)
        transitions += ((reward, target) for target, reward in diagram.transitions)
    return np.concatenate(all_nodes), np.array(transitions, _TRANSITION)


@helper
def compute_transition(
    tables: MonitorTables,
    states: np.ndarray,
    labels: np.ndarray,
    is_last_step: bool,
    next_states: np.ndarray,
    components: np.ndarray,
) -> tuple[bool, bool]:
    """Step one episode's `states [monitors]` on `labels`. `next_states` may be the same array.

    `is_last_step` is whether the game or the horizon ends the episode. Write the objective's
    columns of the unweighted `components [agents, components]`. Return whether the episode ends,
    and whether the state of any goal changed.
    """
    # Unsigned indices save a check for negative values at each access.
    goal_count, verdict = (
        np.uint64(len(tables.feature_columns)),
        np.uint64(tables.params[0].verdict),
    )
    shaping, are_final, has_changed = verdict + np.uint64(1), True, False
    for agent_index in range(goal_count):
        offset, state = tables.offsets[agent_index], states[agent_index]
        old = tables.states[np.uint32(offset + state)]
        transition = tables.transitions[_find_transition(tables.nodes, old.root, labels)]
        new = tables.states[np.uint32(offset + transition.target)]
        next_states[agent_index] = transition.target
        components[agent_index, verdict] = transition.reward
        components[agent_index, shaping] = new.discounted_potential - old.potential
        are_final &= new.is_final
        has_changed |= transition.target != state

    has_ended = is_last_step | (are_final & (len(tables.feature_columns) > 0))
    if has_ended:
        for agent_index in range(goal_count):
            new = tables.states[tables.offsets[agent_index] + next_states[agent_index]]
            components[agent_index, verdict] += new.final_reward
            components[agent_index, shaping] -= new.discounted_potential
    for index in range(len(tables.terms)):
        term, monitor = tables.terms[index], len(tables.feature_columns) + index
        offset = tables.offsets[monitor]
        root = tables.states[offset + states[monitor]].root
        target = tables.transitions[_find_transition(tables.nodes, root, labels)].target
        next_states[monitor] = target
        is_paid = tables.states[offset + target].accepting and (has_ended or not term.at_end)
        components[term.agent_index, term.component] = term.reward if is_paid else 0.0
    return has_ended, has_changed


@helper
def write_state_features(
    tables: MonitorTables, states: np.ndarray, observations: np.ndarray
) -> None:
    """Overwrite the one-hot features of `observations [agents, features]` with `states`."""
    params, columns = tables.params[0], tables.feature_columns
    for observer in range(len(observations)):
        for column in range(params.first_feature, params.time_left):
            observations[observer, column] = 0
        for goal in range(len(columns)):
            if columns[goal, observer] != _UNOBSERVED:
                observations[observer, columns[goal, observer] + states[goal]] = params.scale


@helper
def write_time_left(tables: MonitorTables, timestep: int, observations: np.ndarray) -> None:
    params = tables.params[0]
    if params.time_left != _UNOBSERVED:
        time_left = (params.horizon - timestep) * params.per_step + params.rounding
        for observer in range(np.uint64(len(observations))):
            observations[observer, np.uint64(params.time_left)] = (
                time_left if params.horizon else params.scale
            )


@helper
def _find_transition(nodes: np.ndarray, reference: int, labels: np.ndarray) -> np.uint32:
    while reference >= 0:
        node = np.uint32(reference)
        reference = nodes[node, 2] if labels[np.uint32(nodes[node, 0])] else nodes[node, 1]
    return np.uint32(~reference)
