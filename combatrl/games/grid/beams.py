"""Beam cooldowns, ray casting and the cells' `beam` field."""

from combatrl.games.grid.world import EpisodeState, is_solid
from combatrl.jit.decorators import helper

NO_AGENT = -1
ZAP_RAYS = 5
#: An upper bound on the cells that one avatar's beams cover in a step.
MAX_BEAM_CELLS = 12


@helper
def try_fire(episode: EpisodeState, agent_index: int, action: int, cooldown: int) -> bool:
    """Return whether the agent fires `action` in this step, and if so start its `cooldown`."""
    avatar = episode.avatars[agent_index]
    if avatar.action != action or not avatar.is_present or avatar.fire_step > episode.timestep:
        return False
    avatar.fire_step = episode.timestep + cooldown + 1
    return True


@helper
def get_readiness(episode: EpisodeState, agent_index: int, cooldown: int) -> float:
    """Return a value from 0, just after firing, to 1, when the next step can fire."""
    avatar = episode.avatars[agent_index]
    remaining_steps = min(max(avatar.fire_step - 1 - episode.timestep, 0), cooldown)
    return avatar.is_present * (1 - remaining_steps / cooldown)


@helper
def get_zap_ray(episode: EpisodeState, agent_index: int, ray: int, length: int) -> tuple[int, int]:
    """Return the first cell and length of `ray`: front left, front, front right, left, right."""
    cell, facing = episode.avatars[agent_index].cell, episode.avatars[agent_index].facing
    if ray == 1:
        return episode.adjacent[cell, facing], length
    side_cell = episode.adjacent[cell, (facing + (3 if ray in (0, 3) else 1)) & 3]
    return (episode.adjacent[side_cell, facing], length - 1) if ray < 3 else (side_cell, 1)


@helper
def cast_beam(episode: EpisodeState, cell: int, facing: int, length: int, beam: int) -> int:
    """Mark cells from `cell` up to a wall or an avatar. Return the agent hit, or NO_AGENT."""
    for _ in range(length):
        if not mark_beam_cell(episode, cell, beam):
            break
        if episode.cells[cell].avatar:
            return episode.cells[cell].avatar - 1
        cell = episode.adjacent[cell, facing]
    return NO_AGENT


@helper
def mark_beam_cell(episode: EpisodeState, cell: int, beam: int) -> bool:
    """Set the `beam` of a non-solid `cell`, keeping the highest id. Return False if solid."""
    if is_solid(episode, cell):
        return False
    cell_record = episode.cells[cell]
    if not cell_record.beam:
        episode.beam_cells[0] += 1
        episode.beam_cells[episode.beam_cells[0]] = cell
    cell_record.beam = max(cell_record.beam, beam)
    return True


@helper
def clear_beams(episode: EpisodeState) -> None:
    for index in range(1, episode.beam_cells[0] + 1):
        episode.cells[episode.beam_cells[index]].beam = 0
    episode.beam_cells[0] = 0
