import json
from pathlib import Path

import pytest

from combatrl import InputError
from combatrl.validation.errors import match_choice
from combatrl.validation.paths import find_file
from combatrl.validation.yaml_files import format_yaml, read_yaml


def write_and_read(content):
    Path("f.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_yaml(Path("f.yaml"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[
            ("3e-4", 0.0003),
            ("1e6", 1e6),
            ("1E+3", 1000.0),
            ("1_000", 1000),
            ("010", 10),
            ("-.5", -0.5),
        ],
        *[
            ("1:30", "1:30"),
            ("2027-01-02", "2027-01-02"),
            ("True", True),
            ("~", None),
            ("'7'", "7"),
        ],
    ],
)
def test_scalar_types_are_resolved(text, expected):
    actual = write_and_read(f"key: {text}")["key"]
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(encoding):
    assert write_and_read("name: Zoë  \r\nlist: [1]\r\n".encode(encoding)) == {
        "name": "Zoë",
        "list": [1],
    }


def test_merge_key_can_be_overridden():
    assert write_and_read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a:\n  b: 1\n  c: 2\n  b: 3", r"line 4: the key 'b' is repeated \(first on line 2\)"),
        ("a: 1\n\tb: 2", "line 2: not valid YAML"),
        ("name: Zoë".encode("cp1252"), "not UTF-8"),
        ("", "key: value"),
        ("a: !!python/name:os.system", "not valid YAML"),
        (ALIAS_BOMB, "aliases"),
        ("a: &a [*a]", "aliases"),
        ("a: " + "[" * 2000, "nested too deeply"),
        ("#" * 2_000_000, "larger than"),
        ('1: a\n"1": b', r"line 2: the key '1' is repeated \(first on line 1\)"),
        ('01: a\n"1": b', r"the key '1' is repeated \(first on line 1 as '01'\)"),
        ("1.1: a\n1.10: b", r"the key '1.10' is repeated \(first on line 1 as '1.1'\)"),
        ("yes: a\non: b", r"the key 'on' is repeated \(first on line 1 as 'yes'\)"),
    ],
    ids=range(13),
)
def test_invalid_file_error_names_file(content, message):
    with pytest.raises(InputError, match=rf"^f\.yaml: .*{message}"):
        write_and_read(content)


def test_format_yaml_round_trips():
    content = {"text": ["1e6", "010", "08", "no", "é"], "numbers": [4e-05, 1e22, 10]}
    Path("f.yaml").write_text(format_yaml(content), "utf-8")
    assert read_yaml(Path("f.yaml")) == content


@pytest.mark.parametrize(
    "line", ["a: ! F b", "a: !b U c", "a: {p}_b U c", "*: F b", "a: {b: F({p}_c)}"]
)
def test_unquoted_formula_is_rejected(line):
    with pytest.raises(InputError, match=r"line 1: .*in quotes"):
        write_and_read(line)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("map:\r\n  #####\r\n  #P.A#\r\nseed: 1", "line 1: YAML reads ##### as a comment"),
        ("a: 1\ncolour: #ff3c3c", "line 2: YAML reads #ff3c3c as a comment"),
        ("map:\n  # P #", "reads # P # as a comment"),
        ("sizes: [1,024, 1,024]", "Write 1024"),
        ("a: 1\nb:\xa02\nc: 3", "Line 2 has a no-break space"),
        ("a: 1\x1a", "control character U.001A"),
        ("a: !!bool x", "not valid YAML"),
        ('a: "\\UFFFFFFFF"', "not valid YAML"),
        (f"a: [&s {'x' * 100_000}{', *s' * 101}]", "10,000,000 characters"),
    ],
    ids=range(9),
)
def test_misleading_syntax_is_rejected_with_cause(content, message):
    with pytest.raises(InputError, match=message):
        write_and_read(content)


def test_comments_and_trailing_tabs_are_ignored():
    text = "a:\n  #TODO\nc: 1\t\nd: [64,64,100]\t# wide\ne: # none\nf: x\t"
    assert write_and_read(text) == {"a": None, "c": 1, "d": [64, 64, 100], "e": None, "f": "x"}


def test_names_match_across_unicode_normalization_forms():
    Path("ruse\u0301.yaml").write_text("a: 1")
    assert read_yaml(find_file("rus\xe9.yaml")) == {"a": 1}
    assert match_choice("name", "RUS\xc9", ["ruse\u0301"]) == "ruse\u0301"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[16,384]", "16,384 is ambiguous. Write 16384 or 16.384"),
        ("[0,5, 1]", "0,5 is ambiguous. Write 0.5 for"),
        ("[1,500]", "Write 1500 or"),
        ("[262,144]", "Write 262144 or"),
        ("[16,384,32,768]", "Write 16384 or"),
        ("[0,0003]", "Write 0.0003 for"),
        ("[1e-3, 2,5e-4]", "Write 2.5e-4 for"),
        ("[[0, 0.1], [500,250, 0]]", "Write 500250 or"),
        ("[-1,500.5]", "Write -1500.5 for"),
        ("{steps: 16,384}", "Write 16384 or"),
    ],
)
def test_ambiguous_comma_is_rejected(text, advice):
    with pytest.raises(InputError, match=rf"^f\.yaml: line 2: the comma in .*{advice}"):
        write_and_read(f"seed: 1\nkey: {text}")


@pytest.mark.parametrize(
    "text",
    [
        *("[64,64]", "[256,256]", "[64,128]", "[400,300]", "[512,256,128]", "[0,1,2]", "[0,100]"),
        *("[[0,0.001],[1000,0]]", "[[0,0.001], [1000,0]]", "[0.1,0.2, 0.3]", "[1,2,\n 3,4]"),
        *('["16","384"]', '{"a":16,"384":null}', "[16, 384]"),
    ],
)
def test_compact_json_keeps_its_values(text):
    assert write_and_read(f"key: {text}")["key"] == json.loads(text)


@pytest.mark.parametrize("text", ["[] (a -> <> b)", "{player_0: X[!] a}"])
def test_spot_brackets_need_quotes(text):
    with pytest.raises(InputError, match=r"holds \[\] or X\[!\] in quotes"):
        write_and_read(f"objective: {text}")
