"""Streams table rows to CSV and JSON Lines files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.csv

from combatrl.evaluation.tables import TableName
from combatrl.reports.layout import CSV_FILES, EPISODES_JSONL_FILE

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_ROWS_PER_CHUNK = 10_000


def append_rows(directory: Path, table_name: str, content: Any) -> None:
    """Append `content` to a table in `directory`. Its columns must match the earlier rows'."""
    rows = pd.DataFrame(content)
    for start in range(0, len(rows), _ROWS_PER_CHUNK):
        chunk = rows[start : start + _ROWS_PER_CHUNK]
        with (directory / CSV_FILES[table_name]).open("ab") as file:
            options = pyarrow.csv.WriteOptions(include_header=not file.tell())
            pyarrow.csv.write_csv(_to_escaped_table(chunk), file, options)
        if table_name == TableName.EPISODES:
            with (directory / EPISODES_JSONL_FILE).open("ab") as file:
                file.write(_encode_json_lines(chunk))


def escape_csv_cell(value: Any) -> Any:
    """Prefix a string such as `=1+1` with a quote, so that a spreadsheet does not execute it."""
    if not (isinstance(value, str) and value.startswith(_FORMULA_PREFIXES)):
        return value
    try:
        float(value)
    except ValueError:
        return f"'{value}"
    return value


def _to_escaped_table(rows: pd.DataFrame) -> pyarrow.Table:
    columns = []
    for _, values in rows.items():
        if pd.api.types.is_bool_dtype(values):
            values = values.astype("int8")
        elif not pd.api.types.is_numeric_dtype(values):
            values = _convert_labels(values, lambda label: str(escape_csv_cell(label)))
        columns.append(pyarrow.array(values, from_pandas=True))
    return pyarrow.table(columns, names=[str(escape_csv_cell(name)) for name in rows.columns])


def _encode_json_lines(rows: pd.DataFrame) -> bytes:
    """Unlike `DataFrame.to_json`, Arrow releases the GIL, and writes every digit of a float."""
    parts: list[Any] = []
    for name, values in rows.items():
        if pd.api.types.is_numeric_dtype(values):
            numbers = values.to_numpy()
            texts = pyarrow.array(numbers, mask=~np.isfinite(numbers)).cast(pyarrow.string())
        else:
            texts = _convert_labels(
                values, lambda label: json.dumps(label, default=np.generic.item)
            )
        parts += [f"{',' if parts else '{'}{json.dumps(name)}:", texts]
    lines = pyarrow.compute.binary_join_element_wise(
        *parts, "}\n", "", null_handling="replace", null_replacement="null"
    )
    return "".join(lines.to_pylist()).encode()


def _convert_labels(values: pd.Series, convert: Callable[[Any], str]) -> pyarrow.Array:
    """Call `convert` once for each distinct value. A missing value becomes null."""
    codes, labels = pd.factorize(values)
    texts = pyarrow.array(list(map(convert, labels)), pyarrow.string())
    return texts.take(pyarrow.array(codes, mask=codes < 0))
