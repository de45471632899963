"""A shield as a function of an agent's observation, for a model that runs without the game."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from combatrl.arena.arena import Arena
from combatrl.arena.product_graph import ProductGraph
from combatrl.arena.spec import ArenaSpec
from combatrl.arena.state_graph import NotEnumerableError, StateGraph

#: A model compares each observation with all of these.
MAX_OBSERVATIONS = 200_000
MAX_MASK_ENTRIES = 1 << 26
_KEY_SIZE, _BATCH_SIZE = 8, 256


class ObservationShield(NamedTuple):
    """The key nearest to `observation @ projection` gives the observation's index in `masks`."""

    #: `[features, key size]`: a random projection that ignores the time left.
    projection: np.ndarray
    #: `[observations, key size]`
    keys: np.ndarray
    #: The phase at each timestep. The last feature gives the timestep, if there are several.
    phases: np.ndarray
    #: bool `[phases, observations, actions]`
    masks: np.ndarray


def build_observation_shield(spec: ArenaSpec, agent_ids: Sequence[str]) -> ObservationShield:
    """Raise NotEnumerableError unless one table gives the masks of all `agent_ids`."""
    assert spec.shield
    assert spec.objective
    arena = Arena(spec, _BATCH_SIZE, autoreset=False)
    assert arena.shield
    game, product = arena.game, ProductGraph(StateGraph(spec), arena)
    columns = np.argsort(game.controlled_indices)[[*map(game.all_agent_ids.index, agent_ids)]]
    chunks = [
        slice(start, start + _BATCH_SIZE) for start in range(0, len(product.states), _BATCH_SIZE)
    ]
    _, timesteps, phases = np.unique(spec.shield.offsets, True, True, axis=1)
    observes_time = bool(spec.objective.num_features)

    rng, feature_count = np.random.default_rng(0), len(arena.feature_names)
    projection = rng.standard_normal((feature_count, _KEY_SIZE))
    hash_weights = rng.integers(1 << 64, size=feature_count, dtype=np.uint64)
    if observes_time:
        projection[-1] = hash_weights[-1] = 0
    hashes, keys = [], []
    for chunk in chunks:
        product.load_states(chunk, 0)
        observations = np.ascontiguousarray(
            game.observations[: len(product.states[chunk]), columns]
        )
        # Adding 0 turns -0.0 into 0.0.
        hashes.append((observations + 0).view(np.uint32) @ hash_weights)
        keys.append(observations @ projection)
    _, first_rows, indices = np.unique(np.concatenate(hashes).ravel(), True, True)
    shape = len(timesteps) if observes_time else 1, len(first_rows), len(game.action_names)
    if len(first_rows) > MAX_OBSERVATIONS or np.prod(shape) > MAX_MASK_ENTRIES:
        raise NotEnumerableError(
            f"its table has the shape {shape}, and the limits are {MAX_OBSERVATIONS:,} "
            f"observations and {MAX_MASK_ENTRIES:,} entries"
        )

    is_ever_safe, is_always_safe = np.zeros(shape, bool), np.ones(shape, bool)
    for phase, timestep in enumerate(timesteps.tolist()):
        # The latest timestep of a phase has the most reachable states.
        last_timestep = min(np.flatnonzero(phases == phase)[-1], len(product.state_counts) - 1)
        for chunk in chunks:
            product.load_states(chunk, timestep)
            rows = np.flatnonzero(arena.shield.faults == 0)
            rows = rows[chunk.start + rows < product.state_counts[last_timestep]]
            entries = phase * observes_time, indices.reshape(-1, len(columns))[chunk.start + rows]
            np.logical_or.at(is_ever_safe, entries, game.masks[rows][:, columns] > 0)
            np.logical_and.at(is_always_safe, entries, game.masks[rows][:, columns] > 0)
    if (is_ever_safe & ~is_always_safe).any():
        hint = "" if observes_time else " (temporally_extended is false)"
        raise NotEnumerableError(f"states with the same observation have different masks{hint}")
    unique_keys = np.concatenate(keys).reshape(-1, _KEY_SIZE)[first_rows]
    return ObservationShield(projection, unique_keys, phases * observes_time, is_always_safe)
