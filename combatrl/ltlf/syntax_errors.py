"""Syntax errors: the position at which parsing failed, and a suggested correction."""

import re

from combatrl.ltlf.formula import CONSTANTS, NAME
from combatrl.validation.errors import InputError

_CONTEXT_WIDTH = 60

# More permissive than the grammar's tokens, so that an unknown word or operator is one token.
_TOKEN = re.compile(r"\w+|<[-=]*>|[-=]+>|<[-=]+|[!=]=|\[!?\]|&&|\|\||/\\|\\/|\S")
_PREFIX = re.compile(r"[!~]|(WX|[XFG])+")
_LETTER_OPERATOR = re.compile(r"WX|[XFGUR]")
_ARROWS = ("->", "=>", "<->", "<=>")
_INFIXES = ("U", "R", "&", "&&", "|", "||", *_ARROWS)
#: What Spot accepts and the default dialect does not: a word with a capital, or one of these.
_SPOT_TOKEN = re.compile(
    r"\w*[A-Z]\w*|_\w*|xor|[01]|\[!?\]|<>|<?-->|/\\|\\/|[\^+*\".]"
    r"|[¬∧\u2228⊕→↔⇒⇔◇⋄□◻○◯Ⓧ]"
)
_SPOT_BOUNDS = re.compile(r"(?<=[FGX])\[\d")
#: An operator whose meaning depends on the dialect.
_NEXT = re.compile(r"(?<!\w)[FG]*X|[○◯Ⓧ]")
_SPOT_HINT = (
    "To read the formula as Spot does, set `dialect: spot` (--dialect spot, dialect='spot'). "
    "There a bare 'X' is the weak next, and 'X[!]' the strong one."
)

_ALTERNATIVE_SPELLINGS = {
    "!": "not \N{NOT SIGN}",
    "&": "and /\\ * , \N{LOGICAL AND}",
    "|": "or \\/ + \N{LOGICAL OR}",
    "->": "implies --> ==> \N{RIGHTWARDS ARROW} \N{RIGHTWARDS DOUBLE ARROW}",
    "<->": "iff = == <--> <==> \N{LEFT RIGHT ARROW} \N{LEFT RIGHT DOUBLE ARROW}",
    "X": "x next \N{WHITE CIRCLE} \N{LARGE CIRCLE}",
    "WX": "wx",
    "F": "f eventually finally <> \N{WHITE DIAMOND} \N{LOZENGE} \N{DIAMOND OPERATOR}",
    "G": "g always globally [] \N{WHITE SQUARE} \N{WHITE MEDIUM SQUARE}",
    "U": "u until",
    "R": "r release",
    "true": "1 \N{DOWN TACK}",
    "false": "0 \N{UP TACK}",
}
_CANONICAL_SPELLINGS = {
    spelling: canonical
    for canonical, spellings in _ALTERNATIVE_SPELLINGS.items()
    for spelling in spellings.split()
}
_HINTS = {
    "w": "there is no weak until. For 'a W b', write '(a U b) | G a'.",
    "v": "write 'R' for release, or '|' for or.",
    "m": "there is no strong release. For 'a M b', write 'b U (a & b)'.",
    **dict.fromkeys(("^", "!=", "xor"), "there is no exclusive or. Write '!(a <-> b)'."),
    **dict.fromkeys(("<-", "<="), "an implication points to the right, as in 'a -> b'."),
    **dict.fromkeys("[]}", "only round brackets group."),
    "{": "only round brackets group. In an objective, {p} and {o} stand for agents.",
    **dict.fromkeys("'\"", "atoms are written without quotes."),
    "-": "write '!' for not, '->' for implies, and '_' inside an atom.",
}


def make_syntax_error(text: str, position: int) -> InputError:
    """Return the error for a formula that is well formed up to the index `position`."""
    tokens = list(_TOKEN.finditer(text))
    preceding_tokens = [token for token in tokens if token.end() <= position]
    if len(preceding_tokens) < len(tokens):
        invalid_token = tokens[len(preceding_tokens)]
        position, reason = _explain_unexpected_token(invalid_token, preceding_tokens)
        if invalid_token[0] == "[!]" or _SPOT_BOUNDS.match(text, invalid_token.start()):
            reason = f"brackets after an operator are Spot's notation. {_SPOT_HINT}"
        elif _SPOT_TOKEN.fullmatch(invalid_token[0]) and not _is_operator(invalid_token[0]):
            # Respelling one token of a formula from Spot would turn its weak nexts into strong.
            if _NEXT.search(text):
                reason = f"{_quote_token(invalid_token[0])} is not valid in the default dialect."
            reason += f" {_SPOT_HINT}"
    elif not preceding_tokens:
        reason = "it is empty. Write one such as 'F goal'."
    elif _ends_operand(preceding_tokens[-1][0]):
        position, reason = (
            _find_unclosed_parentheses(preceding_tokens)[-1],
            "this '(' is never closed. Add a ')'.",
        )
    else:
        reason = f"an atom or '(' should follow {_quote_token(preceding_tokens[-1][0])}."
    return _create_error(text, position, reason)


def make_spot_syntax_error(text: str, position: int, expects_operand: bool) -> InputError:
    """Like `make_syntax_error`, for the `spot` dialect."""
    token = _TOKEN.search(text, position)
    if not text.strip():
        reason = "it is empty. Write one such as 'F goal'."
    elif re.search(r"\bWX\s*$", text[:position]):
        reason = "Spot reads 'WX' as an atom. With `dialect: spot`, the weak next is 'X'."
    elif token is None:
        reason = "an atom or '(' should follow." if expects_operand else "a ')' is missing."
    elif token[0] == ")" and not expects_operand:
        reason = "this ')' closes nothing. Remove it, or add a '('."
    else:
        expected = "an atom, '(' or one of ! X X[!] F G"
        if not expects_operand:
            expected = "one of U R W M & xor | -> <->"
        reason = f"with `dialect: spot`, expected {expected}; got {_quote_token(token[0])}."
    return _create_error(text, position, reason)


def _create_error(text: str, position: int, reason: str) -> InputError:
    location = f"column {position + 1}"
    if "\n" in text.strip():
        lines = text[:position].split("\n")
        location = f"column {len(lines[-1]) + 1} of line {len(lines)}"
    return InputError(f"bad formula at {location}: {reason}\n{_format_caret(text, position)}")


def _explain_unexpected_token(
    invalid_token: re.Match[str], preceding_tokens: list[re.Match[str]]
) -> tuple[int, str]:
    token, position = invalid_token[0], invalid_token.start()
    previous = preceding_tokens[-1][0] if preceding_tokens else ""
    after_operand = _ends_operand(previous)
    if not (token in ("(", ")") or NAME.fullmatch(token) or _is_operator(token)):
        return position, _explain_unknown_token(token, after_operand)
    if token == ")" and not _find_unclosed_parentheses(preceding_tokens):
        return position, "this ')' closes nothing. Remove it, or add a '('."
    if not after_operand:
        return position, f"an atom or '(' should come before {token!r}."
    if token in _INFIXES:
        return position, _explain_ambiguity(token, preceding_tokens)
    # Words such as `and` and `not` are valid atoms, so they are detected as a missing operator.
    if not _is_prefix_spelling(token) and (hint := _get_hint(token)):
        return position, hint
    if _is_prefix_spelling(previous) and (hint := _get_hint(previous)):
        return preceding_tokens[-1].start(), hint
    return position, f"an operator such as '&' should come before {_quote_token(token)}."


def _explain_unknown_token(token: str, after_operand: bool) -> str:
    # A single capital in operand position is more likely an atom than an operator.
    is_single_capital = len(token) == 1 and token.isupper() and not after_operand
    if not is_single_capital and (hint := _get_hint(token)):
        return hint
    if not re.match(r"\w", token):
        return f"{_quote_token(token)} is not an operator. Choices: ! X WX F G U R & | -> <->."
    if not NAME.fullmatch(token.lower()):
        return f"{_quote_token(token)} is not an atom: start with a-z, followed by a-z, 0-9 or '_'."
    hint = f"atoms and constants are lower case. Write {_quote_token(token.lower())}"
    has_other_capitals = re.search(r"[A-Z]", _LETTER_OPERATOR.sub("", token))
    if has_other_capitals or token.lower() in CONSTANTS:
        return f"{hint}."
    spaced = " ".join(_LETTER_OPERATOR.sub(r" \g<0> ", token).split())
    if re.fullmatch(r"[FGX]+[a-z]\d*", token):
        return f"put spaces around operators: {_quote_token(spaced)}."
    return f"{hint} if it is one atom, or put spaces around operators: {_quote_token(spaced)}."


def _get_hint(token: str) -> str | None:
    if canonical := _CANONICAL_SPELLINGS.get(token.lower()):
        return f"write {canonical!r} for {token!r}."
    return _HINTS.get(token.lower())


def _is_operator(token: str) -> bool:
    return token in _INFIXES or bool(_PREFIX.fullmatch(token))


def _is_prefix_spelling(token: str) -> bool:
    return bool(_PREFIX.fullmatch(_CANONICAL_SPELLINGS.get(token.lower(), "")))


def _explain_ambiguity(second: str, preceding_tokens: list[re.Match[str]]) -> str:
    first, depth = "R", 0
    if second in _ARROWS:
        for token in reversed(preceding_tokens):
            depth += (token[0] == ")") - (token[0] == "(")
            if depth == 0 and token[0] in _ARROWS:
                first = token[0]
                break
    return (
        f"tools disagree on what 'a {first} b {second} c' means. Add parentheses: "
        f"'(a {first} b) {second} c' or 'a {first} (b {second} c)'. {_SPOT_HINT}"
    )


def _ends_operand(token: str) -> bool:
    return token == ")" or bool(NAME.fullmatch(token))


def _find_unclosed_parentheses(tokens: list[re.Match[str]]) -> list[int]:
    positions = []
    for token in tokens:
        if token[0] == "(":
            positions.append(token.start())
        elif token[0] == ")":
            positions.pop()
    return positions


def _quote_token(token: str) -> str:
    return repr(token[:_CONTEXT_WIDTH])


def _format_caret(text: str, position: int) -> str:
    start = max(0, position - _CONTEXT_WIDTH)
    end = position + _CONTEXT_WIDTH
    left = ("..." if start else "") + text[start:position]
    right = text[position:end] + ("..." if end < len(text) else "")
    line = "".join(character if character.isprintable() else " " for character in left + right)
    return f"  {line}\n  {' ' * len(left)}^"
