"""The base classes of the results that the public functions return, and their exceptions."""

import html
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from combatrl.api.paths import (
    PathLike,
    check_new_file,
    check_report_directory,
    parse_optional_path,
    parse_path,
)
from combatrl.reports.layout import REPORT_PAGE_FILE
from combatrl.system.atomic_writes import create_file
from combatrl.validation.errors import RunError
from combatrl.validation.json_files import format_json

if TYPE_CHECKING:
    import pandas as pd

Content = dict[str, Any]


class Result(Mapping[str, Any]):
    """A read-only mapping of what a command prints with `--json`.

    `print(result)` shows the command's text output. Results can be pickled.
    """

    def __init__(self, content: Content) -> None:
        self._content = content

    def to_dict(self) -> Content:
        """Return a copy of what the command prints with `--json`."""
        return to_json_types(self._content)

    def __getitem__(self, key: str) -> Any:
        return to_json_types(self._content[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._content)

    def __len__(self) -> int:
        return len(self._content)

    def __repr__(self) -> str:
        return "\n".join(self._format_lines())

    @abstractmethod
    def _format_lines(self) -> Iterable[str]: ...


class ReportResult(Result):
    """A `Result` that has a table and a report, as those of evaluations and sweeps do."""

    def __init__(self, content: Content, report_writer: Callable[..., object]) -> None:
        """`report_writer(report=directory)` writes the report. It must be picklable."""
        super().__init__(content)
        self._report_writer, self._working_directory = report_writer, Path.cwd()

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the main table: a row for each metric, method, entrant, agent or candidate."""
        import pandas as pd

        return pd.DataFrame(self._build_rows())

    def write_report(self, directory: PathLike) -> Path:
        """Write the report of `--report directory`, and return the path of its report.html.

        An evaluation plays the same seeds again, so its runs must be unchanged. To play them only
        once, pass `report=directory` to the function that returned this result.
        """
        path = parse_path("directory", directory)
        absolute_path = path.absolute()
        # The arguments of `report_writer` may be relative paths.
        with chdir(self._working_directory):
            self._report_writer(report=absolute_path)
        return path / REPORT_PAGE_FILE

    def _repr_html_(self) -> str:
        return format_html(self._format_caption(), self.to_dataframe())

    def _format_caption(self) -> list[str]:
        return [self._content["verdict"], *self._content.get("notes", ())]

    @abstractmethod
    def _build_rows(self) -> list[dict[str, Any]]: ...


class EpisodeResult(ReportResult):
    """A result of seeded episodes.

    It keeps no per-episode rows, so `write_report` runs the same episodes again.
    """

    #: The name of its JSON file in an output directory or a report.
    FILE_NAME: ClassVar[str]

    @classmethod
    def parse_outputs(
        cls, output_directory: PathLike | None, report: PathLike | None
    ) -> tuple[Path | None, Path | None]:
        """Return the paths of the JSON file and of the report. Neither may replace a file.

        A report includes the JSON file, so that path is None if both name the same directory.
        """
        directory = parse_optional_path("output_directory", output_directory)
        if result_path := directory and directory / cls.FILE_NAME:
            check_new_file(result_path)
        if report_directory := parse_optional_path("report", report):
            check_report_directory(report_directory, cls.FILE_NAME)
            if directory and directory.resolve() == report_directory.resolve():
                result_path = None
        return result_path, report_directory


class TrainingInterrupted(KeyboardInterrupt):
    """A stop signal ended training after every trial was saved. `result` is the partial result."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class TrialsFailedError(RunError):
    """Trials failed. `result` has the outcome of every trial."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


def save_content(path: Path | None, content: Content) -> None:
    if path:
        create_file(path, format_json(content) + "\n")


def to_json_types(content: Any) -> Any:
    return json.loads(format_json(content))


def split_interval(interval: Any) -> dict[str, float | None]:
    """Return the `low` and `high` columns of a table."""
    return dict(zip(("low", "high"), interval or (None, None), strict=True))


def format_html(caption: Iterable[str], table: "pd.DataFrame") -> str:
    """Escape all text: names and formulas come from users' files."""
    paragraphs = "".join(f"<p>{html.escape(line)}</p>" for line in caption)
    return paragraphs + table.to_html(index=False, escape=True, na_rep="", border=0)
