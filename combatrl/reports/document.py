"""The elements of a report. All text is unescaped, and each output format escapes it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from combatrl.replays.animation import Animation
from combatrl.reports.layout import FIGURES_DIRECTORY, TABLES_DIRECTORY

_FORMAT_NAMES = {"svg": "SVG", "pdf": "PDF", "csv": "CSV", "tex": "LaTeX"}


class NumericCell(NamedTuple):
    """A table cell that holds a number."""

    text: str
    #: The unrounded value under the key "", and related ones, such as "low", under their names.
    values: Mapping[str, float] = {}
    #: Lines of secondary text, such as a confidence interval.
    details: Sequence[str] = ()
    #: The interval's lower bound, the value and the upper bound, normalized to [0, 1].
    bar: tuple[float, ...] | None = None
    #: The intensity of the background, from 0 to 1.
    shade: float | None = None


Cell = str | NumericCell


class Table(NamedTuple):
    """The first cell of each row is its header. A table with no rows is omitted."""

    #: The stem of its files' names, which is unique in a report.
    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    #: The number of leading text columns that identify a row.
    key_count: int = 1

    @property
    def paths(self) -> dict[str, str]:
        return _get_paths(TABLES_DIRECTORY, self.name, tuple(_FORMAT_NAMES))


class Text(NamedTuple):
    text: str


class Code(NamedTuple):
    text: str
    #: sh, python, yaml or formula.
    language: str


class Definitions(NamedTuple):
    terms: Mapping[str, str]


class Figure(NamedTuple):
    #: The stem of its files' names, which is unique in a report.
    name: str
    caption: str
    #: Its content as svg, pdf and csv.
    files: Mapping[str, bytes]

    @property
    def paths(self) -> dict[str, str]:
        return _get_paths(FIGURES_DIRECTORY, self.name, (*self.files, "tex"))


class Gallery(NamedTuple):
    figures: Sequence[Figure]
    #: Whether its figures keep their natural size, and scroll if the page is narrower.
    is_wide: bool = False


class ReplayBlock(NamedTuple):
    caption: str
    animation: Animation
    #: Relative to the report's directory.
    directory: str


class Collapsible(NamedTuple):
    title: str
    blocks: Sequence[Any]
    is_open: bool = False


Block = Table | Text | Code | Definitions | Gallery | ReplayBlock | Collapsible


class Section(NamedTuple):
    """A section with no blocks is omitted."""

    title: str
    blocks: Sequence[Block]


class Report(NamedTuple):
    title: str
    verdict: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    #: Warnings, which are highlighted below the verdict.
    flags: Sequence[str] = ()


def _get_paths(directory: str, name: str, suffixes: Sequence[str]) -> dict[str, str]:
    """Return the paths of an element's files, relative to the report, by the format's name."""
    return {_FORMAT_NAMES[suffix]: f"{directory}/{name}.{suffix}" for suffix in suffixes}
