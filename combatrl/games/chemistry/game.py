"""Chemistry's settings and its `Game` implementation."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from PIL import ImageColor
from pydantic import ValidationInfo, field_validator

from combatrl.games.bitsets import make_bitsets
from combatrl.games.chemistry.graph import PICKED_UP, ReactionGraph
from combatrl.games.chemistry.reactions import KERNELS, SLOT, Data, Slots
from combatrl.games.grid import sprites
from combatrl.games.grid.fields import Grid
from combatrl.games.grid.game import GridGame
from combatrl.games.grid.labels import Event
from combatrl.games.grid.maps import BASE_LEGEND, Legend, Symbol
from combatrl.games.grid.moves import MOVES
from combatrl.games.grid.rules import AgentCount, GridRules
from combatrl.games.grid.world import PLAIN, SPAWN, WALL
from combatrl.validation.errors import prefix_errors
from combatrl.validation.paths import SHIPPED_DIRECTORY, find_file
from combatrl.validation.settings import declare_input
from combatrl.validation.yaml_files import read_yaml

_DATA_DIRECTORY = "envs/chemistry"
_VARIANTS = (
    "two_metabolic_cycles",
    "two_metabolic_cycles_with_distractors",
    "three_metabolic_cycles",
    "three_metabolic_cycles_with_plentiful_distractors",
)


def _read_graph(path: Path) -> ReactionGraph:
    content = read_yaml(path)
    with prefix_errors(path):
        return ReactionGraph.parse(content)


@cache
def _load_default_graph() -> ReactionGraph:
    return _read_graph(SHIPPED_DIRECTORY / _DATA_DIRECTORY / "reactions.yaml")


class ChemistryRules(GridRules):
    game_name: ClassVar[str] = "chemistry"
    substrates = tuple(f"chemistry__{name}" for name in _VARIANTS)
    random_termination = (0, 0.0)

    num_agents: AgentCount = 8
    fully_observable: bool = False
    #: Your own species and reactions, or the path of a YAML file that holds them. The default is
    #: `envs/chemistry/reactions.yaml`.
    reactions: Annotated[ReactionGraph, declare_input(str | ReactionGraph)] | None = None

    @property
    def graph(self) -> ReactionGraph:
        return self.reactions or _load_default_graph()

    @property
    def activated_id(self) -> int:
        """The species id of a slot whose reaction is in progress."""
        return len(self.graph.species)

    @property
    def legend(self) -> Legend:
        """Agents spawn on `P` cells, or on any floor cell if the map has no `P`."""
        kind = PLAIN if "P" in "".join(self.rows) else SPAWN
        species = enumerate(self.graph.species.items())
        characters = {
            spec.sign.upper(): Symbol(name, kind, index)
            for index, (name, spec) in species
            if spec.sign
        }
        return {**BASE_LEGEND, ".": Symbol("floor", kind), **characters}

    @property
    def events(self) -> Sequence[Event]:
        return [
            Event(PICKED_UP, text="picks up a molecule"),
            *(Event(name, text=f"triggers {name}") for name in self.graph.labels),
        ]

    @property
    def counter_names(self) -> tuple[str, ...]:
        return (*super().counter_names, *(f"reaction {name}" for name in self.graph.reactions))

    @property
    def extra_grids(self) -> Sequence[Grid]:
        molecules = (
            Grid("MOLECULES", "item", self.activated_id),
            Grid("VESICLES", "state", self.activated_id),
        )
        return (*molecules, Grid("TERRAIN", "terrain", WALL))

    @property
    def layers(self) -> Sequence[sprites.Layer]:
        rgb_colors = [ImageColor.getrgb(species.colour) for species in self.graph.species.values()]
        colors = {index: rgb[:3] for index, rgb in enumerate([*rgb_colors, sprites.WHITE]) if index}
        return (
            *sprites.make_terrain_layers(),
            sprites.Layer.from_field("item", sprites.BALL, colors),
            *sprites.make_avatar_layers(),
            sprites.Layer.from_field("state", sprites.BALL, sprites.DARK),
            sprites.Layer.from_field("state", sprites.BADGE, colors),
        )

    @field_validator("reactions", mode="before")
    @classmethod
    def _load_from_path(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str | os.PathLike):
            return value
        return _read_graph(
            find_file(value, (info.context or {}).get("search_paths", ()), _DATA_DIRECTORY)
        )


class ChemistryGame(GridGame):
    action_names = (*MOVES, "swap")
    kernels = KERNELS
    rules: ChemistryRules

    def _build_data(self) -> Data:
        rules, items = self.rules, self._template.cells["item"]
        initial_slots = np.flatnonzero(np.append(items, np.ones(rules.num_agents)))
        shape = self.num_envs, len(items) + rules.num_agents
        self.custom_state = slots = Slots(
            np.zeros(shape, SLOT), make_bitsets(*shape), make_bitsets(*shape)
        )
        return Data(
            rules.graph.build_tables(),
            rules.activated_id,
            len(rules.events),
            initial_slots,
            slots,
            np.zeros(shape, np.int32),
        )
