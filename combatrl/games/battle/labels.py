"""The labels of a Battle step: those of combat, then those of the added rules."""

import numpy as np

from combatrl.games.battle.geometry import can_target, is_in_zone
from combatrl.games.combat import labels as combat
from combatrl.games.combat.labels import label_ending, label_unit
from combatrl.games.combat.targeting import get_distance, is_enemy
from combatrl.jit.batch import batch_kernel

UNIT_LABELS = (
    *combat.UNIT_LABELS,
    *("present", "healed", "was_healed", "sees_enemy", "in_zone", "holds_zone"),
)
_FIRST_UNIT_COLUMN, _NUM_UNIT_LABELS = len(combat.EPISODE_LABELS), len(UNIT_LABELS)
_IN_RANGE, _THREATENED, _PRESENT = map(UNIT_LABELS.index, ("in_range", "threatened", "present"))


@batch_kernel(chunk_size=32)
def label_episodes(
    env_index: int,
    all_labels: np.ndarray,
    worlds: np.ndarray,
    obstacle_records: np.ndarray,
    episodes: np.ndarray,
    all_units: np.ndarray,
) -> None:
    world, episode, units = worlds[0], episodes[env_index], all_units[env_index]
    obstacles = obstacle_records[0]
    label_ending(episode, all_labels[env_index])
    for unit_index in range(len(units)):
        unit = units[unit_index]
        labels = all_labels[env_index, _FIRST_UNIT_COLUMN + unit_index * _NUM_UNIT_LABELS :]
        label_unit(world, episode, units, unit_index, labels)
        sees_enemy = in_range = threatened = False
        for index in range(len(units)):
            other = units[index]
            if unit.alive & is_enemy(unit, other):
                distance = get_distance(unit, other)
                sees_enemy |= distance <= unit.sight_range
                in_range = in_range or can_target(obstacles, unit, other, distance)
                threatened = threatened or can_target(obstacles, other, unit, distance)
        labels[_IN_RANGE], labels[_THREATENED] = in_range, threatened
        labels[_PRESENT] = unit.present
        labels[_PRESENT + 1] = unit.healing_done > 0
        labels[_PRESENT + 2] = unit.healing_received > 0
        labels[_PRESENT + 3] = sees_enemy
        labels[_PRESENT + 4] = is_in_zone(world, unit)
        labels[_PRESENT + 5] = episode.zone_holder == unit.team
