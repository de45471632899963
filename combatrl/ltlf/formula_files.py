"""Files that hold one formula, as the public LTLf benchmarks do, or one reward machine."""

import os
import re
from pathlib import Path

from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.paths import read_bytes

_SUFFIX = re.compile(r"\.(ltlf?|spot|txt|rm)$", re.IGNORECASE)


def is_formula_path(argument: str) -> bool:
    """Return whether `argument` names a file. A bare word such as `a` is always a formula."""
    has_separator = "." in argument or os.sep in argument
    return bool(_SUFFIX.search(argument)) or (has_separator and os.path.exists(argument))


def read_text(path: Path) -> str:
    with prefix_errors(path):
        try:
            return read_bytes(path).decode("utf-8-sig").rstrip()
        except UnicodeDecodeError as error:
            raise InputError(f"not UTF-8 text: {error.reason} at byte {error.start}.") from None
