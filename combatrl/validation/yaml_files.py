"""A strict YAML dialect: `3e-4` is a number, `010` is ten, and a repeated key is an error."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from combatrl.validation.ambiguous_commas import check_mapping_commas, check_sequence_commas
from combatrl.validation.errors import InputError, prefix_errors
from combatrl.validation.paths import read_bytes

MAX_VALUES, MAX_CHARACTERS = 200_000, 10_000_000

_QUOTING_ADVICE = "put text that starts with !, * or {p} in quotes."
_NEEDS_QUOTES = re.compile(r"(^|[:,\[{-])\s*(!|\*|\{[po]\})|[\[{].*\{[po]\}")
_SPOT_BRACKETS = re.compile(r"X\[!\]|\[\]\s*[\w(!<]")
_TRAILING_TABS = re.compile(r"\t[ \t]*(?=[\r\n\0#])")
#: Their values begin with #, which YAML takes for a comment.
_HASH_VALUE_KEYS, _COMMENT = ("map", "rows", "colour"), re.compile(r"\s*(#[^\r\n\0]{0,20})")
PYTHON_OBJECT_PREFIX = "Python object: "
_TAG = "tag:yaml.org,2002:"
_VALUE_TAGS = {_TAG + name for name in ("int", "float", "bool", "null")}
_INT = re.compile(r"[-+]?\d[\d_]*$", re.ASCII)
_FLOAT = re.compile(
    r"[-+]?((\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?|\.inf)$|\.nan$", re.ASCII | re.IGNORECASE
)


class _Loader(yaml.SafeLoader):
    def scan_to_next_token(self) -> None:
        """Skip tabs at the end of a line, which PyYAML rejects."""
        super().scan_to_next_token()
        while tabs := _TRAILING_TABS.match(self.buffer, self.pointer):
            self.forward(len(tabs[0]))
            super().scan_to_next_token()

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if message := _describe_misread_scalar(event, getattr(index, "value", None), self.buffer):
            raise InputError(f"line {event.start_mark.line + 1}: {message}")
        return super().compose_node(parent, index)

    def compose_sequence_node(self, anchor: Any) -> yaml.SequenceNode:
        node = super().compose_sequence_node(anchor)
        check_sequence_commas(node)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        check_mapping_commas(node)
        first_keys: dict[Hashable, yaml.ScalarNode] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                # Different texts can have equal values, as 01, 1.0 and 1 do.
                value = self.construct_object(key) if key.tag in _VALUE_TAGS else key.value
                identities = key.value, value, str(value)
                if first := next(filter(None, map(first_keys.get, identities)), None):
                    spelling = f" as {first.value!r}" * (first.value != key.value)
                    raise InputError(
                        f"line {key.start_mark.line + 1}: the key {key.value!r} is repeated "
                        f"(first on line {first.start_mark.line + 1}{spelling})."
                    )
                first_keys |= dict.fromkeys(identities, key)
        return node


class _LimitedLoader(_Loader):
    _num_nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._num_nodes += 1
        _check_size(self._num_nodes, 0)
        return super().compose_node(parent, index)

    def construct_document(self, node: yaml.Node) -> Any:
        _check_expanded_size(node)
        return super().construct_document(node)


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `_Loader` would read as numbers."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_undefined(self, data: Any) -> Any:
        """An object from a Python file is written by its name alone."""
        name = getattr(data, "__qualname__", type(data).__qualname__)
        return self.represent_str(f"{PYTHON_OBJECT_PREFIX}{name}")


_Dumper.add_representer(None, _Dumper.represent_undefined)
_Dumper.add_representer(set, lambda dumper, items: dumper.represent_list(sorted(items)))


_Loader.yaml_implicit_resolvers = {
    first_character: [
        (tag, pattern)
        for tag, pattern in resolvers
        if tag[len(_TAG) :] in ("bool", "null", "merge")
    ]
    for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _yaml_class in (_Loader, _Dumper):
    _yaml_class.add_implicit_resolver(_TAG + "int", _INT, "-+0123456789")
    _yaml_class.add_implicit_resolver(_TAG + "float", _FLOAT, "-+.0123456789")
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))


def _describe_misread_scalar(event: Any, key: object, text: str) -> str | None:
    """Return an error message if `event` is valid YAML that its author would not intend."""
    if (getattr(event, "tag", None) or "").startswith("!"):
        # YAML would drop a lone `!`, which negates a formula.
        return _QUOTING_ADVICE
    if getattr(event, "value", None) is None or event.style:
        return None
    start = event.start_mark.pointer
    if not event.value and key in _HASH_VALUE_KEYS and (comment := _COMMENT.match(text, start)):
        return (
            f"YAML reads {comment[1]} as a comment. Put such text in quotes, or write | after "
            "the key above a map's rows."
        )
    return None


def _check_expanded_size(root: yaml.Node) -> None:
    """Aliases can make a small file expand to billions of values, or contain itself."""
    pending, value_count, character_count = [root], 1, 0
    while pending:
        node = pending.pop()
        if isinstance(node, yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [part for pair in node.value for part in pair] if is_mapping else node.value
            pending += children
            value_count += len(children)
        else:
            character_count += len(node.value)
        _check_size(value_count, character_count)


def _check_size(value_count: int, character_count: int) -> None:
    if value_count > MAX_VALUES or character_count > MAX_CHARACTERS:
        raise InputError(
            f"holds more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters once aliases "
            "are expanded."
        )


def parse_yaml(text: str | bytes, limit_size: bool = True) -> Any:
    """Pass `limit_size=False` for text that CombatRL wrote, to skip the size limits."""
    try:
        return yaml.load(text, _LimitedLoader if limit_size else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        snippet = error.problem_mark and error.problem_mark.get_snippet(max_length=200)
        hint = f" To fix it, {_QUOTING_ADVICE}" if _NEEDS_QUOTES.search(snippet or "") else ""
        if _SPOT_BRACKETS.search(snippet or ""):
            hint = " Put a formula that holds [] or X[!] in quotes."
        if mark := error.problem_mark:
            lines = (mark.buffer or "").splitlines()[: mark.line + 1]
            for line_number in [
                index for index, source_line in enumerate(lines, 1) if "\xa0" in source_line
            ][-1:]:
                hint += f" Line {line_number} has a no-break space, which is not YAML whitespace."
        raise InputError(f"{line}not valid YAML: {problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":
            code_point = f"U+{error.character:04X}"
            raise InputError(
                f"holds the control character {code_point}, at {error.position}."
            ) from None
        raise InputError(f"not UTF-8 text: {error.reason} at byte {error.position}.") from None
    except RecursionError:
        raise InputError("is nested too deeply.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"not valid YAML: {error}") from None
    except (AttributeError, LookupError, OverflowError, TypeError):
        raise InputError("not valid YAML: a value does not match its tag or escape.") from None


def read_yaml(path: Path, limit_size: bool = True) -> dict[str, Any]:
    with prefix_errors(path):
        content = parse_yaml(read_bytes(path) if limit_size else path.read_bytes(), limit_size)
        if not isinstance(content, dict):
            raise InputError("must contain a mapping (`key: value`).")
    return content


def format_yaml(content: Any) -> str:
    return yaml.dump(content, None, _Dumper, sort_keys=False, allow_unicode=True)
