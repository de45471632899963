"""Plugins' labels, which are functions of a game's true state."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from combatrl.games.game import Game, broadcast_checked, get_label_prefix
from combatrl.validation.errors import InputError, make_unknown_name_error, prefix_errors


class GameState(Mapping[str, np.ndarray]):
    """The true state of a batch of episodes, as read-only arrays whose first axis is the env."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise make_unknown_name_error("state field", name, self._arrays)
        view = self._arrays[name].view()
        view.flags.writeable = False
        return view

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


#: Returns booleans `[envs]`, or `[envs, agents]` for a per-agent label.
LabelFunction = Callable[[GameState], ArrayLike]


class PluginLabel(NamedTuple):
    function: LabelFunction
    per_agent: bool


#: By game name and label name.
PLUGIN_LABELS: defaultdict[str, dict[str, PluginLabel]] = defaultdict(dict)


class PluginLabels:
    """The registered labels of one game. With `atoms`, only those that define one of them."""

    def __init__(
        self, game_name: str, agent_ids: Sequence[str], atoms: Collection[str] | None = None
    ) -> None:
        self._labels: dict[str, PluginLabel] = {}
        #: The atoms. A per-agent label has one for each agent.
        self.names: tuple[str, ...] = ()
        for name, label in PLUGIN_LABELS[game_name].items():
            prefixes = [f"{get_label_prefix(agent_id)}_" for agent_id in agent_ids]
            names = [prefix + name for prefix in prefixes] if label.per_agent else [name]
            if atoms is None or any(atom in atoms for atom in names):
                self._labels[name] = label
                self.names += tuple(names)

    def append_names(self, builtin_names: Sequence[str]) -> tuple[str, ...]:
        """Return `builtin_names` followed by `names`."""
        all_names = (*builtin_names, *self.names)
        for name in (name for name in self.names if all_names.count(name) > 1):
            raise InputError(f"the label {name!r} is already in use. Rename the plugin's label.")
        return all_names

    def compute_values(self, game: Game) -> np.ndarray:
        """Return the truth values `[num_envs, names]` in the current state of `game`."""
        state, columns = GameState(game.get_state_arrays()), []
        for name, (function, per_agent) in self._labels.items():
            shape = (game.num_envs, len(game.all_agent_ids)) if per_agent else (game.num_envs,)
            with prefix_errors(f"the label {name} ({per_agent=})"):
                values = broadcast_checked("its result", function(state), shape)
                if values.dtype != bool:
                    raise InputError(f"its result must be boolean; got dtype={values.dtype}.")
            columns.append(values)
        return np.column_stack(columns)

    def get_true_labels(self, game: Game) -> frozenset[str]:
        """Return the true atoms in the first env of `game`."""
        return frozenset(compress(self.names, self.compute_values(game)[0]) if self.names else ())
