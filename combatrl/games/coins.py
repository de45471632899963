"""Coins: every coin rewards its collector, and a mismatched one penalizes the partner."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from combatrl.games.game import AgentStyle
from combatrl.games.grid import sprites
from combatrl.games.grid.fields import Grid, Scalars
from combatrl.games.grid.game import GridGame
from combatrl.games.grid.kernels import build_kernels
from combatrl.games.grid.labels import Event
from combatrl.games.grid.maps import BASE_LEGEND, MAX_SIDE, Legend, Symbol
from combatrl.games.grid.moves import (
    MOVES,
    move_simultaneously,
    spawn_at_cell,
    spawn_avatars,
    turn_avatars,
)
from combatrl.games.grid.rules import GridRules
from combatrl.games.grid.sampling import draw_index, draw_next_success, get_log_failure
from combatrl.games.grid.world import ABSENT, FLOOR, PLAIN, SITE, WALL, EpisodeState, record_event
from combatrl.jit.decorators import helper
from combatrl.jit.devices import to_numpy
from combatrl.validation.errors import InputError
from combatrl.validation.settings import Fraction, Integer

#: Red, blue, yellow, green and purple.
COLORS = {
    1: (235, 70, 70),
    2: (70, 130, 250),
    3: (245, 215, 60),
    4: (70, 200, 100),
    5: (175, 95, 230),
}
NUM_COLORS = len(COLORS)
COLLECTED, MATCHED, MISMATCHED, HARMED = range(4)
EVENTS = (
    Event("coin_collected"),
    Event("matched_coin_collected", text="collects its own coin"),
    Event("mismatched_coin_collected", text="takes its partner's coin", is_key=True),
    Event("harmed_by_partner", any_agent=False),
)
REWARD, PARTNER_PENALTY = 1.0, -2.0

MapSize = Annotated[Integer, Field(ge=4, le=MAX_SIDE - 2)]


class CoinsRules(GridRules):
    game_name: ClassVar[str] = "coins"
    substrates = ("coins",)
    default_max_cycles = 256
    random_termination = (300, 0.05)
    scalars = (Scalars("MISMATCHED_COIN_COLLECTED_BY_PARTNER"),)
    legend: ClassVar[Legend] = {**BASE_LEGEND, "C": Symbol("coin site", SITE)}
    events: ClassVar[Sequence[Event]] = EVENTS

    num_agents: Annotated[Integer, Field(ge=2, le=2)] = 2
    #: The smallest width and height of the room, which is sampled for each episode.
    min_map_size: MapSize = 10
    #: The largest width and height of the room.
    max_map_size: MapSize = 15
    #: The probability per step that a coin appears on an empty cell.
    regrow_rate: Fraction = 0.0005

    @property
    def extra_grids(self) -> Sequence[Grid]:
        colors = Grid("COINS", "item", NUM_COLORS), Grid("AVATAR_STATES", "state", NUM_COLORS)
        return (*colors, Grid("TERRAIN", "terrain", WALL))

    @property
    def layers(self) -> Sequence[sprites.Layer]:
        coins = sprites.Layer.from_field("item", sprites.BALL, COLORS)
        return (*sprites.make_terrain_layers(), coins, *sprites.make_avatar_layers("state", COLORS))

    def _read_rows(self, search_paths: Sequence[Path]) -> Sequence[str]:
        if self.map is not None:
            for key in ("min_map_size", "max_map_size"):
                if getattr(self, key) != CoinsRules.model_fields[key].default:
                    raise InputError(f"{key} applies only to generated maps. Remove {key} or map.")
            return super()._read_rows(search_paths)
        # A placeholder of the maximum size. Each reset generates a room inside it.
        map_size = self.max_map_size + 2
        return ["PP".ljust(map_size, "C"), *["C" * map_size] * (map_size - 1)]

    def model_post_init(self, context: Any) -> None:
        if self.min_map_size > self.max_map_size:
            raise InputError(
                f"min_map_size: must be at most max_map_size={self.max_map_size}; "
                f"got {self.min_map_size}."
            )
        super().model_post_init(context)


class Options(NamedTuple):
    regrow_log_failure: float
    builds_room: bool
    min_size: int
    max_size: int


@helper
def _reset_episode(episode: EpisodeState, options: Options) -> None:
    first_color = draw_index(episode.stream, NUM_COLORS)
    second_color = (first_color + 1 + draw_index(episode.stream, NUM_COLORS - 1)) % NUM_COLORS
    episode.avatars[0].state, episode.avatars[1].state = first_color + 1, second_color + 1
    if options.builds_room:
        _build_room(episode, options.min_size, options.max_size)
    else:
        spawn_avatars(episode)


@helper
def _build_room(episode: EpisodeState, min_size: int, max_size: int) -> None:
    width = min_size + draw_index(episode.stream, max_size - min_size + 1)
    height = min_size + draw_index(episode.stream, max_size - min_size + 1)
    stride = max_size + 3
    for y in range(max_size + 2):
        for x in range(max_size + 2):
            is_inside = (1 <= x <= width) & (1 <= y <= height)
            terrain = WALL if x <= width + 1 and y <= height + 1 and not is_inside else FLOOR
            cell = y * stride + x
            episode.cells[cell].terrain = ABSENT if (y > height + 1) & (x >= max_size) else terrain
            episode.kinds[cell] = SITE if is_inside else PLAIN
    agent_index = draw_index(episode.stream, 2)
    for cell in (2 * stride + width - 1, (height - 1) * stride + 2):
        episode.kinds[cell] = PLAIN
        spawn_at_cell(episode, agent_index, cell)
        agent_index = 1 - agent_index


@helper
def _step_episode(episode: EpisodeState, options: Options) -> None:
    turn_avatars(episode)
    move_simultaneously(episode, 0)
    for agent_index in range(2):
        _collect_coin(episode, agent_index, 1 - agent_index)
    site = draw_next_success(episode.stream, options.regrow_log_failure, -1)
    while site < len(episode.sites):
        cell = episode.sites[site]
        if episode.kinds[cell] == SITE and not episode.cells[cell].item:
            episode.cells[cell].item = episode.avatars[draw_index(episode.stream, 2)].state
        site = draw_next_success(episode.stream, options.regrow_log_failure, site)


@helper
def _collect_coin(episode: EpisodeState, agent_index: int, partner: int) -> None:
    avatar = episode.avatars[agent_index]
    cell_record = episode.cells[avatar.cell]
    is_mismatched = cell_record.item == episode.avatars[partner].state
    episode.scalars[partner, 0] = is_mismatched
    if cell_record.item:
        cell_record.item = 0
        avatar.reward += REWARD
        record_event(episode, agent_index, COLLECTED)
        record_event(episode, agent_index, MISMATCHED if is_mismatched else MATCHED)
        if is_mismatched:
            episode.avatars[partner].reward += PARTNER_PENALTY
            record_event(episode, partner, HARMED)


KERNELS = build_kernels(_reset_episode, _step_episode, num_actions=len(MOVES))


class CoinsGame(GridGame):
    action_names = MOVES
    kernels = KERNELS
    rules: CoinsRules

    def list_agent_styles(self, env_index: int) -> list[AgentStyle]:
        states = to_numpy(self.world.avatars)[env_index]["state"].tolist()
        return [AgentStyle("", COLORS[state], "triangle") for state in states]

    def _build_data(self) -> Options:
        rules = self.rules
        return Options(
            get_log_failure(rules.regrow_rate),
            rules.map is None,
            rules.min_map_size,
            rules.max_map_size,
        )
