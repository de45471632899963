"""Validates and normalises the arguments that the public functions share."""

import numbers
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from combatrl.api.paths import parse_path_string
from combatrl.validation.errors import InputError
from combatrl.validation.settings import merge_settings, nest_value

Overrides = Mapping[str, Any]


def parse_integer(name: str, value: Any) -> int:
    """Accept integral floats such as `1e6`, and NumPy scalars."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise InputError(f"{name} should be an integer; got {value!r}.")
    return int(value)  # type: ignore[call-overload]


def check_optional_type(name: str, value: Any, expected: type) -> None:
    if not isinstance(value, expected | None):
        raise InputError(f"{name} must be a {expected.__name__} or None; got {value!r}.")


def parse_policy_names(name: str, policies: Any) -> list[str]:
    """Return one policy, or several, as the command line would name them."""
    from combatrl.evaluation.policy_selection import to_seat_entry

    policy_names = []
    for policy in to_list(policies):
        text = parse_path_string(name, policy)
        # A path is a directory even if a scripted policy, or a group of them, has its name.
        is_shadowed = isinstance(policy, os.PathLike) and (
            to_seat_entry(text) == text or text.casefold() in ("bots", "profiles")
        )
        policy_names.append(os.path.join(os.curdir, text) if is_shadowed else text)
    if not policy_names:
        raise InputError(f"{name} must name at least one policy; got {policies!r}.")
    return policy_names


def parse_policy_name(name: str, policy: Any) -> str:
    policy_name, *other_names = parse_policy_names(name, policy)
    if other_names:
        raise InputError(f"{name} must be one policy; got {policy!r}.")
    return policy_name


def parse_overrides(name: str, overrides: Any) -> dict[str, Any]:
    """Return a nested copy of `overrides`, whose keys may be dotted paths."""
    if overrides is None:
        return {}
    if not (isinstance(overrides, Mapping) and all(isinstance(key, str) for key in overrides)):
        raise InputError(f'{name} must be a dict such as {{"key.path": value}}; got {overrides!r}.')
    nested: dict[str, Any] = {}
    for path, value in copy_settings(overrides).items():
        nested = merge_settings(nested, nest_value([key.strip() for key in path.split(".")], value))
    return nested


def parse_env_arguments(
    env_config: Any, config: Any, overrides: Any
) -> tuple[str | None, dict[str, Any]]:
    """Return the env file, if `env_config` names one, and the merged overrides of its keys."""
    env_file, merged = None, {}
    if isinstance(env_config, Mapping):
        merged = parse_overrides("env_config", env_config)
    elif env_config is not None:
        env_file = parse_path_string("env_config", env_config)
    merged = merge_settings(merged, parse_overrides("config", config))
    merged = merge_settings(merged, parse_overrides("overrides", overrides))
    if "seed" in merged:
        raise InputError("seed: cannot be overridden as an env key; use --seed (seed= in Python).")
    return env_file, merged


def copy_settings(value: Any) -> Any:
    """Copy nested dicts and lists, with paths as strings and NumPy scalars as Python's."""
    if isinstance(value, Mapping):
        return {key: copy_settings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(copy_settings, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def to_list(value: Any) -> list[Any]:
    """Wrap a single value. Strings and mappings count as single values."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_collection else [value]


def format_call(call: partial[Any]) -> str:
    """Return the Python call that a report shows. Keywords that are None or empty are omitted."""
    arguments = [*map(repr, call.args)] + [
        f"{key}={value!r}"
        for key, value in copy_settings(call.keywords).items()
        if value not in (None, {}, [])
    ]
    return f"combatrl.{call.func.__name__}({', '.join(arguments)})"
