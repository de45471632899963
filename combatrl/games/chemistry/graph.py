"""The reaction graph's schema, and its conversion to lookup tables for the kernels."""

import re
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from combatrl.games.grid.labels import MAX_EVENTS, TERMINATION_LABELS
from combatrl.games.grid.maps import BASE_LEGEND
from combatrl.games.grid.sampling import get_log_failure
from combatrl.games.temporal import Payoff
from combatrl.jit.decorators import helper, make_record_dtype
from combatrl.validation.errors import InputError, match_choice, prefix_errors
from combatrl.validation.settings import Fraction, Name, Settings

EMPTY_NAME, EMPTY = "empty", 0
PICKED_UP = "molecule_picked_up"
#: Five cells, each with a ground slot and at most one inventory slot.
MAX_NEIGHBOR_SLOTS = 10
MAX_SPECIES, MAX_REACTIONS = 250, 1000
NO_EVENT = -1
INPUTS, OUTPUTS = range(2)
#: Built-in labels and formula constants, which a reaction's `label` may not shadow.
_RESERVED_LABELS = re.compile(
    "|".join([PICKED_UP, *TERMINATION_LABELS, r"player_\d+_.*", "true", "false", "last"])
)

Names = Annotated[list[Name], Field(min_length=1, max_length=MAX_NEIGHBOR_SLOTS)]


class Reactivity(Settings):
    """The per-step probability that a ground or inventory slot attempts a reaction."""

    #: The probability per step that a molecule on the ground tries to start a reaction.
    ground: Fraction
    #: The probability per step that a carried molecule tries to start a reaction.
    carried: Fraction


class Species(Settings):
    #: The name of the species' class in `reactivities`.
    reactivity: Name
    #: The character that places this species in a map.
    sign: Annotated[str, Field(pattern=r"^[!-~]$")] | None = None
    #: The species' colour in images, such as `"#ff3c3c"`.
    colour: Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")] = "#c8c8c8"


class Reaction(Settings):
    """The slot that supplies `inputs[i]` receives `outputs[i]`."""

    #: The species that react. They must be on one cell or the four beside it.
    inputs: Names
    #: The species that each input turns into, in the same order.
    outputs: Names
    #: The reward of each agent that carried an input.
    reward: Payoff = 0
    #: A label for formulas, which becomes true for each agent that carried an input.
    label: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")] | None = None


#: `start` and `stop` delimit the species' entries in `ReactionTables.reactions_by_species`.
_SPECIES = make_record_dtype(float64="ground carried", int32="class_index start stop")
#: `input_mask` is the union of `get_species_bit` over the inputs.
_REACTION = make_record_dtype(float64="reward", int64="input_mask event size")


class ReactionTables(NamedTuple):
    species: np.ndarray  # [species] of _SPECIES
    reactions: np.ndarray  # [reactions] of _REACTION
    reactions_by_species: np.ndarray
    species_ids: np.ndarray  # [reactions, INPUTS and OUTPUTS, MAX_NEIGHBOR_SLOTS]
    num_classes: int
    empty_log_failure: float  # of the ground reactivity of EMPTY


@helper
def get_species_bit(species: int) -> int:
    """Return the bit of `species` in a Bloom filter of one word."""
    return 1 << (species & 31)


class ReactionGraph(Settings):
    """Species ids follow key order, with `empty` at 0. Reactivity classes act in key order."""

    #: Classes of species, by name, with how often they try to react. The classes act in this order.
    reactivities: dict[Name, Reactivity]
    #: The kinds of molecule, by name. The first must be `empty`.
    species: Annotated[dict[Name, Species], Field(max_length=MAX_SPECIES)]
    #: The reactions between species, by name.
    reactions: Annotated[dict[Name, Reaction], Field(max_length=MAX_REACTIONS)]

    @property
    def labels(self) -> list[str]:
        return list(
            dict.fromkeys(reaction.label for reaction in self.reactions.values() if reaction.label)
        )

    def build_tables(self) -> ReactionTables:
        names, classes, reactions = (
            [*self.species],
            [*self.reactivities],
            [*self.reactions.values()],
        )
        species_table, reactions_by_species = np.zeros(len(names), _SPECIES), list[int]()
        for species_id, (name, species) in enumerate(self.species.items()):
            start, reactivity = len(reactions_by_species), self.reactivities[species.reactivity]
            reactions_by_species += [
                index for index, reaction in enumerate(reactions) if name in reaction.inputs
            ]
            species_table[species_id] = (
                *(reactivity.ground, reactivity.carried, classes.index(species.reactivity)),
                *(start, len(reactions_by_species)),
            )
        events = {label: index for index, label in enumerate(self.labels, 1)}
        reaction_table = np.zeros(len(reactions), _REACTION)
        species_ids = np.zeros((len(reactions), 2, MAX_NEIGHBOR_SLOTS), np.uint8)
        for index, reaction in enumerate(reactions):
            inputs, outputs = (
                [*map(names.index, side)] for side in (reaction.inputs, reaction.outputs)
            )
            species_ids[index, :, : len(inputs)] = inputs, outputs
            input_mask = sum({*map(get_species_bit, inputs)})
            event = events.get(reaction.label or "", NO_EVENT)
            reaction_table[index] = reaction.reward, input_mask, event, len(inputs)
        return ReactionTables(
            species_table,
            reaction_table,
            np.array(reactions_by_species, np.int64),
            species_ids,
            len(classes),
            get_log_failure(float(species_table["ground"][EMPTY])),
        )

    @model_validator(mode="after")
    def _check_species(self) -> Self:
        if next(iter(self.species), None) != EMPTY_NAME:
            raise InputError(f"species: the first key must be `{EMPTY_NAME}`.")
        used_characters = set(BASE_LEGEND)
        for name, species in self.species.items():
            with prefix_errors(f"species.{name}"):
                species.reactivity = match_choice(
                    "reactivity", species.reactivity, self.reactivities
                )
                if species.sign:
                    if (sign := species.sign.upper()) in used_characters:
                        raise InputError(f"sign {species.sign!r} is already in use.")
                    used_characters.add(sign)
        return self

    @model_validator(mode="after")
    def _check_reactions(self) -> Self:
        if len(self.labels) >= MAX_EVENTS:
            raise InputError(
                f"reactions: at most {MAX_EVENTS - 1} distinct labels are allowed; "
                f"got {len(self.labels)}."
            )
        for name, reaction in self.reactions.items():
            with prefix_errors(f"reactions.{name}"):
                for species_names in (reaction.inputs, reaction.outputs):
                    species_names[:] = [
                        match_choice("species", key, self.species) for key in species_names
                    ]
                if len(reaction.inputs) != len(reaction.outputs):
                    raise InputError(
                        f"must have as many outputs as inputs. Pad with `{EMPTY_NAME}`."
                    )
                if _RESERVED_LABELS.fullmatch(reaction.label or ""):
                    raise InputError(f"label {reaction.label!r} is reserved.")
        return self
