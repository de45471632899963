"""The features and actions of combat and Battle, for any number of ally and enemy slots."""

from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

from combatrl.games.battle import observations as battle
from combatrl.games.combat import entities as combat
from combatrl.games.combat.actions import ACTION_NAMES
from combatrl.games.combat.observations import list_feature_names
from combatrl.games.combat.scenario import MAX_TEAM_SIZE
from combatrl.games.entity_layout import EntityLayout, SideMirror
from combatrl.validation.errors import InputError


class EntitySpaces(NamedTuple):
    feature_names: list[str]
    action_names: list[str]
    entity_layout: EntityLayout
    side_mirror: SideMirror


def resize_spaces(
    feature_names: Sequence[str], layout: EntityLayout, slot_counts: Sequence[int]
) -> EntitySpaces:
    """Return the spaces of the same game and objective, with `slot_counts` allies and enemies."""
    for counts in (layout.slot_counts, slot_counts):
        if len(counts) != 2 or not all(map(_is_slot_count, counts)):
            raise InputError(f"needs two slot counts from 0 to {MAX_TEAM_SIZE}; got {counts}.")
    (ally_slots, enemy_slots), is_battle = slot_counts, bool(layout.target_groups)
    list_names = battle.list_feature_names if is_battle else list_feature_names
    game_features = list_names(ally_slots, enemy_slots)
    names = [*game_features, *feature_names[len(list_names(*layout.slot_counts)) :]]
    if not is_battle:
        layout = combat.build_entity_layout(ally_slots, enemy_slots, len(names))
        mirror = combat.build_side_mirror(names, game_features)
        return EntitySpaces(names, list(ACTION_NAMES), layout, mirror)
    action_names = list(battle.list_action_names(ally_slots, enemy_slots))
    layout = battle.build_entity_layout(ally_slots, enemy_slots, len(names))
    mirror = battle.build_side_mirror(game_features, len(names), len(action_names))
    return EntitySpaces(names, action_names, layout, mirror)


def _is_slot_count(value: object) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) <= MAX_TEAM_SIZE
