"""`write_schemas`, the function behind `combatrl schema`."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from combatrl.api.paths import PathLike, check_new_file, parse_path
from combatrl.api.results import Result
from combatrl.schemas.files import GENERATED_COMMENT, build_schemas
from combatrl.system.atomic_writes import replace_file

#: `GENERATED_COMMENT` is within this many bytes of the start of a schema file.
_HEADER_BYTES = 500


class SchemaResult(Result):
    """`result["files"]` has the path of each schema, by the kind of file that it describes."""

    def _format_lines(self) -> Iterator[str]:
        files = self._content["files"]
        yield from (f"Wrote {path}" for path in files.values())
        yield "To use one, start a YAML file with a line like this. The path is relative to it."
        yield f"# yaml-language-server: $schema={files['experiment']}"


def write_schemas(output_directory: PathLike = "schemas") -> SchemaResult:
    """Write the JSON Schemas of CombatRL's YAML files, as `combatrl schema` does.

    They include the games and rewards of the loaded plugins. Schemas that an earlier call wrote
    are replaced, and any other file of the same name is an error.

    Args:
        output_directory: The directory for the files, which are named `KIND.schema.json`.
    """
    directory, schemas = parse_path("output_directory", output_directory), build_schemas()
    paths = {kind: directory / f"{kind}.schema.json" for kind in schemas}
    for path in paths.values():
        if not _is_generated(path):
            check_new_file(path)
    for kind, path in paths.items():
        replace_file(path, json.dumps(schemas[kind]) + "\n")
    return SchemaResult({"files": {kind: str(path) for kind, path in paths.items()}})


def _is_generated(path: Path) -> bool:
    return os.path.isfile(path) and GENERATED_COMMENT.encode() in path.read_bytes()[:_HEADER_BYTES]
