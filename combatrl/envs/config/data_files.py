"""Reads an env file, and explains how to use a map or other data file that is given as one."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from combatrl.envs.config.env_ids import CONFIG_CLASSES
from combatrl.validation.errors import InputError
from combatrl.validation.yaml_files import read_yaml

#: The env key that takes a data file, by that file's suffix and by a key at its top level.
_KEY_BY_SUFFIX = {".txt": "map", ".map": "map", ".rm": "objective.reward_machine"}
_KEY_BY_CONTENT = {"rows": "layout", "species": "reactions"}


def read_env_file(path: Path) -> dict[str, Any]:
    try:
        content = read_yaml(path)
    except InputError:
        if key := _KEY_BY_SUFFIX.get(path.suffix.lower()):
            raise _make_data_file_error(path, key) from None
        raise
    for content_key, key in _KEY_BY_CONTENT.items():
        if content_key in content and "env_id" not in content:
            raise _make_data_file_error(path, key)
    return content


def _make_data_file_error(path: Path, key: str) -> InputError:
    env_key, _, inner_key = key.partition(".")
    value = {inner_key: str(path)} if inner_key else str(path)
    env_ids = [env_id for env_id, cls in CONFIG_CLASSES.items() if env_key in cls.model_fields]
    # A small map may have too few spawn cells for a game's default number of agents.
    candidates = [
        (env_id, extra_keys)
        for extra_keys in ({}, {"num_agents": 2})
        for env_id in env_ids
        if _is_valid(env_id, {env_key: value, **extra_keys})
    ] or [(env_id, {}) for env_id in env_ids]
    env_id, extra_keys = candidates[0]
    # The value of `--set` is YAML.
    flag_value = path if re.fullmatch(r"[\w./-]+", str(path)) else _quote_yaml(str(path))
    flags = ["--env", env_id]
    for name, item in {key: flag_value, **extra_keys}.items():
        flags += "--set", f"{name}={item}"
    kind = (inner_key or env_key).replace("_", " ")
    lines = [
        f"{path} is a {kind} file, not an env file. Pass `{shlex.join(flags)}`, or write one:",
        f"  env_id: {env_id}",
        *(
            f"  {name}: {_quote_yaml(item)}"
            for name, item in {env_key: value, **extra_keys}.items()
        ),
    ]
    if other_ids := dict.fromkeys(other for other, _ in candidates if other != env_id):
        lines.append(f"If it is for another game, use {', '.join(other_ids)}.")
    return InputError("\n".join(lines))


def _quote_yaml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_valid(env_id: str, overrides: dict[str, Any]) -> bool:
    with suppress(InputError):
        return bool(CONFIG_CLASSES[env_id].load(None, overrides))
    return False
