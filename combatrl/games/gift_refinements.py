"""Gift Refinements: a token is worth 1, and each of its first two gifts multiplies it by 5."""

from collections.abc import Sequence
from typing import ClassVar

from combatrl.games.grid import sprites
from combatrl.games.grid.beams import NO_AGENT, cast_beam, try_fire
from combatrl.games.grid.fields import Grid, Scalars
from combatrl.games.grid.game import GridGame
from combatrl.games.grid.kernels import build_kernels
from combatrl.games.grid.labels import Event
from combatrl.games.grid.maps import BASE_LEGEND, Legend, Symbol
from combatrl.games.grid.moves import (
    MOVES,
    move_sequentially,
    shuffle_agent_order,
    spawn_avatars,
    turn_avatars,
)
from combatrl.games.grid.rules import AgentCount, GridRules
from combatrl.games.grid.sampling import draw_next_success, get_log_failure
from combatrl.games.grid.world import SITE, WALL, EpisodeState, record_event
from combatrl.jit.decorators import helper
from combatrl.validation.settings import Fraction

GIFT, CONSUME = len(MOVES), len(MOVES) + 1
TOKEN = BEAM = 1
#: An avatar's scalars are its token count at each level, then its readiness.
NUM_LEVELS, MAX_TOKENS, REFINEMENT_FACTOR = 3, 15, 5
BEAM_LENGTH, COOLDOWN = 5, 2
COLLECTED, CONSUMED, GAVE, RECEIVED, RECEIVED_REFINED = range(5)
EVENTS = (
    Event("token_collected", text="collects a token"),
    Event("tokens_consumed", text="consumes its tokens"),
    Event("gift_given", text="gives a gift", is_key=True),
    Event("gift_received", text="receives a gift"),
    Event("refined_gift_received"),
)

_DEFAULT_HORIZON = 1000


class GiftRefinementsRules(GridRules):
    game_name: ClassVar[str] = "gift_refinements"
    substrates = ("gift_refinements",)
    default_max_cycles = 5000
    random_termination = (1099, 0.2)
    scalars = (Scalars("INVENTORY", (NUM_LEVELS,), MAX_TOKENS), Scalars("READY_TO_SHOOT"))
    legend: ClassVar[Legend] = {**BASE_LEGEND, "T": Symbol("token site", SITE)}
    events: ClassVar[Sequence[Event]] = EVENTS

    num_agents: AgentCount = 6
    fully_observable: bool = False
    #: The probability per step that a token appears on a free token cell.
    regrow_rate: Fraction = 0.0002

    @property
    def default_horizon(self) -> int:
        return self.max_cycles or _DEFAULT_HORIZON

    @property
    def extra_grids(self) -> Sequence[Grid]:
        terrain = Grid("TERRAIN", "terrain", WALL)
        return Grid("BEAMS", "beam", BEAM), terrain, Grid("TOKENS", "item", TOKEN)

    @property
    def layers(self) -> Sequence[sprites.Layer]:
        return (
            *sprites.make_terrain_layers(),
            sprites.Layer.from_field("item", sprites.BALL, (240, 190, 60)),
            *sprites.make_avatar_layers(),
            sprites.Layer.from_field("beam", sprites.TRANSLUCENT, (250, 150, 210)),
        )


@helper
def _reset_episode(episode: EpisodeState, regrow_log_failure: float) -> None:
    spawn_avatars(episode)
    for agent_index in range(len(episode.avatars)):
        episode.scalars[agent_index, NUM_LEVELS] = 1


@helper
def _step_episode(episode: EpisodeState, regrow_log_failure: float) -> None:
    for agent_index, avatar in enumerate(episode.avatars):
        for level in range(NUM_LEVELS if avatar.action == CONSUME else 0):
            avatar.reward += episode.scalars[agent_index, level]
            episode.scalars[agent_index, level] = 0
        if avatar.reward:
            record_event(episode, agent_index, CONSUMED)
    _regrow_tokens(episode, regrow_log_failure)
    turn_avatars(episode)
    move_sequentially(episode)
    for agent_index, avatar in enumerate(episode.avatars):
        if episode.cells[avatar.cell].item:
            episode.cells[avatar.cell].item = 0
            if _add_tokens(episode, agent_index, 0, 1):
                record_event(episode, agent_index, COLLECTED)
    shuffle_agent_order(episode)
    for agent_index in episode.agent_order:
        avatar = episode.avatars[agent_index]
        if try_fire(episode, agent_index, GIFT, COOLDOWN):
            adjacent = episode.adjacent[avatar.cell, avatar.facing]
            target = cast_beam(episode, adjacent, avatar.facing, BEAM_LENGTH, BEAM)
            if target != NO_AGENT:
                _give_token(episode, agent_index, target)
        episode.scalars[agent_index, NUM_LEVELS] = 1 - max(
            avatar.fire_step - episode.timestep, 0
        ) / (COOLDOWN + 1)


@helper
def _regrow_tokens(episode: EpisodeState, regrow_log_failure: float) -> None:
    site = draw_next_success(episode.stream, regrow_log_failure, -1)
    while site < len(episode.sites):
        cell_record = episode.cells[episode.sites[site]]
        if not cell_record.avatar:
            cell_record.item = TOKEN
        site = draw_next_success(episode.stream, regrow_log_failure, site)


@helper
def _give_token(episode: EpisodeState, giver: int, target: int) -> None:
    """Transfer one token of the highest level that `giver` holds to `target`."""
    for level in range(NUM_LEVELS - 1, -1, -1):
        if episode.scalars[giver, level]:
            episode.scalars[giver, level] -= 1
            record_event(episode, giver, GAVE)
            is_refined = level < NUM_LEVELS - 1
            if _add_tokens(
                episode, target, level + is_refined, REFINEMENT_FACTOR if is_refined else 1
            ):
                record_event(episode, target, RECEIVED)
                if is_refined:
                    record_event(episode, target, RECEIVED_REFINED)
            return


@helper
def _add_tokens(episode: EpisodeState, agent_index: int, level: int, count: int) -> bool:
    """Add `count` tokens, up to MAX_TOKENS. Return whether any were added."""
    previous_count = episode.scalars[agent_index, level]
    episode.scalars[agent_index, level] = min(previous_count + count, MAX_TOKENS)
    return previous_count < MAX_TOKENS


KERNELS = build_kernels(_reset_episode, _step_episode, num_actions=CONSUME + 1)


class GiftRefinementsGame(GridGame):
    action_names = (*MOVES, "gift", "consume")
    kernels = KERNELS
    rules: GiftRefinementsRules

    def _build_data(self) -> float:
        return get_log_failure(self.rules.regrow_rate)
