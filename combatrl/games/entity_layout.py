"""The structure of flat observations and actions, for entity networks and side mirroring."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class EntityGroup(NamedTuple):
    """`slot_count` consecutive blocks of `width` columns, one for each entity.

    A block's first column is 1 if the entity is present, and 0 if the block must be ignored.
    """

    name: str
    first_column: int
    slot_count: int
    width: int
    #: Action `first_action + slot` targets the entity in that slot. None if no action does.
    first_action: int | None = None

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + self.slot_count * self.width)


class EntityLayout(NamedTuple):
    """Between two team sizes, only the slot counts and the offsets that follow from them differ."""

    #: The columns outside of `groups`, including those of an objective's monitors.
    ego_columns: tuple[int, ...]
    groups: tuple[EntityGroup, ...]
    #: The number of leading actions that target no entity.
    untargeted_action_count: int

    @property
    def slot_counts(self) -> tuple[int, ...]:
        return tuple(group.slot_count for group in self.groups)

    @property
    def target_groups(self) -> list[EntityGroup]:
        """The groups whose entities have actions. Those follow the untargeted ones, in order."""
        return [group for group in self.groups if group.first_action is not None]

    @property
    def feature_count(self) -> int:
        return len(self.ego_columns) + sum(group.slot_count * group.width for group in self.groups)

    @property
    def action_count(self) -> int:
        return self.untargeted_action_count + sum(group.slot_count for group in self.target_groups)

    def to_tuple(self) -> tuple[Any, ...]:
        """Return plain tuples, which a checkpoint may hold."""
        return self.ego_columns, tuple(map(tuple, self.groups)), self.untargeted_action_count

    @classmethod
    def from_tuple(cls, content: Sequence[Any]) -> "EntityLayout":
        ego_columns, groups, action_count = content
        return cls(tuple(ego_columns), tuple(map(EntityGroup._make, groups)), action_count)

    @classmethod
    def from_groups(
        cls, groups: tuple[EntityGroup, ...], feature_count: int, untargeted_action_count: int
    ) -> "EntityLayout":
        """`groups` must be adjacent."""
        stop = groups[-1].columns.stop
        ego_columns = (*range(groups[0].first_column), *range(stop, feature_count))
        return cls(ego_columns, groups, untargeted_action_count)


class SideMirror(NamedTuple):
    """The reflection that exchanges left and right. It is its own inverse.

    The reflected observation is `observation[feature_indices] * feature_signs + feature_offsets`.
    The reflected mask or logits are `values[action_indices]`.
    """

    feature_indices: tuple[int, ...]
    feature_signs: tuple[float, ...]
    feature_offsets: tuple[float, ...]
    action_indices: tuple[int, ...]
    #: A column that is 1 for team 0 and -1 for team 1, and that the reflection negates. It is 0
    #: for an absent agent. If None, only the agent's team identifies its side.
    side_column: int | None = None

    def fits(self, feature_count: int, action_count: int) -> bool:
        """Return whether this permutes exactly that many features and actions."""
        return (
            sorted(self.feature_indices) == list(range(feature_count))
            and sorted(self.action_indices) == list(range(action_count))
            and len(self.feature_signs) == len(self.feature_offsets) == feature_count
            and self.side_column in (None, *self.feature_indices)
        )
