"""Finds and rewrites the paths of saved policies in plain experiment and env settings."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from combatrl.validation.paths import relocate_dependency

_ENTRY = re.compile(r"(\s*(?:run|sampled)\s*:\s*)(.*?)\s*", re.IGNORECASE | re.DOTALL)


def map_policy_paths(settings: Any, convert: Callable[[str], str]) -> Any:
    """Return a copy of `settings` with `convert` applied to each path."""
    if type(settings) is list:
        return [map_policy_paths(item, convert) for item in settings]
    if type(settings) is not dict:
        return settings
    result: dict[str, Any] = {}
    for key, value in settings.items():
        if key == "seats" and isinstance(value, dict):
            result[key] = {seat: map_entry_paths(pool, convert) for seat, pool in value.items()}
        elif key == "bots":
            result[key] = map_entry_paths(value, convert)
        elif key == "initial_weights" and isinstance(value, dict):
            result[key] = {learner: convert(path) for learner, path in value.items()}
        elif key == "initial_weights" and isinstance(value, str):
            result[key] = convert(value)
        else:
            # A sweep's `space` and `params` identify its candidates, so they stay as written.
            result[key] = value if key in ("space", "params") else map_policy_paths(value, convert)
    return result


def relocate_policy_paths(settings: Any, directory: Path) -> Any:
    """Point settings that were stored in `directory` at the run's copies, wherever it is now."""
    return map_policy_paths(
        settings, lambda path: str(relocate_dependency(Path(path), [directory]))
    )


def map_entry_paths(entries: Any, convert: Callable[[str], str]) -> Any:
    """Like `map_policy_paths`, for one entry of a `seats` map or a pool of them."""
    if isinstance(entries, list):
        return [map_entry_paths(entry, convert) for entry in entries]
    if isinstance(entries, dict):
        weights = Counter[str]()
        for entry, weight in entries.items():
            weights[map_entry_paths(entry, convert)] += weight
        return dict(weights)
    match = _ENTRY.fullmatch(entries) if isinstance(entries, str) else None
    return match[1] + convert(match[2]) if match else entries
