import random

import pytest

from combatrl import InputError
from combatrl.ltlf.syntax import parse_formula


def get_error_message(text):
    with pytest.raises(InputError) as caught:
        parse_formula(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("!a U X b & c | d -> e", "((((!a) U (X b)) & c) | d) -> e"),
        ("a U b U c", "a U (b U c)"),
        ("a U b R c R d", "a U (b R (c R d))"),
        ("a <-> b -> c", "a <-> (b -> c)"),
        ("~a && b || c => d", "!a & b | c -> d"),
        ("a <=> b", "a <-> b"),
        ("GF a", "G(F(a))"),
        ("XWX!a", "X(WX(!a))"),
        ("\ta\n&b ", "a & b"),
        ("(a)U(b)", "a U b"),
    ],
)
def test_precedence_and_alternative_spellings(text, expected):
    assert parse_formula(text) == parse_formula(expected)


def test_atoms_are_ordered_by_first_appearance_and_may_have_constant_prefixes():
    assert parse_formula("last_1 U (true | a) & lastly & last & a")[1] == ("last_1", "a", "lastly")


@pytest.mark.parametrize(
    ("text", "column", "hint"),
    [
        ("a -> b -> c", 8, "parentheses: '(a -> b) -> c' or 'a -> (b -> c)'"),
        ("a <-> b <-> c", 9, "parentheses: '(a <-> b) <-> c' or"),
        ("a -> (b <-> d) <-> c", 16, "parentheses: '(a -> b) <-> c' or"),
        ("a U b R !c U d", 12, "parentheses: '(a R b) U c' or"),
        ("", 1, "empty"),
        (" \n", 1, "empty"),
        ("F(a & (b | c)", 2, "never closed"),
        ("F a)", 4, "closes nothing"),
        ("a & ", 4, "should follow '&'"),
        ("a & | b", 5, "an atom or '(' should come before '|'"),
        ("a b", 3, "an operator such as '&'"),
        ("a F b", 3, "an operator such as '&'"),
        ("GFa", 1, "'G F a'"),
        ("aUb", 1, "'a U b'"),
        ("F Goal", 3, "Write 'goal'"),
        ("F A", 3, "Write 'a'."),
        ("FALSE", 1, "Write 'false'."),
        ("F 2nd", 3, "start with a-z"),
        ("a W b", 3, "'(a U b) | G a'"),
        ("a V b", 3, "write 'R' for release"),
        ("a != b", 3, "'!(a <-> b)'"),
        ("a and b", 3, "write '&' for 'and'"),
        ("a OR b", 3, "write '|' for 'OR'"),
        ("a & not b", 5, "write '!' for 'not'"),
        ("always(a)", 1, "write 'G' for 'always'"),
        ("[] a", 1, "write 'G' for '[]'"),
        ("<>a", 1, "write 'F' for '<>'"),
        ("a \N{LOGICAL AND} b", 3, "write '&' for"),
        ("X[!] a", 2, "`dialect: spot`"),
        ("G[a]", 2, "round brackets"),
        ("F low-battery", 6, "'_' inside an atom"),
        ("a $ b", 3, "'$' is not an operator"),
    ],
)
def test_syntax_error_has_column_and_hint(text, column, hint):
    message = get_error_message(text)
    assert f"column {column}:" in message
    assert hint in message


def test_caret_marks_the_error_position():
    assert get_error_message("F a &\n\t& b").splitlines()[1:] == ["  F a &  & b", "         ^"]


def test_long_formula_is_truncated_around_the_error():
    reason, excerpt, caret = get_error_message("a & " * 500 + "?" + " & a" * 500).splitlines()
    assert "column 2001" in reason
    assert len(excerpt) < 140
    assert excerpt[caret.index("^")] == "?"


def test_non_string_formula_raises():
    assert "should be text" in get_error_message(None)


def test_random_tokens_parse_or_raise_with_a_column():
    rng = random.Random(0)
    tokens = [*"ab()!&|<->=[]XFGUWR é_1~\n", "->", "<->", " a ", " U ", " R ", "not "]
    error_messages = []
    for _ in range(2000):
        try:
            parse_formula("".join(rng.choices(tokens, k=rng.randint(0, 7))))
        except InputError as error:
            error_messages.append(str(error))
    assert error_messages
    assert all("at column" in message for message in error_messages)
