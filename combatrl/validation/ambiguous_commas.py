"""Rejects a comma in YAML or JSON that may be a thousands separator or a decimal comma."""

import re
from itertools import pairwise

import yaml

from combatrl.validation.errors import InputError

_INTEGER = re.compile(r"[-+]?[0-9]+")
#: What can follow a decimal comma, as in `2,5e-4`, or a thousands separator, as in `1,500.5`.
_CONTINUATION = re.compile(r"[0-9]+([eE][-+]?[0-9]+)?|[0-9]{3}\.[0-9]*")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9][0-9]?(,[0-9]{3})+(\.[0-9]*)?")


def check_sequence_commas(node: yaml.SequenceNode) -> None:
    """Accept a list without spaces, such as `[64,64]`, unless its digits suggest one number."""
    pairs = list(pairwise(node.value))
    if not (node.flow_style and (candidates := [p for p in pairs if _may_be_one_number(*p)])):
        return
    has_spaced_comma = any(
        left.end_mark.line == right.start_mark.line and not _are_adjacent(left, right)
        for left, right in pairs
    )
    texts = [item.value if isinstance(item, yaml.ScalarNode) else "" for item in node.value]
    is_grouped = _GROUPED_NUMBER.fullmatch(",".join(texts)) and not all(
        map(_is_power_of_two, texts)
    )
    for left, right in candidates:
        has_leading_zero = re.match(r"0[0-9]", right.value)
        is_grouped_power = len(right.value) == 3 and _is_power_of_two(left.value + right.value)
        if has_spaced_comma or is_grouped or has_leading_zero or is_grouped_power:
            raise _create_error(left, right)


def check_mapping_commas(node: yaml.MappingNode) -> None:
    """YAML reads `{lr: 0,5}` as `{lr: 0, 5: null}`."""
    for (_, left), (right, value) in pairwise(node.value):
        if node.flow_style and value.value == "" and _may_be_one_number(left, right):
            raise _create_error(left, right)


def _are_adjacent(left: yaml.Node, right: yaml.Node) -> bool:
    return right.start_mark.index == left.end_mark.index + 1


def _may_be_one_number(left: yaml.Node, right: yaml.Node) -> bool:
    return bool(
        all(isinstance(node, yaml.ScalarNode) and not node.style for node in (left, right))
        and _are_adjacent(left, right)
        and _INTEGER.fullmatch(left.value)
        and _CONTINUATION.fullmatch(right.value)
    )


def _is_power_of_two(text: str) -> bool:
    return text.isdecimal() and int(text).bit_count() == 1


def _create_error(left: yaml.Node, right: yaml.Node) -> InputError:
    first, second = left.value, right.value
    numbers = [first + second] * bool(
        re.fullmatch(r"[1-9][0-9]*,[0-9]{3}(\..*)?", f"{first.lstrip('+-')},{second}")
    )
    numbers += [f"{first}.{second}"] * ("." not in second)
    return InputError(
        f"line {left.start_mark.line + 1}: the comma in {first},{second} is ambiguous. "
        f"Write {' or '.join(numbers or [first + second])} for one number. "
        "For separate values, put a space after every comma."
    )
