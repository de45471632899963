"""`create_project`, the function behind `combatrl init`."""

import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from combatrl.api.paths import PathLike, check_new_file, parse_path
from combatrl.api.results import Result
from combatrl.api.schemas import write_schemas
from combatrl.system.atomic_writes import extend_directory
from combatrl.validation.errors import InputError, match_choice
from combatrl.validation.paths import SHIPPED_DIRECTORY

TEMPLATES_DIRECTORY = SHIPPED_DIRECTORY / "configs" / "templates"
_SCHEMAS_DIRECTORY = "schemas"


class ProjectResult(Result):
    """It has the project's `directory` and `template`, and the paths of its `files`."""

    def _format_lines(self) -> Iterator[str]:
        yield from (f"Wrote {path}" for path in self._content["files"])
        yield "README.md has the commands to run. To train:"
        if (directory := self._content["directory"]) != ".":
            yield f"  cd {shlex.quote(directory)}"
        yield "  combatrl train experiment.yaml --out runs/first"


def create_project(directory: PathLike = ".", *, template: str = "combat") -> ProjectResult:
    """Write a small working project to edit, as `combatrl init` does.

    If any of its files exists already, nothing is written.

    Args:
        directory: The project's directory, which is created if necessary.
        template: `combat` trains a fighter against bots, `formula` learns a goal that is written
            in temporal logic, and `own-env` trains on a Gymnasium env in the project.
    """
    destination = parse_path("directory", directory)
    template = match_choice("template", template, sorted(os.listdir(TEMPLATES_DIRECTORY)))
    sources = sorted(path for path in (TEMPLATES_DIRECTORY / template).iterdir() if path.is_file())
    names = [*(source.name for source in sources), _SCHEMAS_DIRECTORY]
    if existing := [name for name in names if os.path.lexists(destination / name)]:
        raise InputError(
            f"{destination.absolute()} already has {', '.join(existing)}, so nothing was written. "
            "Choose another directory, as in `combatrl init my_project`."
        )
    check_new_file(destination / _SCHEMAS_DIRECTORY, "directory")
    with extend_directory(destination) as temporary:
        for source in sources:
            shutil.copyfile(source, temporary / source.name)
        write_schemas(temporary / _SCHEMAS_DIRECTORY)
        files = [path.relative_to(temporary) for path in temporary.rglob("*") if path.is_file()]
    paths = [str(Path(destination, file)) for file in sorted(files)]
    return ProjectResult({"directory": str(destination), "template": template, "files": paths})
