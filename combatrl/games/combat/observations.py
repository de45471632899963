"""A unit's observation vector and action mask."""

import math

import numpy as np
from numpy import uint64

from combatrl.games.combat.actions import ATTACK, NO_OP
from combatrl.games.combat.scenario import ROLES
from combatrl.games.combat.targeting import compute_squared_norm, get_hp_fraction, is_threatened
from combatrl.jit.decorators import Record, helper

_ROLE_FEATURES = tuple(f"role_{role}" for role in ROLES)
_SELF_FEATURES = (
    "self_hp_norm",
    "self_x_norm",
    "self_y_norm",
    "self_vx_norm",
    "self_vy_norm",
    "self_attack_cd_norm",
    "self_ability_cd_norm",
    *_ROLE_FEATURES,
)
_SLOT_FEATURES = ("alive", "rel_x", "rel_y", "distance", "hp_norm", *_ROLE_FEATURES)
_CONTEXT_FEATURES = (
    "wall_left_norm",
    "wall_right_norm",
    "wall_bottom_norm",
    "wall_top_norm",
    "center_rel_x",
    "center_rel_y",
    "nearest_enemy_distance",
    "nearest_ally_distance",
    "outnumbered_flag",
    "controlled_agent_recently_damaged_flag",
    "ally_recently_damaged_flag",
    "attack_ready_flag",
)
SELF_SIZE, SLOT_SIZE, _NUM_ROLES = len(_SELF_FEATURES), len(_SLOT_FEATURES) + 1, len(ROLES)
_DISTANCE = _SLOT_FEATURES.index("distance")
_SIGN_BIT, _ONE = np.int64(-1 << 63), uint64(1)
#: Floats with the same rounded square root are fewer than this many representable values apart.
_MAX_TIED_KEY_DIFFERENCE = 8


def list_feature_names(ally_slots: int, enemy_slots: int) -> tuple[str, ...]:
    names = list(_SELF_FEATURES)
    for slot in range(1, ally_slots + 1):
        ally = "ally" if slot == 1 else f"ally{slot}"
        names += [f"{ally}_{name}" for name in (*_SLOT_FEATURES, "threat_indicator")]
    for slot in range(1, enemy_slots + 1):
        names += [f"enemy{slot}_{name}" for name in (*_SLOT_FEATURES, "in_attack_range")]
    return (*names, *_CONTEXT_FEATURES)


FEATURE_NAMES = list_feature_names(ally_slots=1, enemy_slots=2)


@helper
def write_observation(
    world: Record,
    units: np.ndarray,
    unit_index: int,
    ranking: np.ndarray,
    features: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Fill `features` and `mask`. The invariants keep every feature within [-1, 1].

    `ranking` is this unit's row of `make_rankings`, which is sorted in place.
    """
    unit = units[unit_index]
    width, height = world.width, world.height
    features[0] = get_hp_fraction(unit)
    features[1] = unit.x / width
    features[2] = unit.y / height
    features[3] = unit.vx / max(unit.speed, 1.0)
    features[4] = unit.vy / max(unit.speed, 1.0)
    features[5] = unit.cooldown / unit.max_cooldown
    _fill_role(unit, features, 7)

    # Use offsets, because creating a slice costs as much as filling a slot.
    ally_offset = SELF_SIZE
    enemy_offset = ally_offset + SLOT_SIZE * world.ally_slots
    offset = enemy_offset + SLOT_SIZE * world.enemy_slots
    num_allies = _fill_slots(
        world, units, unit, True, ranking, features, ally_offset, world.ally_slots
    )
    num_enemies = _fill_slots(
        world, units, unit, False, ranking, features, enemy_offset, world.enemy_slots
    )

    features[offset] = features[1]
    features[offset + 1] = (width - unit.x) / width
    features[offset + 2] = (height - unit.y) / height
    features[offset + 3] = features[2]
    features[offset + 4] = (width / 2 - unit.x) / max(width, 1.0)
    features[offset + 5] = (height / 2 - unit.y) / max(height, 1.0)
    features[offset + 6] = features[enemy_offset + _DISTANCE] if num_enemies else 1.0
    features[offset + 7] = features[ally_offset + _DISTANCE] if num_allies else 1.0
    features[offset + 8] = num_enemies > num_allies + unit.alive
    features[offset + 11] = unit.alive & (unit.cooldown == 0)

    mask[NO_OP] = 1
    for move in range(NO_OP + 1, ATTACK):
        mask[move] = unit.alive
    mask[ATTACK] = unit.alive & (num_enemies > 0)


@helper
def sort_units(
    units: np.ndarray,
    unit: Record,
    ranking: np.ndarray,
    start: uint64,
    stop: uint64,
    is_squared: bool,
) -> int:
    """Sort `ranking[start:stop]` by liveness, distance and index. Return the living count.

    It holds the previous step's order, so this insertion sort moves few entries. With `is_squared`,
    the order is the same, but the keys hold squared distances, so that no branch waits for a root.
    """
    num_alive, x, y = 0, unit.x, unit.y
    for old_position in range(start, stop):
        position, unit_index = uint64(old_position), ranking[old_position].unit
        other = units[unit_index]
        num_alive += other.alive
        square = compute_squared_norm(x - other.x, y - other.y)
        # The bits of a non-negative float sort as the float does.
        key = np.float64(square if is_squared else math.sqrt(square)).view(np.int64)
        key |= _SIGN_BIT * other.alive
        while position > start:
            previous = ranking[position - _ONE]
            is_tie = _have_equal_roots(previous.key, key) if is_squared else previous.key == key
            if previous.unit < unit_index if is_tie else previous.key < key:
                break
            ranking[position].key, ranking[position].unit = previous.key, previous.unit
            position -= _ONE
        ranking[position].key, ranking[position].unit = key, unit_index
    return num_alive


@helper
def _have_equal_roots(key: np.int64, other_key: np.int64) -> bool:
    if key + _MAX_TIED_KEY_DIFFERENCE < other_key or other_key + _MAX_TIED_KEY_DIFFERENCE < key:
        return False
    # Each root depends on both keys, or LLVM would hoist one out of the sort and always compute it.
    low, high = decode_key(min(key, other_key)), decode_key(max(key, other_key))
    return math.sqrt(low) == math.sqrt(high)


@helper
def decode_key(key: np.int64) -> np.float64:
    """Return the distance or squared distance in the `key` of a RANKED_UNIT."""
    return np.int64(key & ~_SIGN_BIT).view(np.float64)


@helper
def _fill_slots(
    world: Record,
    units: np.ndarray,
    unit: Record,
    is_ally_team: bool,
    ranking: np.ndarray,
    features: np.ndarray,
    first_offset: int,
    num_slots: int,
) -> int:
    """Fill the ally or enemy slots. Return the living count, including unobserved units."""
    num_allies = (world.team_0_size if unit.team == 0 else len(units) - world.team_0_size) - 1
    start = uint64(0 if is_ally_team else num_allies)
    stop = uint64(num_allies if is_ally_team else len(ranking))
    num_alive = sort_units(units, unit, ranking, start, stop, False)
    x, y, width, height = unit.x, unit.y, max(world.width, 1.0), max(world.height, 1.0)
    for slot_index in range(num_slots):
        offset = np.uint16(first_offset + slot_index * SLOT_SIZE)
        position = start + uint64(slot_index)
        if position >= stop:
            for feature in range(SLOT_SIZE):
                features[offset + feature] = feature == _DISTANCE
            continue
        other = units[ranking[position].unit]
        distance = decode_key(ranking[position].key)
        relative_x, relative_y = (other.x - x) / width, (other.y - y) / height
        relative_distance, hp_fraction = distance / max(width, height), get_hp_fraction(other)
        features[offset] = other.alive
        features[offset + 1], features[offset + 2] = relative_x, relative_y
        features[offset + _DISTANCE] = min(1.0, relative_distance)
        features[offset + 4] = hp_fraction
        _fill_role(other, features, offset + 5)
        if is_ally_team:
            features[offset + 8] = other.alive and is_threatened(units, other)
        else:
            features[offset + 8] = unit.alive & other.alive & (distance <= unit.range)
    return num_alive


@helper
def _fill_role(unit: Record, features: np.ndarray, offset: int | np.integer) -> None:
    for role in range(_NUM_ROLES):
        features[offset + role] = 0
    features[offset + np.uint8(unit.role)] = 1
