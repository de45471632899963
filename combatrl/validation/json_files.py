"""The JSON files that runs, policies, replays and results are stored in."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from combatrl.validation.errors import InputError, prefix_errors


def read_json(path: Path) -> dict[str, Any]:
    with _open_file(path) as file:
        return _parse_object(file.read())


def read_json_lines(
    path: Path, allow_partial_line: bool = False, tail_bytes: int | None = None
) -> Iterator[dict[str, Any]]:
    """With `allow_partial_line`, skip a last line that has no newline yet.

    With `tail_bytes`, read and number only the lines that start in that many bytes at the end.
    """
    with _open_file(path) as file:
        if tail_bytes and (size := path.stat().st_size) > tail_bytes:
            file.seek(size - tail_bytes - 1)
            file.readline()
        for line_number, line in enumerate(file, 1):
            if line.strip() and (line.endswith(b"\n") or not allow_partial_line):
                with prefix_errors(f"line {line_number}"):
                    content = _parse_object(line)
                yield content


def check_version(content: Mapping[str, Any], key: str, expected: object) -> None:
    if (actual := content.get(key)) != expected:
        raise InputError(f"{key} is {actual!r}. This release reads {expected!r}.")


def format_json(content: Any) -> str:
    return json.dumps(_replace_nan(content), indent=2, default=lambda array: array.tolist())


def _replace_nan(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_replace_nan, value))
    if isinstance(value, dict):
        return {key: _replace_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value


@contextmanager
def _open_file(path: Path) -> Iterator[IO[bytes]]:
    with prefix_errors(path):
        if not path.is_file():
            raise InputError("is missing.")
        with path.open("rb") as file:
            yield file


def _parse_object(text: bytes) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError("must contain a JSON object.")
    return content
