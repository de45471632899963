"""Converts a page to a Jupyter notebook."""

import json
import re
from typing import Any

#: Matches a code block, and the block after it that shows its output.
_BLOCK_PATTERN = re.compile(r"```(sh|python|yaml)\n(.*?)\n```(?:\n\n```text\n.*?```)?", re.S)


def convert_to_notebook(page: str) -> str:
    """Return the notebook's JSON. A YAML block must start with a comment that names its file."""
    cells = []
    parts = _BLOCK_PATTERN.split(page)
    for index in range(0, len(parts), 3):
        if text := parts[index].strip():
            cells.append(_create_cell("markdown", text))
        if block := parts[index + 1 : index + 3]:
            cells.append(
                _create_cell("code", _convert_block(*block), execution_count=None, outputs=[])
            )
    notebook = {
        "cells": cells,
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _convert_block(language: str, code: str) -> str:
    if language == "sh":
        return re.sub(r"(?m)^(?=\S)", "!", code)
    if language == "yaml":
        return "%%writefile " + code.removeprefix("# ")
    return code


def _create_cell(cell_type: str, source: str, **fields: Any) -> dict[str, Any]:
    return {"cell_type": cell_type, "metadata": {}, "source": source.splitlines(True), **fields}
