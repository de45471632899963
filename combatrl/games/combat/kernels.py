"""The kernels that reset and step a batch of combat episodes."""

import numpy as np

from combatrl.games.combat.actions import ATTACK, NO_OP
from combatrl.games.combat.bots import select_bot_action
from combatrl.games.combat.invariants import check_initial_state, check_tick
from combatrl.games.combat.observations import write_observation
from combatrl.games.combat.reranking import rerank_action
from combatrl.games.combat.rewards import fill_outcomes, fill_reward_components
from combatrl.games.combat.rules import begin_step, reset_status, set_action, simulate_tick
from combatrl.games.combat.scripts import EXTERNAL_POLICY
from combatrl.games.combat.spawning import spawn_units
from combatrl.games.combat.state import (
    CONTROLLED_DEAD,
    ELIMINATION,
    INVARIANT_FAILURE,
    RUNNING,
    TIMEOUT,
)
from combatrl.games.combat.targeting import clear_cached_targets
from combatrl.games.streams import seed_stream
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import Record, fill_zeros, helper


@batch_kernel(chunk_size=256)
def reset_episodes(
    env_index: int,
    is_selected: np.ndarray,
    seeds: np.ndarray,
    initial_units: np.ndarray,
    worlds: np.ndarray,
    episodes: np.ndarray,
    all_units: np.ndarray,
    streams: np.ndarray,
    controlled_indices: np.ndarray,
    rankings: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    if not is_selected[env_index]:
        return
    world, episode, units = worlds[0], episodes[env_index], all_units[env_index]
    seed_stream(streams[env_index], seeds[env_index])
    reset_status(episode)
    spawn_units(world, units, initial_units, streams[env_index])
    check_initial_state(world, episode, units)
    terminated[env_index], truncated[env_index] = False, episode.status == INVARIANT_FAILURE
    for column, unit_index in enumerate(controlled_indices):
        features, mask = observations[env_index, column], masks[env_index, column]
        write_observation(world, units, unit_index, rankings[env_index, column], features, mask)


@batch_kernel(chunk_size=32)
def step_episodes(
    env_index: int,
    actions: np.ndarray,
    scripts: np.ndarray,
    seating: np.ndarray,
    logs: np.ndarray,
    components: np.ndarray,
    outcomes: np.ndarray,
    worlds: np.ndarray,
    episodes: np.ndarray,
    all_units: np.ndarray,
    streams: np.ndarray,
    controlled_indices: np.ndarray,
    rankings: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    world, episode, units = worlds[0], episodes[env_index], all_units[env_index]
    if episode.status != RUNNING:
        fill_zeros(components[env_index])
        return
    begin_step(episode, units)
    for column, unit_index in enumerate(controlled_indices):
        if scripts[seating[env_index, unit_index]].policy == EXTERNAL_POLICY:
            _validate_action(world, units[unit_index], actions[env_index, column])
    for unit_index in range(len(units)):
        script = scripts[seating[env_index, unit_index]]
        _select_action(script, world, episode, units, unit_index, streams[env_index])
    for _ in range(world.ticks_per_step):
        simulate_tick(world, episode, units, logs[env_index])
        check_tick(world, episode, units)
        if episode.status != RUNNING:
            break
    clear_cached_targets(units)

    for column, unit_index in enumerate(controlled_indices):
        fill_reward_components(world, episode, units, unit_index, components[env_index, column])
        features, mask = observations[env_index, column], masks[env_index, column]
        write_observation(world, units, unit_index, rankings[env_index, column], features, mask)
    if world.ends_on_death and episode.status == RUNNING and not units[controlled_indices[0]].alive:
        episode.status = CONTROLLED_DEAD
    if episode.status != RUNNING:
        terminated[env_index] = episode.status == ELIMINATION or episode.status == CONTROLLED_DEAD
        truncated[env_index] = episode.status == TIMEOUT or episode.status == INVARIANT_FAILURE
        for column, unit_index in enumerate(controlled_indices):
            fill_outcomes(episode, units[unit_index], outcomes[env_index, column])


@helper
def _validate_action(world: Record, unit: Record, action: int) -> None:
    last_legal = NO_OP if not unit.alive else ATTACK if world.two_teams else ATTACK - 1
    unit.invalid = (action < NO_OP) | (action > last_legal)
    unit.action = NO_OP if unit.invalid else action


@helper
def _select_action(
    script: Record,
    world: Record,
    episode: Record,
    units: np.ndarray,
    unit_index: int,
    stream: np.ndarray,
) -> None:
    unit = units[unit_index]
    action = int(unit.action)
    if unit.alive and not unit.invalid:
        if script.policy != EXTERNAL_POLICY:
            action = select_bot_action(script.policy, world, episode, units, unit_index, stream)
        if script.reranks:
            action = rerank_action(script, units, unit_index, action)
    set_action(unit, action)
