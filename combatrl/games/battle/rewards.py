"""Battle's outcomes and reward components: those of combat, then team progress and healing."""

import numpy as np

from combatrl.games.combat import rewards as combat
from combatrl.games.combat.rewards import fill_failure_outcomes, write_reward_components
from combatrl.jit.decorators import Record, fill_zeros, helper

DEFAULT_WEIGHTS = dict.fromkeys(combat.DEFAULT_WEIGHTS, 0.0) | {
    "win_bonus": 1.0,
    "loss_penalty": 1.0,
    "invalid_action_penalty": 1.0,
    "team_damage_dealt": 1.0,
    "team_damage_taken_penalty": 0.5,
    "zone_control": 1.0,
    "healing_done": 0.0,
}
_OFFSET = len(combat.DEFAULT_WEIGHTS)
#: Omits combat's `win_alive`, whose team mean would rank policies by survivors and team size.
OUTCOME_NAMES = ("win", *combat.FAILURE_OUTCOME_NAMES)
_DEATH = OUTCOME_NAMES.index("death")


@helper
def compute_team_losses(units: np.ndarray, start: int, stop: int) -> tuple[float, int]:
    """Return the net fraction of hp, and the units, that `units[start:stop]` lost in the step."""
    loss, total, death_count = 0.0, 0.0, 0
    for unit_index in range(np.uint64(start), np.uint64(stop)):
        unit = units[unit_index]
        loss += unit.damage_taken - unit.healing_received
        total += unit.max_hp * unit.present
        death_count += unit.died
    return loss / total, death_count


@helper
def fill_battle_components(
    world: Record,
    episode: Record,
    unit: Record,
    team_losses: tuple[tuple[float, int], tuple[float, int]],
    enemy_distances: tuple[float, float],
    components: np.ndarray,
) -> None:
    """Fill `components` in the order of DEFAULT_WEIGHTS. `team_losses` is by team."""
    if not unit.present:
        fill_zeros(components)
        return
    hp_loss, death_count = team_losses[1] if unit.team else team_losses[0]
    enemy_hp_loss, _ = team_losses[0] if unit.team else team_losses[1]
    ally_death_count = death_count - unit.died
    write_reward_components(world, episode, unit, ally_death_count, enemy_distances, components)
    lead_change = episode.score_lead_change * (1 - 2 * unit.team)
    components[_OFFSET], components[_OFFSET + 1] = enemy_hp_loss, -hp_loss
    components[_OFFSET + 2] = lead_change / max(world.ticks_to_win, 1)
    components[_OFFSET + 3] = unit.healing_done / 100


@helper
def fill_battle_outcomes(episode: Record, unit: Record, outcomes: np.ndarray) -> None:
    """Fill `outcomes` in the order of OUTCOME_NAMES, for a finished episode."""
    outcomes[0] = episode.winner == unit.team
    fill_failure_outcomes(episode, unit, outcomes[1:])
    outcomes[_DEATH] &= unit.present
