"""The labels (atomic propositions) of a combat step."""

from collections.abc import Sequence

import numpy as np

from combatrl.games.combat.state import ELIMINATION, NO_UNIT, TIMEOUT
from combatrl.games.combat.targeting import (
    get_distance,
    get_hp_fraction,
    is_ally,
    is_at_edge,
    is_enemy,
)
from combatrl.games.game import get_label_prefix
from combatrl.jit.batch import batch_kernel
from combatrl.jit.decorators import Record, helper

EPISODE_LABELS = ("draw", "timeout")
UNIT_LABELS = (
    *("alive", "hit", "hurt", "killed", "died", "ally_died", "enemy_died"),
    *("low_health", "in_range", "threatened", "near_ally", "at_edge", "won", "lost"),
)
_NUM_EPISODE_LABELS, _NUM_UNIT_LABELS = len(EPISODE_LABELS), len(UNIT_LABELS)
_LOW_HEALTH = 0.3
_NEAR_ALLY_DISTANCE = 10.0


def list_label_names(
    all_agent_ids: Sequence[str], unit_labels: Sequence[str] = UNIT_LABELS
) -> tuple[str, ...]:
    prefixes = map(get_label_prefix, all_agent_ids)
    by_unit = (f"{prefix}_{name}" for prefix in prefixes for name in unit_labels)
    return (*EPISODE_LABELS, *by_unit)


@batch_kernel(chunk_size=128)
def label_episodes(
    env_index: int,
    labels: np.ndarray,
    worlds: np.ndarray,
    episodes: np.ndarray,
    all_units: np.ndarray,
) -> None:
    episode, units = episodes[env_index], all_units[env_index]
    label_ending(episode, labels[env_index])
    for unit_index in range(len(units)):
        offset = _NUM_EPISODE_LABELS + unit_index * _NUM_UNIT_LABELS
        label_unit(worlds[0], episode, units, unit_index, labels[env_index, offset:])


@helper
def label_ending(episode: Record, labels: np.ndarray) -> None:
    """Fill `labels` in the order of EPISODE_LABELS."""
    labels[0] = (episode.status == ELIMINATION) & (episode.winner == NO_UNIT)
    labels[1] = episode.status == TIMEOUT


@helper
def label_unit(
    world: Record, episode: Record, units: np.ndarray, unit_index: int, labels: np.ndarray
) -> None:
    """Fill `labels` in the order of UNIT_LABELS."""
    unit = units[unit_index]
    killed = ally_died = enemy_died = in_range = threatened = near_ally = False
    for index in range(len(units)):
        other, distance = units[index], get_distance(unit, units[index])
        killed |= other.died & (other.last_attacker == unit_index)
        ally_died |= other.died & (other.team == unit.team) & (index != unit_index)
        enemy_died |= other.died & (other.team != unit.team)
        in_range |= is_enemy(unit, other) & (distance <= unit.range)
        threatened |= is_enemy(unit, other) & (distance <= other.range)
        near_ally |= is_ally(units, unit_index, index) & (distance <= _NEAR_ALLY_DISTANCE)

    labels[0] = unit.alive
    labels[1] = unit.hit_count > 0
    labels[2] = unit.damage_taken > 0
    labels[3] = killed
    labels[4] = unit.died
    labels[5] = ally_died
    labels[6] = enemy_died
    labels[7] = unit.alive & (get_hp_fraction(unit) <= _LOW_HEALTH)
    labels[8] = unit.alive & in_range
    labels[9] = unit.alive & threatened
    labels[10] = unit.alive & near_ally
    labels[11] = unit.alive & is_at_edge(world, unit)
    labels[12] = episode.winner == unit.team
    labels[13] = episode.winner == 1 - unit.team
