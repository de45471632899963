"""References from an env's `seats` to saved policies."""

from collections.abc import Sequence
from pathlib import Path

from combatrl.envs.config.seat_map import RUN, SAMPLED_RUN, SeatMap, split_entry
from combatrl.validation.errors import prefix_errors
from combatrl.validation.paths import find_directory


def resolve_run_paths(seats: SeatMap, search_paths: Sequence[Path]) -> SeatMap:
    def resolve_entry(entry: str) -> str:
        kind, path = split_entry(entry)
        return (
            f"{kind}:{find_directory(path, search_paths).resolve()}"
            if kind in (RUN, SAMPLED_RUN)
            else entry
        )

    resolved: SeatMap = {}
    for key, entries in seats.items():
        with prefix_errors(key):
            resolved[key] = {resolve_entry(entry): weight for entry, weight in entries.items()}
    return resolved
