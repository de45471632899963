"""Spawning, turning, movement and removal of avatars."""

from combatrl.games.grid.sampling import draw_index, shuffle_in_place
from combatrl.games.grid.world import FIRST_SPAWN, SPAWN, EpisodeState, is_solid
from combatrl.jit.decorators import helper

MOVES = ("noop", "forward", "backward", "step_left", "step_right", "turn_left", "turn_right")
NOOP, FORWARD, BACKWARD, STEP_LEFT, STEP_RIGHT, TURN_LEFT, TURN_RIGHT = range(len(MOVES))
#: Quarter turns to the right of an avatar's facing, by action.
_HEADINGS = (0, 0, 2, 3, 1)
_NO_TARGET = -1


@helper
def place_avatar(episode: EpisodeState, agent_index: int, cell: int) -> None:
    """Move the avatar to `cell`, and copy its facing and state into that cell."""
    avatar, cell_record = episode.avatars[agent_index], episode.cells[cell]
    avatar.cell, avatar.is_present = cell, True
    cell_record.avatar = agent_index + 1
    cell_record.facing = avatar.facing + 1
    cell_record.state = avatar.state


@helper
def remove_avatar(episode: EpisodeState, agent_index: int) -> None:
    avatar = episode.avatars[agent_index]
    cell_record, avatar.is_present = episode.cells[avatar.cell], False
    cell_record.avatar = cell_record.facing = cell_record.state = 0


@helper
def set_avatar_state(episode: EpisodeState, agent_index: int, state: int) -> None:
    episode.avatars[agent_index].state = state
    place_avatar(episode, agent_index, episode.avatars[agent_index].cell)


@helper
def spawn_at_cell(episode: EpisodeState, agent_index: int, cell: int) -> None:
    episode.avatars[agent_index].facing = draw_index(episode.stream, 4)
    place_avatar(episode, agent_index, cell)


@helper
def spawn_avatar(episode: EpisodeState, agent_index: int, kind: int) -> None:
    """Spawn on a random free cell of `kind`. Map validation guarantees that one exists."""
    while True:
        cell = episode.spawns[draw_index(episode.stream, len(episode.spawns))]
        if episode.kinds[cell] == kind and not episode.cells[cell].avatar:
            spawn_at_cell(episode, agent_index, cell)
            return


@helper
def spawn_avatars(episode: EpisodeState) -> None:
    """Spawn every avatar. The lowest agent indices get the FIRST_SPAWN cells."""
    for agent_index in range(len(episode.avatars)):
        is_first = episode.kinds[episode.spawns[agent_index]] == FIRST_SPAWN
        spawn_avatar(episode, agent_index, FIRST_SPAWN if is_first else SPAWN)


@helper
def turn_avatars(episode: EpisodeState) -> None:
    for agent_index, avatar in enumerate(episode.avatars):
        if _can_move(episode, agent_index):
            turn = int(avatar.action == TURN_RIGHT) - int(avatar.action == TURN_LEFT)
            avatar.facing = (avatar.facing + turn) & 3
            episode.cells[avatar.cell].facing = avatar.facing + 1


@helper
def move_simultaneously(episode: EpisodeState, max_solid_item: int) -> None:
    """Move avatars, except into occupied or contested cells, or items up to `max_solid_item`."""
    # A target is unoccupied, so its `facing` is free to count the avatars that contest it.
    for agent_index, avatar in enumerate(episode.avatars):
        avatar.target = _get_target_cell(episode, agent_index, max_solid_item)
        if avatar.target != _NO_TARGET:
            episode.cells[avatar.target].facing += 1
    for agent_index, avatar in enumerate(episode.avatars):
        if avatar.target != _NO_TARGET:
            if episode.cells[avatar.target].facing == 1:
                remove_avatar(episode, agent_index)
                place_avatar(episode, agent_index, avatar.target)
            else:
                episode.cells[avatar.target].facing = 0


@helper
def move_sequentially(episode: EpisodeState) -> None:
    """Move avatars in random order, so one may enter a cell vacated in the same step."""
    shuffle_agent_order(episode)
    for agent_index in episode.agent_order:
        target = _get_target_cell(episode, agent_index, 0)
        if target != _NO_TARGET:
            remove_avatar(episode, agent_index)
            place_avatar(episode, agent_index, target)


@helper
def shuffle_agent_order(episode: EpisodeState) -> None:
    for agent_index in range(len(episode.agent_order)):
        episode.agent_order[agent_index] = agent_index
    shuffle_in_place(episode.stream, episode.agent_order)


@helper
def _can_move(episode: EpisodeState, agent_index: int) -> bool:
    return episode.avatars[agent_index].is_present & (
        episode.avatars[agent_index].move_step <= episode.timestep
    )


@helper
def _get_target_cell(episode: EpisodeState, agent_index: int, max_solid_item: int) -> int:
    avatar = episode.avatars[agent_index]
    if not (FORWARD <= avatar.action <= STEP_RIGHT and _can_move(episode, agent_index)):
        return _NO_TARGET
    cell = episode.adjacent[avatar.cell, (avatar.facing + _HEADINGS[avatar.action]) & 3]
    cell_record = episode.cells[cell]
    is_blocked = (
        is_solid(episode, cell)
        | (cell_record.avatar != 0)
        | (0 < cell_record.item <= max_solid_item)
    )
    return _NO_TARGET if is_blocked else cell
