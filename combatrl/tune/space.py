"""A sweep's search space."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from combatrl.algorithms.catalog import BATCHED_ALGORITHMS
from combatrl.experiments.experiment import BatchedExperiment
from combatrl.validation.errors import InputError
from combatrl.validation.settings import Integer, Name, Number, Settings, merge_settings, nest_value

#: For each axis, a number from its range or the label of one of its choices.
Params = dict[str, Any]
Keys = tuple[str, ...]

MAX_CHOICES = 1000
_KINDS = ("choice", "options", "uniform", "loguniform", "randint")


def expand_key_path(path: str, env_keys: Sequence[str]) -> Keys:
    """`config.` and `config.env_config.` may be left out."""
    keys = tuple(key.strip() for key in path.split("."))
    if keys[0] in BatchedExperiment.model_fields:
        return keys
    # A misspelt key goes to the section whose error will suggest the right one.
    is_setting = any(keys[0] in cls.get_key_names() for cls in BATCHED_ALGORITHMS.values())
    is_env_key = not is_setting and difflib.get_close_matches(keys[0], env_keys, 1, 0.8)
    return ("config", "env_config", *keys) if is_env_key else ("config", *keys)


class Axis(Settings):
    """Exactly one field is set. A plain list stands for `choice`."""

    #: The values to try. A plain list, or `grid_search`, means the same.
    choice: Annotated[list[Any], Field(min_length=1, max_length=MAX_CHOICES)] | None = None
    #: Named alternatives, each of which sets any number of keys. The axis can then have any name.
    options: (
        Annotated[dict[Name, dict[str, Any]], Field(min_length=1, max_length=MAX_CHOICES)] | None
    ) = None
    #: The lowest and the highest value of a range that is sampled uniformly.
    uniform: tuple[Number, Number] | None = None
    #: The lowest and the highest value of a range that is sampled uniformly on a logarithmic scale,
    #: which suits learning rates.
    loguniform: tuple[Annotated[Number, Field(gt=0)], Number] | None = None
    #: The lowest and the highest value of a range of integers. Both ends are included.
    randint: tuple[Integer, Integer] | None = None

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.uniform or self.loguniform or self.randint

    @property
    def labels(self) -> list[str]:
        return list(self.options or map(_format_label, self.choice or ()))

    def get_overrides(self, name: str, param: Any) -> Mapping[str, Any]:
        """Return the values that `param` sets, by dotted key."""
        if self.options:
            return self.options[param]
        return {name: self.choice[self.labels.index(param)] if self.choice else param}

    def list_example_params(self) -> list[Any]:
        """Return the params whose validation covers the whole axis."""
        return list(self.bounds or self.labels)

    def clip_param(self, param: Any) -> Any:
        return min(max(param, self.bounds[0]), self.bounds[1]) if self.bounds else param

    @model_validator(mode="before")
    @classmethod
    def _normalize_axis(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and "grid_search" in value:
            return {"choice" if key == "grid_search" else key: item for key, item in value.items()}
        if isinstance(value, Mapping | list | Axis):
            return {"choice": value} if isinstance(value, list) else value
        raise InputError(f"should be a list of values, or one of {', '.join(_KINDS)}.")

    @model_validator(mode="after")
    def _check_single_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise InputError(f"needs exactly one of {', '.join(_KINDS)}.")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise InputError("a range is [lowest, highest].")
        if len(set(self.labels)) < len(self.labels):
            raise InputError("has the same choice twice.")
        return self


def build_overrides(
    space: Mapping[str, Axis], params: Params, env_keys: Sequence[str]
) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for name, axis in space.items():
        for path, value in axis.get_overrides(name, params[name]).items():
            overrides = merge_settings(
                overrides, nest_value(expand_key_path(path, env_keys), value)
            )
    return overrides


def find_varied_keys(space: Mapping[str, Axis], env_keys: Sequence[str]) -> dict[Keys, str]:
    """Return the axis that sets each key. Two axes may not set the same key."""
    axis_by_key: dict[Keys, str] = {}
    for name, axis in space.items():
        for param in axis.list_example_params():
            for keys in _list_leaf_keys(build_overrides({name: axis}, {name: param}, env_keys), ()):
                if axis_by_key.setdefault(keys, name) != name:
                    raise InputError(f"{axis_by_key[keys]} and {name} both set {'.'.join(keys)}.")
    return axis_by_key


def format_params(params: Params) -> str:
    formatted = {
        name: f"{param:.3g}" if isinstance(param, float) else param
        for name, param in params.items()
    }
    return ", ".join(f"{name.rpartition('.')[2]}={param}" for name, param in formatted.items())


def _list_leaf_keys(content: Any, keys: Keys) -> list[Keys]:
    if not isinstance(content, Mapping):
        return [keys]
    return [leaf for key, value in content.items() for leaf in _list_leaf_keys(value, (*keys, key))]


def _format_label(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_format_label(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_label, value))}]"
    return (
        {True: "true", False: "false", None: "null"}[value]
        if isinstance(value, bool | None)
        else str(value)
    )
