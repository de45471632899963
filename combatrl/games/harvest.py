"""Commons Harvest: apples regrow only near other apples, and zapped agents respawn later."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from combatrl.games.grid import sprites
from combatrl.games.grid.beams import (
    NO_AGENT,
    ZAP_RAYS,
    cast_beam,
    get_readiness,
    get_zap_ray,
    try_fire,
)
from combatrl.games.grid.fields import Grid, Scalars
from combatrl.games.grid.game import GridGame
from combatrl.games.grid.kernels import build_kernels
from combatrl.games.grid.labels import Event, make_unlabeled_event
from combatrl.games.grid.maps import BASE_LEGEND, Legend, Symbol
from combatrl.games.grid.moves import (
    MOVES,
    move_simultaneously,
    remove_avatar,
    spawn_avatar,
    spawn_avatars,
    turn_avatars,
)
from combatrl.games.grid.rules import AgentCount, GridRules
from combatrl.games.grid.sampling import draw_next_success, get_log_failure
from combatrl.games.grid.world import (
    FIRST_SPAWN,
    FORBIDDEN,
    SITE,
    SPAWN,
    WALL,
    EpisodeState,
    record_event,
)
from combatrl.games.streams import draw_uniform
from combatrl.jit.decorators import helper
from combatrl.validation.errors import InputError, warn_no_effect
from combatrl.validation.settings import Fraction, one_of

ZAP = len(MOVES)
GRASS, BARREN = WALL + 1, WALL + 2
APPLE = BEAM = 1
ZAP_LENGTH, COOLDOWN, RESPAWN_DELAY = 3, 2, 4
PENALTY = -10.0
COOPERATOR = "putative_cooperator"
COLLECTED, PUNISHED, ZAPPED, REWARDED, FIRED, RESPAWNED = range(6)
EVENTS = (
    Event("apple_collected", ever=True, text="collects an apple"),
    Event("punishment_received", ever=True, text="collects an apple and is punished"),
    Event("zapped", ever=True, text="is zapped", is_key=True),
    Event("any_harvest_reward", per_agent=False),
    make_unlabeled_event("zap_fired"),
    make_unlabeled_event("respawned", "respawns"),
)
LEGEND = {
    **BASE_LEGEND,
    "Q": Symbol("spawn of the first players", FIRST_SPAWN),
    "A": Symbol("apple", SITE, APPLE, GRASS),
    "!": Symbol("floor that penalizes a putative cooperator", FORBIDDEN),
}

_NUM_NEIGHBORS = 12
_STALK = sprites.parse_mask("....#... ...#...." + " ........" * 6)


class HarvestRules(GridRules):
    game_name: ClassVar[str] = "harvest"
    substrates = tuple(f"commons_harvest__{name}" for name in ("partnership", "open", "closed"))
    random_termination = (1000, 0.15)
    scalars = (Scalars("READY_TO_SHOOT"),)
    legend: ClassVar[Legend] = LEGEND
    events: ClassVar[Sequence[Event]] = EVENTS
    blank_when_absent = True

    num_agents: AgentCount = 4
    #: The probability per step that an apple grows back, with 0, 1, 2 and so on apples within a
    #: distance of 2. The last entry covers higher counts. The default depends on `substrate_name`.
    regrowth_probabilities: Annotated[list[Fraction], Field(min_length=1, max_length=13)] | None = (
        None
    )
    #: The role of each agent. A `putative_cooperator` loses 10 for each step between the rooms of
    #: the `partnership` map. By default all have the role `default`.
    roles: list[Annotated[str, one_of("role", ("default", COOPERATOR))]] | None = None

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.roles is not None and len(self.roles) != self.num_agents:
            raise InputError(f"roles: has {len(self.roles)} entries for {self.num_agents} agents.")
        if COOPERATOR in (self.roles or ()) and "!" not in "".join(self.rows):
            warn_no_effect("roles", "this map has no cell that penalizes a putative cooperator.")

    @property
    def extra_grids(self) -> Sequence[Grid]:
        terrain = Grid("TERRAIN", "terrain", BARREN)
        return Grid("APPLES", "item", APPLE), Grid("BEAMS", "beam", BEAM), terrain

    @property
    def layers(self) -> Sequence[sprites.Layer]:
        return (
            *sprites.make_terrain_layers({GRASS: (52, 104, 62), BARREN: (104, 88, 62)}),
            sprites.Layer.from_field("item", sprites.BALL, (225, 55, 55)),
            sprites.Layer.from_field("item", _STALK, (150, 220, 110)),
            *sprites.make_avatar_layers(),
            sprites.Layer.from_field("beam", sprites.TRANSLUCENT, sprites.ZAP_COLOR),
        )


class Options(NamedTuple):
    regrowth: np.ndarray
    max_regrowth: float
    log_failure: float  # of `max_regrowth`
    is_penalized: np.ndarray  # [agents]


@helper
def _reset_episode(episode: EpisodeState, options: Options) -> None:
    spawn_avatars(episode)
    episode.scalars[:] = 1


@helper
def _step_episode(episode: EpisodeState, options: Options) -> None:
    for agent_index, avatar in enumerate(episode.avatars):
        if not avatar.is_present and avatar.move_step <= episode.timestep:
            spawn_avatar(episode, agent_index, SPAWN)
            record_event(episode, agent_index, RESPAWNED)
    turn_avatars(episode)
    for agent_index in range(len(episode.avatars)):
        if try_fire(episode, agent_index, ZAP, COOLDOWN):
            _fire_zap(episode, agent_index)
    move_simultaneously(episode, 0)
    for agent_index, avatar in enumerate(episode.avatars):
        if avatar.is_present:
            _apply_reward(episode, agent_index, options.is_penalized[agent_index])
        episode.scalars[agent_index, 0] = get_readiness(episode, agent_index, COOLDOWN)
    _regrow_apples(episode, options)


@helper
def _fire_zap(episode: EpisodeState, agent_index: int) -> None:
    record_event(episode, agent_index, FIRED)
    for ray in range(ZAP_RAYS):
        cell, length = get_zap_ray(episode, agent_index, ray, ZAP_LENGTH)
        target = cast_beam(episode, cell, episode.avatars[agent_index].facing, length, BEAM)
        if target != NO_AGENT:
            remove_avatar(episode, target)
            episode.avatars[target].move_step = episode.timestep + RESPAWN_DELAY
            episode.avatars[target].fire_step = 0
            record_event(episode, target, ZAPPED)


@helper
def _apply_reward(episode: EpisodeState, agent_index: int, is_penalized: bool) -> None:
    avatar = episode.avatars[agent_index]
    if episode.cells[avatar.cell].item:
        _set_apple(episode, avatar.cell, 0)
        avatar.reward = 1.0
    elif is_penalized and episode.kinds[avatar.cell] == FORBIDDEN:
        avatar.reward = PENALTY
    if avatar.reward:
        record_event(episode, agent_index, COLLECTED if avatar.reward > 0 else PUNISHED)
        record_event(episode, agent_index, REWARDED)


@helper
def _regrow_apples(episode: EpisodeState, options: Options) -> None:
    """Sample sites at the maximum probability, then accept each by rejection sampling."""
    site = draw_next_success(episode.stream, options.log_failure, -1)
    while site < len(episode.sites):
        cell = episode.sites[site]
        if not episode.cells[cell].item:
            probability = options.regrowth[
                min(_count_nearby_apples(episode, cell), len(options.regrowth) - 1)
            ]
            if draw_uniform(episode.stream) * options.max_regrowth < probability:
                _set_apple(episode, cell, APPLE)
        site = draw_next_success(episode.stream, options.log_failure, site)


@helper
def _set_apple(episode: EpisodeState, cell: int, item: int) -> None:
    episode.cells[cell].item = item
    for index in range(_NUM_NEIGHBORS + 1):
        neighbor = _get_neighbor(episode, cell, index) if index < _NUM_NEIGHBORS else cell
        if episode.kinds[neighbor] == SITE:
            is_alive = episode.cells[neighbor].item or _count_nearby_apples(episode, neighbor)
            episode.cells[neighbor].terrain = GRASS if is_alive else BARREN


@helper
def _count_nearby_apples(episode: EpisodeState, cell: int) -> int:
    count = 0
    for index in range(_NUM_NEIGHBORS):
        count += episode.cells[_get_neighbor(episode, cell, index)].item
    return count


@helper
def _get_neighbor(episode: EpisodeState, cell: int, index: int) -> int:
    """Return one of the 12 cells within Manhattan distance 2 of `cell`."""
    direction, kind = index & 3, index >> 2
    side_cell = episode.adjacent[cell, direction]
    return episode.adjacent[side_cell, (direction + kind - 1) & 3] if kind else side_cell


KERNELS = build_kernels(_reset_episode, _step_episode, num_actions=ZAP + 1)


class HarvestGame(GridGame):
    action_names = (*MOVES, "zap")
    kernels = KERNELS
    rules: HarvestRules

    def _build_data(self) -> Options:
        rules = self.rules
        single_apple_probability = 0.0025 if rules.substrate.endswith("open") else 0.001
        regrowth = np.array(
            rules.regrowth_probabilities or [0, single_apple_probability, 0.005, 0.025], float
        )
        is_penalized = np.array(rules.roles or [""] * rules.num_agents) == COOPERATOR
        max_regrowth = float(regrowth.max())
        return Options(regrowth, max_regrowth, get_log_failure(max_regrowth), is_penalized)
