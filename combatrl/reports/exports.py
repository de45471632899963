"""Converts a report's tables and figures to CSV and LaTeX. Users' text stays text in both."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from combatrl.reports.document import Cell, Figure, NumericCell, Table
from combatrl.reports.tables import escape_csv_cell

#: Besides the row header, this many columns fit one column of a two-column paper.
_MAX_VALUE_COLUMNS = 3
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "{}$&#%_"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "-": "-{}",
}


class TablePart(NamedTuple):
    """Some columns of a table, which fit one column of a paper."""

    #: The header and then the body.
    rows: list[list[Cell]]
    #: The width of each column, as a fraction of the line.
    column_fractions: list[float]
    is_numeric: list[bool]


def split_table(table: Table) -> Iterator[TablePart]:
    """Split `table` by column. Each part repeats the key columns, joined into one."""
    all_rows = [table.header, *table.rows]
    keys = [", ".join(map(str, row[: table.key_count])) for row in all_rows]
    value_count = len(table.header) - table.key_count
    size = math.ceil(value_count / math.ceil(value_count / _MAX_VALUE_COLUMNS))
    for start in range(table.key_count, len(table.header), size):
        rows = [[key, *row[start : start + size]] for key, row in zip(keys, all_rows, strict=True)]
        count = len(rows[0]) - 1
        fraction = 0.225 if count == _MAX_VALUE_COLUMNS else 0.3
        is_numeric = [isinstance(cell, NumericCell) for cell in rows[1]]
        yield TablePart(rows, [1 - fraction * count, *[fraction] * count], is_numeric)


def list_cell_lines(cell: Cell) -> list[str]:
    """Return the text of `cell` and then its details, with an interval as `[low, high]`."""
    if isinstance(cell, str):
        return [cell]
    return [cell.text, *(re.sub(r"^(\S+?)%? to (\S+?)%?$", r"[\1, \2]", d) for d in cell.details)]


def replace_control_characters(text: str) -> str:
    """XML and LaTeX do not allow them."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """The columns are the union of the rows' keys."""
    rows = list(rows)
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return _write_csv([keys, *([row.get(key) for key in keys] for row in rows)])


def format_table_csv(table: Table) -> str:
    """Write unrounded values, with a further column for each bound of an interval."""
    columns: list[list[Any]] = []
    for title, cells in zip(table.header, zip(*table.rows, strict=True), strict=True):
        values = [{"": cell} if isinstance(cell, str) else cell.values for cell in cells]
        for key in dict.fromkeys(["", *(key for value in values for key in value)]):
            columns.append([f"{title} ({key})" if key else title, *(v.get(key) for v in values)])
    return _write_csv(zip(*columns, strict=True))


def format_table_latex(table: Table) -> str:
    """Return `tabular`s as wide as the line. A wide table is split into several, by column."""
    lines = [
        r"% Needs \usepackage{booktabs}.",
        f"% {escape_latex(table.caption)}",
        r"\begingroup\footnotesize\setlength{\tabcolsep}{3pt}",
    ]
    for part in split_table(table):
        widths = "".join(
            rf"p{{\dimexpr {fraction:.3f}\linewidth-6pt\relax}}"
            for fraction in part.column_fractions
        )
        header, *rows = (_format_latex_row(row, part.is_numeric) for row in part.rows)
        lines += [rf"\noindent\begin{{tabular}}{{{widths}}}", r"\toprule", header, r"\midrule"]
        lines += [
            "\n\\addlinespace[2pt]\n".join(rows),
            r"\bottomrule",
            r"\end{tabular}\par\medskip",
        ]
    return "\n".join([*lines, r"\endgroup", ""])


def format_figure_latex(figure: Figure, pdf_path: str) -> str:
    lines = [
        r"% Needs \usepackage{graphicx}. The path is relative to the report's directory.",
        r"\begin{figure}",
        rf"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]{{{pdf_path}}}",
        rf"\caption{{{escape_latex(figure.caption)}}}",
        r"\end{figure}",
    ]
    return "\n".join([*lines, ""])


def escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(c, c) for c in replace_control_characters(text))


def _format_latex_row(cells: Sequence[Cell], is_numeric: Sequence[bool]) -> str:
    # `\hspace` lets TeX hyphenate a cell's first word, and keeps `[` from being an argument.
    texts = (
        (r"\raggedleft" if is_right else r"\raggedright") + rf"\hspace{{0pt}}{_format_cell(cell)}"
        for cell, is_right in zip(cells, is_numeric, strict=True)
    )
    return " & ".join(texts) + r" \tabularnewline"


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, str):
        # A path or an identifier has no space at which to break.
        return r"\allowbreak{}".join(map(escape_latex, re.split(r"(?<=[/_:=])(?=\w)", cell)))
    text, *details = (
        re.sub(r"-\{\}(?=\d)", "$-$", escape_latex(line)) for line in list_cell_lines(cell)
    )
    return text + "".join(rf"\par{{\scriptsize {detail}}}" for detail in details)


def _write_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        ["" if value != value else escape_csv_cell(value) for value in row] for row in rows
    )
    return text.getvalue()
