"""Encodes the labels that a user's labeler returns as the flags that monitors read."""

import difflib
import re
import reprlib
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from combatrl.arena.objective import Objective, check_atoms
from combatrl.games.game import get_label_prefix
from combatrl.validation.errors import InputError, SettingWarning, make_unknown_name_error

Letter = tuple[tuple[str, ...], np.ndarray]

_MAX_CACHE_SIZE = 4096


class LabelEncoder:
    """Encodes label sets as flags over `names`, the atoms of the objective's formulas.

    If `label_names` is None, a misspelt atom can be detected only once labels arrive. Labels are
    normalised to atoms by `get_label_prefix`, as `{p}` is.
    """

    def __init__(self, objective: Objective, label_names: Sequence[str] | None) -> None:
        self.names = objective.atoms
        self._goals = objective.goals
        self._unobserved_atoms = set(self.names) if label_names is None else set()
        self._label_names = None if label_names is None else {*label_names}
        self._letter_cache: dict[frozenset[str], Letter] = {}

    def encode_labels(self, labels: Iterable[str] | Mapping[str, Any]) -> Letter:
        """Return the sorted true labels, and a flag for each of `names`."""
        if not isinstance(labels, frozenset):
            labels = self._select_true_labels(labels)
        if (letter := self._letter_cache.get(labels)) is None:
            if len(self._letter_cache) == _MAX_CACHE_SIZE:
                self._letter_cache.clear()
            letter = self._letter_cache[labels] = self._encode_letter(labels)
        return letter

    def _select_true_labels(self, labels: Any) -> frozenset[str]:
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise InputError(
                f"a labeler must return a set of labels or a map to flags; got {labels!r}."
            )
        if not isinstance(labels, Mapping):
            return frozenset(labels)
        if any(
            isinstance(is_true, Mapping | Set | list | tuple | str) for is_true in labels.values()
        ):
            raise InputError(
                "a labeler must return the labels of all agents together, as a set or a map to "
                f"flags; got {reprlib.repr(labels)}. Prefix an agent's labels with its id."
            )
        if self._unobserved_atoms and not all(labels.values()):
            # A map that includes false labels lists every label, so the atoms can be checked.
            known_atoms = [*map(get_label_prefix, labels), *{*self.names} - self._unobserved_atoms]
            for agent, goal in self._goals.items():
                check_atoms(agent, goal.atoms, known_atoms)
            self._unobserved_atoms.clear()
        return frozenset(name for name, is_true in labels.items() if is_true)

    def _encode_letter(self, labels: frozenset[str]) -> Letter:
        if not all(isinstance(label, str) for label in labels):
            raise InputError(f"labels must be strings; the labeler returned {labels!r}.")
        atoms = {*map(get_label_prefix, labels)}
        if (names := self._label_names) is not None and (unknown := atoms - names):
            raise make_unknown_name_error("label from the labeler", min(unknown), sorted(names))
        self._unobserved_atoms -= atoms
        for label in atoms - {*self.names} if self._unobserved_atoms else ():
            if atom := _find_misspelt_atom(label, sorted(self._unobserved_atoms)):
                self._unobserved_atoms.remove(atom)
                message = f"the atom {atom!r} has never been true. Did you mean {label!r}?"
                warnings.warn(message, SettingWarning, stacklevel=2)
        return tuple(sorted(labels)), np.array([name in atoms for name in self.names], bool)


def _find_misspelt_atom(label: str, atoms: Sequence[str]) -> str | None:
    """Return the atom closest to `label`. Names with different digits refer to other agents."""
    candidates = [atom for atom in atoms if re.findall(r"\d+", atom) == re.findall(r"\d+", label)]
    return next(iter(difflib.get_close_matches(label, candidates, 1, 0.9)), None)
