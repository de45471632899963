"""`{reward_machine: FILE}` in an objective, and the labels that its atoms stand for."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, model_validator

from combatrl.arena.objective import check_atoms, replace_other_agent
from combatrl.games.game import get_label_prefix
from combatrl.ltlf.formula_files import read_text
from combatrl.ltlf.reward_machine import RewardMachine
from combatrl.ltlf.reward_machine_files import SUFFIX, parse_reward_machine
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors
from combatrl.validation.paths import find_file
from combatrl.validation.settings import Name, Settings, declare_input

MACHINE_KEY = "reward_machine"


class RewardMachineSource(Settings):
    #: The path of a reward machine's file, or the machine itself as text or a list of lines.
    reward_machine: Annotated[list[str], declare_input(str | list[str])]
    #: The machine's name in captions and errors. The default is the file's name.
    name: str = ""
    #: The game's label that each atom of the machine stands for. Any other atom must be a label or
    #: an alias of the game.
    labels: dict[Name, Name] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _read_file(cls, content: Any, info: ValidationInfo) -> Any:
        source = content.get(MACHINE_KEY) if isinstance(content, Mapping) else None
        if not isinstance(source, str | os.PathLike):
            return content
        if "\n" in str(source):
            return {**content, MACHINE_KEY: str(source).splitlines()}
        with prefix_errors(MACHINE_KEY):
            search_paths = (info.context or {}).get("search_paths", ())
            path = find_file(source, search_paths, "envs", f"*{SUFFIX}")
            return {"name": path.name, **content, MACHINE_KEY: read_text(path).splitlines()}

    def compile_machine(
        self,
        agent: str,
        agent_ids: Sequence[str],
        game_labels: Sequence[str] | None,
        label_aliases: Mapping[str, str],
    ) -> RewardMachine:
        """Every atom must stand for one of `game_labels`, unless that is None."""
        aliases, resolved = {**label_aliases, **self.labels}, dict[str, str]()

        def resolve_atom(atom: str) -> str:
            if atom not in resolved:
                label = replace_other_agent(aliases.get(atom, atom), agent, agent_ids)
                resolved[atom] = label = label.replace("{p}", get_label_prefix(agent))
                if game_labels is not None:
                    if len(label) == 1 and label not in game_labels:
                        raise InputError(
                            f"the atom {atom!r} stands for no label. Add `labels: {{{atom}: "
                            f"LABEL}}` beside `{MACHINE_KEY}`; `combatrl list labels` names them."
                        )
                    check_atoms(agent, [label], game_labels)
            return resolved[atom]

        with prefix_errors(self.name or MACHINE_KEY):
            machine = parse_reward_machine(self.reward_machine, self.name, resolve_atom)
        for atom in self.labels.keys() - resolved.keys():
            raise InputError(f"labels: {make_unknown_name_error('atom', atom, resolved)}")
        return machine
