"""Functions that derive one JSON Schema from another. None modifies its argument."""

from collections.abc import Callable, Iterable

from combatrl.experiments.files import GRID_KEY
from combatrl.schemas.annotations import Schema, list_alternatives

_GRID_DESCRIPTION = "Trains one trial for each of these values."
_ANNOTATION_KEYWORDS = ("description", "default")


class Definitions(dict[str, Schema]):
    """The `definitions` of a schema file, which store a repeated subschema once."""

    def create_reference(self, schema: Schema) -> Schema:
        name = next((name for name, item in self.items() if item == schema), str(len(self)))
        self[name] = schema
        return {"$ref": f"#/definitions/{name}"}


def match_key(key: str, values: Iterable[str]) -> Schema:
    """Return the condition that a mapping has `key`, with one of `values`."""
    return {"properties": {key: {"enum": list(values)}}, "required": [key]}


def match_any_key(keys: Iterable[str]) -> Schema:
    return {"anyOf": [{"required": [key]} for key in keys]}


def nest_schema(dotted_key: str, schema: Schema) -> Schema:
    """Return a schema that applies `schema` to the value at `dotted_key`, if there is one."""
    for key in reversed(dotted_key.split(".")):
        schema = {"properties": {key: schema}}
    return schema


def replace_value_schema(schema: Schema, key: str, value_schema: Schema) -> Schema:
    """Return `schema` with `value_schema` for its property `key`, which keeps its description."""
    replacement = value_schema | {"description": schema["properties"][key]["description"]}
    return schema | {"properties": schema["properties"] | {key: replacement}}


def make_keys_optional(schema: Schema) -> Schema:
    """Return the schema of an override. Mappings merge, but a list's items must be complete."""
    if "anyOf" in schema:
        return schema | {"anyOf": list(map(make_keys_optional, schema["anyOf"]))}
    return {k: v for k, v in _map_values(schema, make_keys_optional).items() if k != "required"}


def allow_grid_search(schema: Schema, definitions: Definitions) -> Schema:
    """Return `schema` with `{grid_search: [VALUE, ...]}` as an alternative for every value."""

    def add_grid(value_schema: Schema) -> Schema:
        annotations = {k: v for k, v in value_schema.items() if k in _ANNOTATION_KEYWORDS}
        constraints = {k: v for k, v in value_schema.items() if k not in annotations}
        if not constraints:
            return value_schema
        items = definitions.create_reference(constraints)
        values = {"description": _GRID_DESCRIPTION, "type": "array", "minItems": 1, "items": items}
        grid = {
            "title": GRID_KEY,
            "type": "object",
            "properties": {GRID_KEY: values},
            "required": [GRID_KEY],
            "additionalProperties": False,
        }
        alternatives = list_alternatives(allow_grid_search(constraints, definitions))
        return annotations | {"anyOf": [*alternatives, definitions.create_reference(grid)]}

    return _map_values(schema, add_grid)


def _map_values(schema: Schema, function: Callable[[Schema], Schema]) -> Schema:
    """Apply `function` to the schema of each value of the mappings that `schema` describes."""
    result = dict(schema)
    if "anyOf" in schema:
        result["anyOf"] = [_map_values(item, function) for item in schema["anyOf"]]
    if "properties" in schema:
        result["properties"] = {key: function(item) for key, item in schema["properties"].items()}
    if isinstance(schema.get("additionalProperties"), dict):
        result["additionalProperties"] = function(schema["additionalProperties"])
    return result
