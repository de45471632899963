"""Test vectors of an exported model: its inputs and outputs at decisions of real episodes."""

import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch

from combatrl.arena.assignment import Player, PolicyAssignment
from combatrl.arena.observations import to_float_observations
from combatrl.envs.config.base import EnvConfig
from combatrl.policies.onnx_engines import EnginePorts
from combatrl.policies.onnx_export import ExportedActor
from combatrl.policies.policy import Policy
from combatrl.policies.threads import limit_torch_threads

_EPISODE_COUNT, _MAX_STEPS, _MAX_VECTORS, _MAX_INPUT_VALUES = 4, 200, 40, 400_000
#: An absolute and a relative bound, for float32 sums in another order.
_TOLERANCE = 1e-3


class _Decision(NamedTuple):
    seed: int
    step: int
    agent_id: str
    #: Batches of one row.
    observations: np.ndarray
    masks: np.ndarray


@torch.no_grad()
def create_test_vectors(policy: Policy, actor: ExportedActor, config: EnvConfig) -> dict[str, Any]:
    """Play `policy` in `config`, and run the torch module `actor` on one agent of each episode."""
    ports, decisions = actor.ports, list(_iterate_decisions(policy, config))
    assert isinstance(ports, EnginePorts)
    input_size = sum(map(math.prod, ports.input_shapes.values()))
    # The only legal action of a dead or absent unit would not test the network.
    indices = [index for index, decision in enumerate(decisions) if decision.masks.sum() != 1]
    indices = indices or list(range(len(decisions)))
    count = min(len(indices), _MAX_VECTORS, max(2, _MAX_INPUT_VALUES // input_size))
    selected_indices = {
        indices[rank] for rank in np.linspace(0, len(indices) - 1, count, dtype=int)
    }
    random_outputs, vectors = set(ports.sampled_outputs), []
    if has_random_actions := policy.metadata.has_random_actions:
        random_outputs = set(ports.output_names) - {"recurrent_out", "state_outs"}
    memories = policy.new_memory(_EPISODE_COUNT, 1)
    for index, (seed, step, agent_id, observations, masks) in enumerate(decisions):
        if not (memories.size or index in selected_indices):
            continue
        teams = np.array([agent_id in config.mirrored_agent_ids])
        rows = to_float_observations(observations)
        arrays = ports.create_inputs(rows, masks, teams, memories[seed])
        inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
        with limit_torch_threads():
            distribution, memory = actor.compute_distribution(inputs)
        if memory is not None:
            memories[seed] = memory.numpy()
        if index not in selected_indices:
            continue
        results = ports.decode_outputs(distribution, memory, inputs)
        outputs = dict(zip(ports.output_names, results, strict=True))
        vector = {
            "seed": seed,
            "step": step,
            "agent_id": agent_id,
            "inputs": {name: array.tolist() for name, array in arrays.items()},
            "outputs": {k: v.tolist() for k, v in outputs.items() if k not in random_outputs},
        }
        if has_random_actions:
            pairs = zip(distribution.probs, ports.branch_sizes, strict=False)
            vector["probabilities"] = [probs[0, :size].tolist() for probs, size in pairs]
        vectors.append(vector)
    return {"tolerance": _TOLERANCE, "vectors": vectors}


def _assign_policy(policy: Policy, config: EnvConfig) -> tuple[PolicyAssignment, list[str]]:
    """Give `policy` the agents that it trained for, and the other learners random actions."""
    assignment, metadata = config.build_assignment(), policy.metadata
    learner_ids = list(assignment.agent_ids)
    agent_ids = [agent_id for agent_id in learner_ids if agent_id in metadata.seats] or learner_ids
    samples = metadata.samples_by_default
    player = Player(
        metadata.name,
        actor=policy.actor,
        samples=metadata.needs_uniforms(config.samples_by_default if samples is None else samples),
        num_features=len(metadata.feature_names),
    )
    other = config.create_scripted_player("random")
    return assignment.replace_learners(
        lambda agent_id, _: player if agent_id in agent_ids else other, agent_ids
    ), agent_ids


def _iterate_decisions(policy: Policy, config: EnvConfig) -> Iterator[_Decision]:
    """Yield one agent's decisions from each episode. The agents differ if there are several."""
    assignment, agent_ids = _assign_policy(policy, config)
    arena = config.without_recording().create_arena(1, autoreset=False, assignment=assignment)
    game, agent_indices = arena.game, np.linspace(0, len(agent_ids) - 1, _EPISODE_COUNT, dtype=int)
    controlled_ids = [game.all_agent_ids[index] for index in game.controlled_indices]
    with closing(arena):
        for seed, agent_id in enumerate(agent_ids[index] for index in agent_indices):
            arena.reset(np.array([seed]))
            column = controlled_ids.index(agent_id)
            for step in range(_MAX_STEPS):
                if not arena.running[0]:
                    break
                if column in game.list_active_columns(0):
                    rows = (array[:, column].copy() for array in (game.observations, game.masks))
                    yield _Decision(seed, step, agent_id, *rows)
                arena.advance()
