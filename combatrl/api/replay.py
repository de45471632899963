"""`render_replay`, the function behind `combatrl replay`."""

import numbers
from collections.abc import Iterator
from pathlib import Path

from combatrl.api.console import StatusPrinter
from combatrl.api.paths import PathLike, check_new_file, parse_optional_path, parse_path
from combatrl.api.results import Content, Result
from combatrl.system.atomic_writes import create_file
from combatrl.validation.errors import InputError

_MIN_SPEED, _DEFAULT_SPEED, _MAX_SPEED = 0.1, 2, 100


class ReplayResult(Result):
    """`result["file"]` is the path of the page or the GIF."""

    def __init__(self, content: Content, directory: Path) -> None:
        super().__init__(content)
        self._directory = directory

    def _format_lines(self) -> Iterator[str]:
        yield f"{self._directory} is a valid replay of {self['match']}: {self['ending']}."
        if self["file"]:
            yield f"Saved in {self['file']}"


def render_replay(
    directory: PathLike,
    *,
    validate: bool = False,
    gif: bool = False,
    speed: float | None = None,
    output_file: PathLike | None = None,
    progress: bool = True,
) -> ReplayResult:
    """Check a replay, and write a page that plays it or a GIF, as `combatrl replay` does.

    Args:
        directory: The replay's directory.
        validate: Only check it, and write nothing.
        gif: Write a GIF instead of a page.
        speed: The multiple of real time. Defaults to 2.
        output_file: A new .html or .gif file. Defaults to one in `directory`.
        progress: Whether to print notes on stderr.
    """
    if validate and (gif or output_file or speed is not None):
        raise InputError("--validate writes nothing, so it takes no --gif, --speed or --out.")
    speed = _DEFAULT_SPEED if speed is None else speed
    if not (isinstance(speed, numbers.Real) and _MIN_SPEED <= float(speed) <= _MAX_SPEED):
        raise InputError(f"--speed should be from {_MIN_SPEED} to {_MAX_SPEED}, not {speed!r}.")
    directory, suffixes = (
        parse_path("directory", directory),
        (".gif",) if gif else (".html", ".gif"),
    )
    path = parse_optional_path("output_file", output_file) or directory / f"replay{suffixes[0]}"
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out {output_file}: should end in {' or '.join(suffixes)}.")
    if not validate:
        check_new_file(path)
    from combatrl.replays.loading import open_replay

    with StatusPrinter(progress).report_compilation():
        animation = open_replay(directory)
        if not validate:
            from combatrl.replays.gif import encode_gif
            from combatrl.reports.pages import render_player_page

            render = encode_gif if path.suffix.lower() == ".gif" else render_player_page
            create_file(path, render(animation, float(speed)))
    content = {
        "valid": True,
        "match": animation.title,
        "frames": len(animation.times),
        "ending": animation.ending,
        "file": None if validate else str(path),
    }
    return ReplayResult(content, directory)
