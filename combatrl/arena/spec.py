"""`ArenaSpec`: the resolved description of an env, from which arenas are built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from combatrl.arena.assignment import PolicyAssignment
from combatrl.arena.objective import SATISFIED, Objective
from combatrl.arena.plugin_labels import PluginLabels
from combatrl.arena.reflector import Reflector
from combatrl.arena.shield import ShieldTables
from combatrl.arena.user_functions import RewardFunction
from combatrl.games.entity_layout import SideMirror
from combatrl.games.game import NO_EXTRA_COLUMNS, Game


@dataclass(frozen=True)
class ArenaSpec:
    """Plain data: every file is read, formula compiled and policy loaded. It can be pickled."""

    game_name: str
    game_class: type[Game]
    #: The first argument of `game_class`: its validated settings.
    rules: Any
    assignment: PolicyAssignment
    #: By reward component name.
    reward_weights: Mapping[str, float]
    #: For a game that runs scripted policies itself, the script of a player that has none.
    default_script: Any = None
    objective: Objective | None = None
    shield: ShieldTables | None = None
    #: Plugins' reward components, by name.
    reward_functions: Mapping[str, RewardFunction] = field(default_factory=dict)
    seed: int = 0
    #: None disables recording.
    replay_directory: Path | None = None
    replay_sample_rate: float = 1.0
    #: The env config that a replay stores, to rebuild this env.
    replay_env_config: Mapping[str, Any] = field(default_factory=dict)
    #: The reflection that a policy with `mirror_sides` applies for `mirrored_agent_ids`.
    side_mirror: SideMirror | None = None
    mirrored_agent_ids: Sequence[str] = ()

    def create_reflector(self) -> Reflector | None:
        """Return a reflector for the game's controlled agents, if it would change any."""
        assignment = self.assignment
        agent_ids = [assignment.all_agent_ids[index] for index in assignment.controlled_indices]
        is_mirrored = np.array([agent_id in self.mirrored_agent_ids for agent_id in agent_ids])
        mirror = self.side_mirror
        return Reflector(mirror, is_mirrored) if mirror and is_mirrored.any() else None

    def select_plugin_labels(self) -> PluginLabels:
        """Return the plugins' labels that `objective` reads."""
        atoms = self.objective.atoms if self.objective else ()
        return PluginLabels(self.game_name, self.assignment.all_agent_ids, atoms)

    def create_game(self, num_envs: int) -> Game:
        """Create the game, with extra columns for `reward_functions` and then for `objective`."""
        columns = self.objective.extra_columns if self.objective else NO_EXTRA_COLUMNS
        columns = columns._replace(components=len(self.reward_functions) + columns.components)
        if (labels := self.select_plugin_labels()).names:
            columns = columns._replace(labels=labels)
        arguments = [self.assignment.controlled_indices, num_envs, columns]
        if self.default_script is not None:
            scripts = [player.script or self.default_script for player in self.assignment.players]
            arguments.insert(0, scripts)
        # A game's constructor differs from that of the base class.
        constructor: Any = self.game_class
        return constructor(self.rules, *arguments)


def list_outcome_names(names: tuple[str, ...], objective: Objective | None) -> tuple[str, ...]:
    """Return the game's outcome `names`, followed by `satisfied` if there is an objective."""
    return (*names, SATISFIED) if objective else names
