"""Reads an env file, and applies overrides to its keys."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from combatrl.envs.config.data_files import read_env_file
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.paths import find_file, resolve_overrides_in
from combatrl.validation.settings import Settings, merge_settings


class EnvFileConfig(Settings):
    #: A path, or for a plugin's game the default keys themselves.
    default_file: ClassVar[str | Mapping[str, Any]]
    #: Maps that an override replaces instead of merging, since their patterns could conflict.
    replaced_keys: ClassVar[tuple[str, ...]] = ("seats", "objective", "extra_rewards")
    #: Mutually exclusive keys. Overriding any of them removes the others.
    exclusive_keys: ClassVar[tuple[str, ...]] = ()

    #: Also used for files that are named after loading, such as a profile on the command line.
    _search_paths: Sequence[Path] = ()

    def model_post_init(self, context: Any) -> None:
        self._search_paths = (context or {}).get("search_paths", ())

    @classmethod
    def load(
        cls,
        source: "EnvFileConfig | Mapping[str, Any] | str | os.PathLike[str] | None" = None,
        overrides: Mapping[str, Any] | None = None,
        search_paths: Sequence[Path] = (),
    ) -> Self:
        """Load an env file or a map of its keys, and apply `overrides`.

        A map overrides the file that its `env_file` names. Without that key it overrides
        `default_file`, unless it has every required key itself.
        """
        if isinstance(source, cls) and not overrides:
            return source
        caller_directory, user_keys = next(iter(search_paths), Path()), overrides or {}
        if isinstance(source, EnvFileConfig):
            search_paths = (*source._search_paths, *search_paths)
            content = cls.apply_overrides(source.to_dict(), user_keys)
        else:
            keys = source if isinstance(source, Mapping) else {"env_file": source}
            content = user_keys = cls.apply_overrides(keys, user_keys)
        with resolve_overrides_in(caller_directory, user_keys):
            return cls._load_content(dict(content), search_paths)

    @classmethod
    def apply_overrides(
        cls, base: Mapping[str, Any], overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        if "env_file" in overrides and "env_file" not in base and cls.is_complete_config(base):
            # Otherwise every key of `base` would override the new file.
            return dict(overrides)
        if any(overrides.get(key) is not None for key in cls.exclusive_keys):
            removed_keys = cls.exclusive_keys - overrides.keys()
            base = {key: value for key, value in base.items() if key not in removed_keys}
        replacements = {key: overrides[key] for key in overrides if key in cls.replaced_keys}
        return merge_settings(base, overrides) | replacements

    @classmethod
    def is_complete_config(cls, content: Mapping[str, Any]) -> bool:
        """Return whether `content` describes a whole env, rather than overrides of one."""
        required = {name for name, field in cls.model_fields.items() if field.is_required()}
        keys = content.keys() | (cls.exclusive_keys if content.keys() & cls.exclusive_keys else ())
        return "env_file" in content or required <= keys

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    @classmethod
    def _load_content(cls, content: dict[str, Any], search_paths: Sequence[Path]) -> Self:
        file = content.pop("env_file", None)
        if file is None and cls.is_complete_config(content):
            return cls.parse(content, search_paths=search_paths)
        if not isinstance(file, str | os.PathLike | None):
            raise InputError(f"env_file: should be a path, not {file!r}.")

        if isinstance(file := file or cls.default_file, Mapping):
            return cls.parse(cls.apply_overrides(file, content), search_paths=search_paths)
        path = find_file(file, search_paths, "configs/env")
        file_content, search_paths = read_env_file(path), (path.parent, *search_paths)
        try:
            return cls.parse(cls.apply_overrides(file_content, content), search_paths=search_paths)
        except InputError:
            if content:
                # Prefix `path` only to an error that the file has without the overrides.
                with prefix_errors(path):
                    cls.parse(file_content, search_paths=search_paths)
                raise
            with prefix_errors(path):
                raise
