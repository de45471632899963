"""A unit's observation and action mask: an ego block, then a slot for each ally and enemy."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import uint64

from combatrl.games.battle.geometry import (
    find_obstacle_candidates,
    get_target_range,
    has_clear_line,
    is_in_zone,
    is_valid_target,
)
from combatrl.games.bitsets import pop_lowest_bit
from combatrl.games.combat.actions import ACTION_NAMES, ATTACK, MIRRORED_ACTIONS, NO_OP
from combatrl.games.combat.observations import decode_key, sort_units
from combatrl.games.combat.targeting import get_hp_fraction
from combatrl.games.entity_layout import EntityGroup, EntityLayout, SideMirror
from combatrl.jit.decorators import Record, fill_zeros, helper

FIRST_TARGET_ACTION = ATTACK
_STATUS_FEATURES = ("present", "hp", "cooldown", "range", "speed", "damage", "healing")
_EGO_FEATURES = (
    *_STATUS_FEATURES,
    *("hp_fraction", "side", "x", "y"),
    *("clearance_left", "clearance_right", "clearance_up", "clearance_down"),
    *("zone_x", "zone_y", "in_zone", "team_score", "enemy_score"),
)
_SLOT_FEATURES = (*_STATUS_FEATURES, "x", "y", "distance", "targetable", "targets_ego")
_EGO_SIZE, _SLOT_SIZE = len(_EGO_FEATURES), len(_SLOT_FEATURES)
_FLAG_VALUES = np.array([0, 1], np.float32)


def _list_slot_names(ally_slots: int, enemy_slots: int) -> list[str]:
    counts = {"ally": ally_slots, "enemy": enemy_slots}
    return [f"{group}{slot + 1}" for group, count in counts.items() for slot in range(count)]


def list_feature_names(ally_slots: int, enemy_slots: int) -> tuple[str, ...]:
    slots = _list_slot_names(ally_slots, enemy_slots)
    ego_names = [f"ego_{name}" for name in _EGO_FEATURES]
    return (*ego_names, *(f"{slot}_{name}" for slot in slots for name in _SLOT_FEATURES))


def list_action_names(ally_slots: int, enemy_slots: int) -> tuple[str, ...]:
    slots = _list_slot_names(ally_slots, enemy_slots)
    return (*ACTION_NAMES[:FIRST_TARGET_ACTION], *(f"TARGET_{slot.upper()}" for slot in slots))


def build_entity_layout(ally_slots: int, enemy_slots: int, feature_count: int) -> EntityLayout:
    enemy_column = _EGO_SIZE + ally_slots * _SLOT_SIZE
    enemy_action = FIRST_TARGET_ACTION + ally_slots
    groups = (
        EntityGroup("ally", _EGO_SIZE, ally_slots, _SLOT_SIZE, FIRST_TARGET_ACTION),
        EntityGroup("enemy", enemy_column, enemy_slots, _SLOT_SIZE, enemy_action),
    )
    return EntityLayout.from_groups(groups, feature_count, FIRST_TARGET_ACTION)


def build_side_mirror(
    game_features: Sequence[str], feature_count: int, action_count: int
) -> SideMirror:
    indices, signs = list(range(feature_count)), [1.0] * feature_count
    left, right = map(_EGO_FEATURES.index, ("clearance_left", "clearance_right"))
    indices[left], indices[right] = right, left
    for index, name in enumerate(game_features):
        if name.endswith(("_x", "_side")):
            signs[index] = -1.0
    actions = (*MIRRORED_ACTIONS[:FIRST_TARGET_ACTION], *range(FIRST_TARGET_ACTION, action_count))
    offsets = (0.0,) * feature_count
    return SideMirror(tuple(indices), tuple(signs), offsets, actions, _EGO_FEATURES.index("side"))


@helper
def count_allies(world: Record, units: np.ndarray, unit: Record) -> int:
    """Return the number of allies that precede the enemies in the ranking of `unit`."""
    return (world.team_0_size if unit.team == 0 else len(units) - world.team_0_size) - 1


@helper
def write_observation(
    world: Record,
    obstacles: Record,
    episode: Record,
    units: np.ndarray,
    unit_index: int,
    ranking: np.ndarray,
    features: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Fill `features` and `mask`. Sort `ranking`, which then maps slots to units."""
    unit = units[unit_index]
    for column in range(uint64(_EGO_SIZE + _SLOT_SIZE * (world.ally_slots + world.enemy_slots))):
        features[column] = 0
    fill_zeros(mask)
    is_alive = unit.alive
    for action in range(FIRST_TARGET_ACTION):
        mask[action] = is_alive
    mask[NO_OP] = 1
    if not unit.present:
        return
    _write_ego(world, obstacles, episode, unit, features)
    # A dead unit still observes, for the critic, unless its sight is limited.
    if not unit.alive and unit.sight_range < math.inf:
        return
    ally_count = uint64(count_allies(world, units, unit))
    for is_enemy in range(2):
        start, stop = (ally_count, uint64(len(ranking))) if is_enemy else (uint64(0), ally_count)
        alive_count = sort_units(units, unit, ranking, start, stop, True)
        slot_count = min(alive_count, world.enemy_slots if is_enemy else world.ally_slots)
        entries = ranking[start : start + uint64(slot_count)]
        first_slot = int(np.uint8(world.ally_slots * is_enemy))
        _write_slots(world, units, unit_index, is_enemy == 1, entries, first_slot, features, mask)
        if obstacles.count:
            _mask_blocked_targets(obstacles, units, unit, entries, first_slot, features, mask)


@helper
def _write_slots(
    world: Record,
    units: np.ndarray,
    unit_index: int,
    is_enemy: bool,
    entries: np.ndarray,
    first_slot: int,
    features: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Fill a slot for each visible unit in `entries` of a ranking, as if without obstacles."""
    unit, scale = units[unit_index], world.inverse_length_scale
    x, y, sight_range = unit.x, unit.y, unit.sight_range
    target_range = get_target_range(unit, is_enemy)
    for rank in range(len(entries)):
        other, distance = units[entries[rank].unit], _get_ranked_distance(entries[rank])
        if distance > sight_range:
            break
        is_targetable = (distance <= target_range) & is_valid_target(other, is_enemy)
        offset, action = _locate_slot(first_slot + rank)
        _write_status(other, True, features, offset)
        features[offset + 7] = _clip_feature((other.x - x) * scale)
        features[offset + 8] = _clip_feature((other.y - y) * scale)
        features[offset + 9] = min(distance * scale, 1.0)
        features[offset + 10], mask[action] = _encode_flag(is_targetable), is_targetable
        features[offset + 11] = _encode_flag(other.intent == unit_index)


@helper
def _mask_blocked_targets(
    obstacles: Record,
    units: np.ndarray,
    unit: Record,
    entries: np.ndarray,
    first_slot: int,
    features: np.ndarray,
    mask: np.ndarray,
) -> None:
    for rank in range(len(entries)):
        offset, action = _locate_slot(first_slot + rank)
        if mask[action] and not has_clear_line(obstacles, unit, units[entries[rank].unit]):
            features[offset + 10] = mask[action] = 0


@helper
def _locate_slot(slot: int) -> tuple[int, int]:
    """Return the first feature index and the action of `slot`."""
    return _EGO_SIZE + slot * _SLOT_SIZE, FIRST_TARGET_ACTION + slot


@helper
def get_enemy_distance(
    world: Record, units: np.ndarray, unit: Record, ranking: np.ndarray
) -> float:
    """Return the distance that `ranking` holds for the nearest enemy that is still alive."""
    if not unit.alive:
        return math.inf
    for rank in range(uint64(count_allies(world, units, unit)), uint64(len(ranking))):
        if units[ranking[rank].unit].alive:
            return _get_ranked_distance(ranking[rank])
    return math.inf


@helper
def _get_ranked_distance(entry: Record) -> float:
    return math.sqrt(decode_key(entry.key))


@helper
def _encode_flag(flag: bool) -> np.float32:
    """LLVM compiles a conversion to an unpredictable branch, and this lookup to a load."""
    return _FLAG_VALUES[uint64(flag)]


@helper
def _clip_feature(value: float) -> float:
    return min(max(value, -1.0), 1.0)


@helper
def update_status_features(world: Record, units: np.ndarray) -> None:
    for unit_index in range(len(units)):
        unit = units[unit_index]
        unit.hp_feature = min(unit.hp * world.inverse_hp_scale, 1.0)
        unit.cooldown_feature = unit.cooldown / unit.max_cooldown


@helper
def _write_status(unit: Record, is_alive: bool, features: np.ndarray, offset: int) -> None:
    # Loading all values before the first store lets LLVM merge the copies.
    hp, cooldown, unit_range = unit.hp_feature, unit.cooldown_feature, unit.range_feature
    speed, damage, healing = unit.speed_feature, unit.damage_feature, unit.healing_feature
    features[offset + 1], features[offset + 2], features[offset + 3] = hp, cooldown, unit_range
    features[offset + 4], features[offset + 5], features[offset + 6] = speed, damage, healing
    features[offset] = _encode_flag(is_alive)


@helper
def _write_ego(
    world: Record, obstacles: Record, episode: Record, unit: Record, features: np.ndarray
) -> None:
    x, y, scale = unit.x, unit.y, world.inverse_length_scale
    _write_status(unit, unit.alive, features, 0)
    features[7], features[8] = get_hp_fraction(unit), 1 - 2 * unit.team
    features[9], features[10] = 2 * x / world.width - 1, 2 * y / world.height - 1
    left, right, up, down = x, world.width - x, y, world.height - y
    if obstacles.count:
        candidates = find_obstacle_candidates(obstacles, 0, x, x)
        candidates |= find_obstacle_candidates(obstacles, 1, y, y)
        while candidates:
            index, candidates = pop_lowest_bit(candidates)
            min_x, max_x = obstacles.left[index], obstacles.right[index]
            min_y, max_y = obstacles.top[index], obstacles.bottom[index]
            if min_y - unit.radius <= y <= max_y + unit.radius:
                left = min(left, x - max_x) if max_x < x else left
                right = min(right, min_x - x) if min_x > x else right
            if min_x - unit.radius <= x <= max_x + unit.radius:
                up = min(up, y - max_y) if max_y < y else up
                down = min(down, min_y - y) if min_y > y else down
    features[11], features[12] = min(left * scale, 1.0), min(right * scale, 1.0)
    features[13], features[14] = min(up * scale, 1.0), min(down * scale, 1.0)
    if world.ticks_to_win:
        features[15] = _clip_feature((world.zone_x - x) * scale)
        features[16] = _clip_feature((world.zone_y - y) * scale)
        features[17] = is_in_zone(world, unit)
        features[18 + unit.team] = episode.score_0 / world.ticks_to_win
        features[19 - unit.team] = episode.score_1 / world.ticks_to_win
