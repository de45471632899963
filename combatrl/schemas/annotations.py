"""Converts a `Settings` class or a type annotation to the JSON Schema of its YAML input.

Pydantic's own generator describes JSON, in which `1e6` is never a string and a mapping without
entries is never null. It also shares one definition, and so one set of defaults, per class.
"""

from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined, to_jsonable_python

from combatrl.schemas.descriptions import find_description
from combatrl.validation.settings import Settings

Schema = dict[str, Any]

#: A YAML 1.1 parser reads `1e6` as a string, and a YAML 1.2 parser reads `1_000` as one.
_NUMBER_PATTERN = r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_INTEGER_PATTERN = r"^[-+]?\d[\d_]*(\.?\d*[eE]\+?\d+)?$"
_SCALAR_SCHEMAS: dict[Any, Schema] = {
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    str: {"type": "string"},
    # `patternErrorMessage` is an extension of yaml-language-server.
    int: {
        "type": ["integer", "string"],
        "pattern": _INTEGER_PATTERN,
        "patternErrorMessage": "Expected an integer.",
    },
    float: {
        "type": ["number", "string"],
        "pattern": _NUMBER_PATTERN,
        "patternErrorMessage": "Expected a number.",
    },
}
_BOUND_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
}
#: By JSON type, the schema keyword for each attribute of a pydantic constraint.
_CONSTRAINT_KEYWORDS = {
    "integer": _BOUND_KEYWORDS,
    "number": _BOUND_KEYWORDS,
    "string": {"min_length": "minLength", "max_length": "maxLength", "pattern": "pattern"},
    "array": {"min_length": "minItems", "max_length": "maxItems"},
    "object": {"min_length": "minProperties", "max_length": "maxProperties"},
}


def convert_annotation(annotation: Any, metadata: Iterable[Any] = ()) -> Schema:
    """`metadata` holds further items of `Annotated`. An unknown type accepts any value."""
    if get_origin(annotation) is Annotated:
        return convert_annotation(annotation.__origin__, [*annotation.__metadata__, *metadata])
    schema = _convert_type(annotation)
    for item in metadata:
        schema = _apply_constraints(
            schema, item.metadata if isinstance(item, FieldInfo) else [item]
        )
        if (
            isinstance(item, BeforeValidator)
            and item.json_schema_input_type is not PydanticUndefined
        ):
            schema = convert_annotation(item.json_schema_input_type)
    return schema


def convert_model(model: type[Settings]) -> Schema:
    properties, required = {}, []
    for name, field in model.model_fields.items():
        if (key := field.alias or name) not in model.get_usable_key_names():
            continue
        schema = convert_annotation(field.annotation, field.metadata)
        if field.is_required():
            required.append(key)
        else:
            schema = _add_default(schema, field)
        description = find_description(model, name)
        properties[key] = schema | ({"description": description} if description else {})
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def list_alternatives(schema: Schema) -> list[Schema]:
    return schema.get("anyOf", [schema])


def get_json_type(schema: Schema) -> str | None:
    """Return the type of a schema that has no alternatives. A number's string form is ignored."""
    json_type = schema.get("type")
    return json_type[0] if isinstance(json_type, list) else json_type


def _convert_type(annotation: Any) -> Schema:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return _join_alternatives(map(convert_annotation, arguments))
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": convert_annotation(_get_last(arguments))}
    if origin in (list, Sequence):
        return {"type": "array", "items": convert_annotation(_get_last(arguments))}
    if not isinstance(origin, type):
        return {}
    if issubclass(origin, Settings):
        return convert_model(origin)
    if issubclass(origin, tuple):
        # A NamedTuple has type hints instead of arguments.
        item_types = arguments or tuple(get_type_hints(origin, include_extras=True).values())
        if not item_types or ... in item_types:
            return {"type": "array", "items": convert_annotation(_get_last(item_types[:1]))}
        items = list(map(convert_annotation, item_types))
        return {"type": "array", "items": items, "minItems": len(items), "maxItems": len(items)}
    return dict(_SCALAR_SCHEMAS.get(origin, {}))


def _get_last(type_arguments: Sequence[Any]) -> Any:
    return type_arguments[-1] if type_arguments else Any


def _join_alternatives(schemas: Iterable[Schema]) -> Schema:
    return {"anyOf": [item for schema in schemas for item in list_alternatives(schema)]}


def _apply_constraints(schema: Schema, constraints: Sequence[Any]) -> Schema:
    if "anyOf" in schema:
        # The length limit of a collection does not apply to a string that abbreviates one.
        has_array = "array" in map(get_json_type, schema["anyOf"])
        return _join_alternatives(
            item
            if has_array and get_json_type(item) == "string"
            else _apply_constraints(item, constraints)
            for item in schema["anyOf"]
        )
    return schema | {
        keyword: value
        for constraint in constraints
        for name, keyword in _CONSTRAINT_KEYWORDS.get(get_json_type(schema) or "", {}).items()
        if isinstance(value := getattr(constraint, name, None), int | float | str)
    }


def _add_default(schema: Schema, field: FieldInfo) -> Schema:
    default = field.get_default(call_default_factory=True, validated_data={})
    if isinstance(default, Settings):
        if schema.get("required") == []:
            for key, value in default.model_dump(mode="json", exclude_unset=True).items():
                schema["properties"][key]["default"] = value
        return schema
    if isinstance(default, dict) and not default:
        # See `Settings._replace_null_mappings`.
        schema = _join_alternatives([schema, _SCALAR_SCHEMAS[NoneType]])
    return schema | {"default": to_jsonable_python(default, serialize_unknown=True)}
