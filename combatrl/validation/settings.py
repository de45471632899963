"""The base of every settings model: no unknown keys, no NaN, and errors that name the key."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from combatrl.validation.errors import (
    InputError,
    make_unknown_name_error,
    match_choice,
    prefix_errors,
)
from combatrl.validation.json_files import read_json_lines

MAX_SEED = 2**63 - 1
_MAX_LISTED_ERRORS = 5


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"should be a number, not {str(value).lower()}.")
    return value


def _parse_schema_version(value: Any) -> str:
    if str(value) not in ("1.0", "1"):
        raise InputError(f"version {value!r} is not supported. This release reads '1.0'.")
    return "1.0"


def one_of(kind: str, choices: Iterable[str]) -> BeforeValidator:
    choices = tuple(choices)
    return BeforeValidator(lambda name: match_choice(kind, name, choices), Literal[choices])


def declare_input(input_type: Any) -> BeforeValidator:
    """Declare a field's type in JSON Schemas, where another validator converts or narrows it.

    The second argument of any `BeforeValidator` does the same.
    """
    return BeforeValidator(lambda value: value, input_type)


Number = Annotated[float, BeforeValidator(_reject_bool)]
Integer = Annotated[int, BeforeValidator(_reject_bool)]
Count = Annotated[Integer, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Seed = Annotated[Integer, Field(ge=0, le=MAX_SEED)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
SchemaVersion = Annotated[str, BeforeValidator(_parse_schema_version, Literal["1.0", 1])]


class Settings(BaseModel):
    model_config = ConfigDict(
        allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True
    )

    @classmethod
    def get_key_names(cls) -> tuple[str, ...]:
        return tuple(field.alias or name for name, field in cls.model_fields.items())

    @classmethod
    def get_usable_key_names(cls) -> tuple[str, ...]:
        """Return the keys that schemas and the reference list."""
        return cls.get_key_names()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, content: Any) -> Any:
        if isinstance(content, Mapping):
            keys = cls.get_key_names()
            for key in content:
                if key not in keys:
                    raise make_unknown_name_error("key", key, keys)
            _reject_equivalent_keys(content)
        return content

    @model_validator(mode="before")
    @classmethod
    def _replace_null_mappings(cls, content: Any) -> Any:
        """YAML reads a mapping with no entries as null."""
        if not isinstance(content, Mapping):
            return content
        fields = zip(cls.get_key_names(), cls.model_fields.values(), strict=True)
        keys = [
            key for key, field in fields if field.default == {} and content.get(key, {}) is None
        ]
        return {**content, **{key: {} for key in keys}} if keys else content

    @classmethod
    def parse(cls, content: Any, **context: Any) -> Self:
        try:
            return cls.model_validate(content, context=context)
        except ValidationError as error:
            messages = map(_format_error, error.errors()[:_MAX_LISTED_ERRORS])
            raise InputError("\n  ".join(messages)) from None


class StoredModel(Settings):
    """Part of a file that a program wrote. Unknown keys are ignored."""

    model_config = ConfigDict(str_strip_whitespace=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, content: Any) -> Any:
        return content

    @classmethod
    def read_lines(cls, path: Path) -> Iterator[Self]:
        for line_number, content in enumerate(read_json_lines(path), 1):
            with prefix_errors(f"{path}: line {line_number}"):
                parsed = cls.parse(content)
            yield parsed


def _normalize_key(key: object) -> str:
    """Return the string that a `Settings` model converts `key` to."""
    return str(key).strip()


def _reject_equivalent_keys(content: Mapping[Any, Any], prefix: str = "") -> None:
    """Validation would merge keys such as 1 and "1", and keep only the last one's value."""
    first_keys: dict[str, object] = {}
    for key, value in content.items():
        name = _normalize_key(key)
        if (first := first_keys.setdefault(name, key)) is not key:
            raise InputError(f"{prefix}{name}: is given twice, as {first!r} and {key!r}.")
        if isinstance(value, Mapping):
            _reject_equivalent_keys(value, f"{prefix}{name}.")


def _format_error(error: ErrorDetails) -> str:
    parts = [part for part in error["loc"] if part != "[key]"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)[1:]
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        message = "is required."
    elif error["type"] == "model_type":
        message = f"must be a mapping (`key: value`); got {reprlib.repr(error['input'])}."
    elif error["type"] == "too_long":
        message = error["msg"].replace(" after validation", "").removesuffix(", not more") + "."
    elif error["type"] == "string_type" and isinstance(error["input"], bool):
        message = "should be text. YAML reads yes, no, on and off as booleans, so put it in quotes."
    else:
        message = f"{error['msg'].removeprefix('Input ')} (got {reprlib.repr(error['input'])})."
    return f"{key}: {message}" if key else message


def require_mapping(key: str, value: Any) -> dict[str, Any]:
    """Return a shallow copy of `value`, which is the value of `key`."""
    if not isinstance(value, Mapping):
        raise InputError(f"{key}: must be a mapping (`key: value`); got {value!r}.")
    return dict(value)


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated by `overrides`. Mappings merge recursively; the rest is replaced."""
    result = dict(base)
    # A dotted path has the key "1" where a YAML file has 1.
    base_keys = {_normalize_key(key): key for key in base if key not in overrides}
    for override_key, value in overrides.items():
        key = base_keys.pop(_normalize_key(override_key), override_key)
        are_mappings = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merge_settings(base[key], value) if are_mappings else value
    return result


def nest_value(keys: Sequence[str], value: Any) -> Any:
    return {keys[0]: nest_value(keys[1:], value)} if keys else value


def normalize_keys(kind: str, content: Any, choices: Iterable[str]) -> Any:
    """Replace each key by the choice that it matches. Return a non-mapping unchanged."""
    if not isinstance(content, Mapping):
        return content
    choices = tuple(choices)
    result = {}
    for key, value in content.items():
        if (name := match_choice(kind, key, choices)) in result:
            raise InputError(f"{name!r} is given twice.")
        result[name] = value
    return result


def list_differing_keys(contents: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose value is not the same in all `contents`. A missing key is None."""
    keys = dict.fromkeys(key for content in contents for key in content)
    return [key for key in keys if any(item.get(key) != contents[0].get(key) for item in contents)]


def flatten_settings(content: Mapping[str, Any], separator: str) -> dict[str, Any]:
    """Return the leaves of nested mappings, by their keys joined with `separator`."""
    leaves: dict[str, Any] = {}
    for key, value in content.items():
        if isinstance(value, Mapping):
            nested = flatten_settings(value, separator)
            leaves |= {f"{key}{separator}{path}": leaf for path, leaf in nested.items()}
        else:
            leaves[str(key)] = value
    return leaves
