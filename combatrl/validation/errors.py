"""User-facing errors and warnings, and the matching of names to choices."""

import difflib
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MAX_LISTED_CHOICES = 12


class InputError(ValueError):
    """A file, key or argument is invalid. The command line shows it without a traceback."""


class RunError(RuntimeError):
    """A job failed on valid input. The command line shows it without a traceback."""


class SettingWarning(UserWarning):
    """The input is valid, but may not do what its author expects."""


def warn_no_effect(key: str, reason: str) -> None:
    warnings.warn(f"{key} has no effect: {reason}", SettingWarning, stacklevel=3)


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix any InputError raised inside with `location`, a file or a key."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def make_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> InputError:
    choice_by_casefold = {choice.casefold(): choice for choice in choices}
    lists_choices = len(choice_by_casefold) <= _MAX_LISTED_CHOICES
    nearest = difflib.get_close_matches(
        str(name).casefold(), choice_by_casefold, 1, 0.6 if lists_choices else 0.5
    )
    message = f"unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {choice_by_casefold[nearest[0]]!r}?"
    if lists_choices:
        message += f" Choices: {', '.join(choice_by_casefold.values()) or 'none'}."
    return InputError(message)


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores letter case and the Unicode normalization form."""
    return unicodedata.normalize("NFC", name.casefold())


def match_choice(kind: str, name: object, choices: Iterable[str]) -> str:
    """Return the choice that equals `name`, ignoring letter case and surrounding whitespace."""
    choices = list(choices)
    if name in choices:
        return str(name)
    matches = [
        choice for choice in choices if normalize_name(choice) == normalize_name(str(name).strip())
    ]
    if len(matches) != 1:
        raise make_unknown_name_error(kind, name, choices)
    return matches[0]
