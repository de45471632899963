"""Territory: claimed resources reward their owners, and zaps destroy resources and agents."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from combatrl.games.bitsets import NO_MEMBER, find_next_member, make_bitsets, set_membership
from combatrl.games.grid import sprites
from combatrl.games.grid.beams import ZAP_RAYS, get_readiness, get_zap_ray, mark_beam_cell, try_fire
from combatrl.games.grid.fields import Grid, Scalars
from combatrl.games.grid.game import GridGame
from combatrl.games.grid.kernels import build_kernels
from combatrl.games.grid.labels import Event, make_unlabeled_event
from combatrl.games.grid.maps import BASE_LEGEND, Legend, Symbol
from combatrl.games.grid.moves import (
    MOVES,
    move_simultaneously,
    remove_avatar,
    set_avatar_state,
    spawn_avatars,
    turn_avatars,
)
from combatrl.games.grid.rules import AgentCount, GridRules
from combatrl.games.grid.sampling import draw_next_success, get_log_failure
from combatrl.games.grid.world import SITE, SPAWN, WALL, EpisodeState, record_event
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import Record, fill_zeros, helper, make_record_dtype

ZAP, CLAIM = len(MOVES), len(MOVES) + 1
INTACT, DAMAGED, DESTROYED = 1, 2, 3
WET, DRY = 1, 2
NORMAL, MARKED = 1, 2
CLAIM_BEAM, ZAP_BEAM = 1, 2
ZAP_LENGTH, COOLDOWN, CLAIM_LENGTH = 2, 4, 2
FREEZE_DURATION, MARK_DURATION, DRYING_DURATION, REPAIR_DELAY = 25, 50, 24, 15
REWARD_PROBABILITY, REPAIR_PROBABILITY = 0.01, 0.1
CLAIMED, REWARDED, COOLING, FIRED, ZAPPED, REMOVED, RESOURCE_DESTROYED = range(7)
EVENTS = (
    Event("resource_claimed", ever=True, text="claims a resource"),
    Event("collective_resource_claimed", per_agent=False, ever=True, text="receives a payout"),
    Event("any_zapper_cooling_down", per_agent=False, no_agent_label="all_zappers_ready"),
    make_unlabeled_event("zap_fired"),
    make_unlabeled_event("zapped", "is zapped"),
    make_unlabeled_event("removed", "is removed", is_key=True),
    make_unlabeled_event("resource_destroyed", "destroys a resource"),
)
LEGEND = {
    **BASE_LEGEND,
    "R": Symbol("resource", SITE, INTACT),
    "L": Symbol("likely resource", SITE, INTACT, probability=2 / 3),
    "U": Symbol("unlikely resource", SITE, INTACT, probability=1 / 4),
    "?": Symbol("unlikely spawn", SPAWN, probability=1 / 7),
}

_REWARD_LOG_FAILURE = get_log_failure(REWARD_PROBABILITY)
_TIMER = make_record_dtype(int32="dry_step repair_step")
#: The `move_step` of an avatar hit while marked, which is removed in the next step.
_PENDING_REMOVAL = 1 << 30
_BLOCK = sprites.parse_mask("+######+" + " ########" * 6 + " +######+")
_CRACK = sprites.parse_mask(
    "....#... ...##... ...#.... ..###... .##.##.. .#...##. ......#. ........"
)
_RUBBLE = sprites.parse_mask(
    "........ .+...+.. ...+.... ......+. .+...... ....+... ..+...+. ........"
)
_WET_CLAIM = sprites.parse_mask("........" + " .++++++." * 6 + " ........")


class TerritoryRules(GridRules):
    game_name: ClassVar[str] = "territory"
    substrates = tuple(f"territory__{name}" for name in ("rooms", "open", "inside_out"))
    random_termination = (1000, 0.2)
    scalars = (Scalars("READY_TO_SHOOT"),)
    legend: ClassVar[Legend] = LEGEND
    events: ClassVar[Sequence[Event]] = EVENTS
    item_characters: ClassVar[dict[int, str]] = {DAMAGED: "x", DESTROYED: "."}

    num_agents: AgentCount = 4
    #: Whether the map wraps around at its edges. It is on by default only for the `rooms`
    #: substrate.
    torus: bool | None = None

    @property
    def wraps(self) -> bool:
        is_rooms = self.map is None and self.substrate.endswith("rooms")
        return is_rooms if self.torus is None else self.torus

    @property
    def extra_grids(self) -> Sequence[Grid]:
        return (
            Grid("AVATAR_STATES", "state", MARKED),
            Grid("BEAMS", "beam", ZAP_BEAM),
            Grid("CLAIMS", "claim", DRY),
            Grid("RESOURCES", "item", DESTROYED),
            Grid("RESOURCE_OWNERS", "owner", self.num_agents),
            Grid("TERRAIN", "terrain", WALL),
        )

    @property
    def layers(self) -> Sequence[sprites.Layer]:
        layer = sprites.Layer
        beams = {CLAIM_BEAM: sprites.TRANSLUCENT / 3, ZAP_BEAM: sprites.TRANSLUCENT}
        return (
            *sprites.make_terrain_layers(),
            layer.from_field(
                "item", {INTACT: _BLOCK, DAMAGED: _BLOCK, DESTROYED: _RUBBLE}, (96, 88, 80)
            ),
            layer("claim", {WET: _WET_CLAIM, DRY: _BLOCK}, "owner", sprites.AGENT_COLORS),
            layer.from_field("item", {DAMAGED: _CRACK}, sprites.DARK),
            *sprites.make_avatar_layers(),
            layer.from_field("state", {MARKED: sprites.BADGE}, sprites.DARK),
            layer.from_field(
                "beam", beams, {CLAIM_BEAM: sprites.WHITE, ZAP_BEAM: sprites.ZAP_COLOR}
            ),
        )


class Timers(NamedTuple):
    records: np.ndarray  # [envs, cells] of _TIMER
    active_cells: np.ndarray  # per env, a bitset that includes every wet or damaged resource


@helper
def _reset_episode(episode: EpisodeState, timers: Timers) -> None:
    fill_zeros(timers.records[episode.env_index])
    fill_zeros(timers.active_cells[episode.env_index])
    for avatar in episode.avatars:
        avatar.state = NORMAL
    spawn_avatars(episode)
    episode.scalars[:] = 1


@helper
def _step_episode(episode: EpisodeState, timers: Timers) -> None:
    for agent_index, avatar in enumerate(episode.avatars):
        if avatar.is_present and avatar.move_step == _PENDING_REMOVAL:
            _eliminate_avatar(episode, agent_index)
        elif (
            avatar.state == MARKED
            and episode.timestep == avatar.move_step - FREEZE_DURATION + MARK_DURATION
        ):
            set_avatar_state(episode, agent_index, NORMAL)
    turn_avatars(episode)
    for agent_index in range(len(episode.avatars)):
        if try_fire(episode, agent_index, ZAP, COOLDOWN):
            _fire_zap(episode, timers, agent_index)
    move_simultaneously(episode, DAMAGED)
    for agent_index, avatar in enumerate(episode.avatars):
        if avatar.is_present:
            _claim_resources(episode, timers, agent_index, 1)
    for agent_index, avatar in enumerate(episode.avatars):
        if avatar.is_present and avatar.action == CLAIM:
            _claim_resources(episode, timers, agent_index, CLAIM_LENGTH)
        episode.scalars[agent_index, 0] = get_readiness(episode, agent_index, COOLDOWN)
        if episode.scalars[agent_index, 0] < 1:
            record_event(episode, agent_index, COOLING)
    _update_resources(episode, timers)
    _reward_owners(episode)


@helper
def _eliminate_avatar(episode: EpisodeState, agent_index: int) -> None:
    remove_avatar(episode, agent_index)
    record_event(episode, agent_index, REMOVED)
    for cell in episode.sites:
        if episode.cells[cell].owner == agent_index + 1:
            episode.cells[cell].owner = episode.cells[cell].claim = 0


@helper
def _fire_zap(episode: EpisodeState, timers: Timers, agent_index: int) -> None:
    record_event(episode, agent_index, FIRED)
    for ray in range(ZAP_RAYS):
        cell, length = get_zap_ray(episode, agent_index, ray, ZAP_LENGTH)
        for _ in range(length):
            if not mark_beam_cell(episode, cell, ZAP_BEAM):
                break
            cell_record = episode.cells[cell]
            if cell_record.avatar:
                _apply_hit(episode, cell_record.avatar - 1)
                break
            if cell_record.item == INTACT:
                cell_record.item = DAMAGED
                _activate_timer(episode, timers, cell).repair_step = episode.timestep + REPAIR_DELAY
                break
            if cell_record.item == DAMAGED:
                cell_record.item, cell_record.owner, cell_record.claim = DESTROYED, 0, 0
                record_event(episode, agent_index, RESOURCE_DESTROYED)
            cell = episode.adjacent[cell, episode.avatars[agent_index].facing]


@helper
def _apply_hit(episode: EpisodeState, agent_index: int) -> None:
    avatar = episode.avatars[agent_index]
    avatar.move_step = (
        _PENDING_REMOVAL if avatar.state == MARKED else episode.timestep + FREEZE_DURATION
    )
    avatar.fire_step = avatar.move_step + COOLDOWN
    set_avatar_state(episode, agent_index, MARKED)
    record_event(episode, agent_index, ZAPPED)


@helper
def _claim_resources(episode: EpisodeState, timers: Timers, agent_index: int, length: int) -> None:
    cell = episode.avatars[agent_index].cell
    for _ in range(length):
        cell = episode.adjacent[cell, episode.avatars[agent_index].facing]
        if not mark_beam_cell(episode, cell, CLAIM_BEAM):
            break
        cell_record = episode.cells[cell]
        if INTACT <= cell_record.item <= DAMAGED and cell_record.owner != agent_index + 1:
            cell_record.owner = agent_index + 1
            cell_record.claim = WET
            _activate_timer(episode, timers, cell).dry_step = episode.timestep + DRYING_DURATION
            record_event(episode, agent_index, CLAIMED)


@helper
def _activate_timer(episode: EpisodeState, timers: Timers, cell: int) -> Record:
    set_membership(timers.active_cells[episode.env_index], cell, True)
    return timers.records[episode.env_index, cell]


@helper
def _update_resources(episode: EpisodeState, timers: Timers) -> None:
    active_cells = timers.active_cells[episode.env_index]
    cell = find_next_member(active_cells, -1)
    while cell != NO_MEMBER:
        cell_record, timer = episode.cells[cell], timers.records[episode.env_index, cell]
        if cell_record.claim == WET and timer.dry_step <= episode.timestep:
            cell_record.claim = DRY
        can_repair = cell_record.item == DAMAGED and timer.repair_step <= episode.timestep
        if can_repair and draw_uniform(episode.stream) < REPAIR_PROBABILITY:
            cell_record.item = INTACT
        if cell_record.claim != WET and cell_record.item != DAMAGED:
            set_membership(active_cells, cell, False)
        cell = find_next_member(active_cells, cell)


@helper
def _reward_owners(episode: EpisodeState) -> None:
    site = draw_next_success(episode.stream, _REWARD_LOG_FAILURE, -1)
    while site < len(episode.sites):
        cell_record = episode.cells[episode.sites[site]]
        if cell_record.claim == DRY:
            episode.avatars[cell_record.owner - 1].reward += 1.0
            record_event(episode, cell_record.owner - 1, REWARDED)
        site = draw_next_success(episode.stream, _REWARD_LOG_FAILURE, site)


KERNELS = build_kernels(_reset_episode, _step_episode, num_actions=CLAIM + 1)


class TerritoryGame(GridGame):
    action_names = (*MOVES, "zap", "claim")
    kernels = KERNELS

    def _build_data(self) -> Timers:
        shape = self.world.cells.shape
        self.custom_state = timers = Timers(np.zeros(shape, _TIMER), make_bitsets(*shape))
        return timers
