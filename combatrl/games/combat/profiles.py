"""The schema of behavior profiles, and their lookup by name or path."""

from collections.abc import Sequence
from pathlib import Path

from combatrl.validation.errors import InputError, match_choice, normalize_name, prefix_errors
from combatrl.validation.paths import SHIPPED_DIRECTORY, find_file
from combatrl.validation.settings import Fraction, Name, SchemaVersion, Settings
from combatrl.validation.yaml_files import read_yaml

_SUFFIXES = (".yaml", ".yml")
AXES = (
    *("aggression", "caution", "cohesion", "protectiveness", "focus_fire", "greed", "spacing"),
    "objective_bias",
)


class Profile(Settings):
    #: The version of the profile format, which is `"1.0"`.
    profile_schema_version: SchemaVersion
    #: The profile's name.
    profile_id: Name
    #: How much the unit prefers closing in and attacking.
    aggression: Fraction
    #: How much the unit prefers backing off when it is hurt or an enemy is near.
    caution: Fraction
    #: How much the unit prefers staying with its nearest ally.
    cohesion: Fraction
    #: How much the unit prefers moving to its weakest ally and that ally's attacker.
    protectiveness: Fraction
    #: How much the unit prefers attacking an ally's target.
    focus_fire: Fraction
    #: How much the unit prefers chasing wounded enemies.
    greed: Fraction
    #: How much the unit prefers keeping its distance.
    spacing: Fraction
    #: In Battle, the probability that the unit walks to the zone when it does not attack. It has no
    #: effect in combat.
    objective_bias: Fraction
    #: Free text for the reader. It has no effect.
    notes: str | None = None


class ProfileRegistry:
    """Loads profiles by name or path, and caches them in `used` for a run to store."""

    def __init__(
        self, search_paths: Sequence[Path] = (), used: dict[str, Profile] | None = None
    ) -> None:
        self._search_paths = search_paths
        self.used = {} if used is None else used

    def __getitem__(self, name: str) -> Profile:
        name = name.strip()
        is_path = name.lower().endswith(_SUFFIXES)
        if name not in self.used and not is_path:
            name = match_choice("profile", name, self.names())
        if name not in self.used:
            path = (
                find_file(name, self._search_paths) if is_path else self._find_profile_files()[name]
            )
            content = read_yaml(path)
            with prefix_errors(path):
                self.used[name] = Profile.parse(content)
                profile_id = self.used[name].profile_id
                if not is_path and normalize_name(profile_id) != normalize_name(name):
                    raise InputError(f"profile_id: should be {name!r}, to match the file name.")
        return self.used[name]

    def names(self) -> list[str]:
        return sorted(
            {name.casefold(): name for name in (*self._find_profile_files(), *self.used)}.values()
        )

    def _find_profile_files(self) -> dict[str, Path]:
        directories: list[Path] = []
        for directory in self._search_paths:
            directories += [
                directory / "profiles",
                directory / "../profiles",
                directory / "configs/profiles",
            ]
        files: dict[str, Path] = {}
        for directory in (
            *directories,
            Path("configs/profiles"),
            SHIPPED_DIRECTORY / "configs/profiles",
        ):
            for path in sorted(directory.glob("*")):
                if path.suffix.lower() in _SUFFIXES:
                    files.setdefault(path.stem.casefold(), path)
        return files
