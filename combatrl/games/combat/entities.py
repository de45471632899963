"""The entity layout and the side mirror of combat observations."""

from collections.abc import Sequence

from combatrl.games.combat.actions import MIRRORED_ACTIONS, NUM_ACTIONS
from combatrl.games.combat.observations import SELF_SIZE, SLOT_SIZE
from combatrl.games.entity_layout import EntityGroup, EntityLayout, SideMirror


def build_entity_layout(ally_slots: int, enemy_slots: int, feature_count: int) -> EntityLayout:
    groups = (
        EntityGroup("ally", SELF_SIZE, ally_slots, SLOT_SIZE),
        EntityGroup("enemy", SELF_SIZE + ally_slots * SLOT_SIZE, enemy_slots, SLOT_SIZE),
    )
    return EntityLayout.from_groups(groups, feature_count, NUM_ACTIONS)


def build_side_mirror(feature_names: Sequence[str], game_features: Sequence[str]) -> SideMirror:
    """`feature_names` are `game_features` followed by those of monitors, which do not change."""
    indices, signs = list(range(len(feature_names))), [1.0] * len(feature_names)
    left, right = map(game_features.index, ("wall_left_norm", "wall_right_norm"))
    indices[left], indices[right] = right, left
    for index, name in enumerate(game_features):
        if name.endswith(("_rel_x", "_x_norm", "_vx_norm")):
            signs[index] = -1.0
    offsets = tuple(float(name == "self_x_norm") for name in feature_names)
    return SideMirror(tuple(indices), tuple(signs), offsets, MIRRORED_ACTIONS)
