"""The context-free grammar that all dialects share: text to a Lark syntax tree."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from skerry.engine.errors import SkerryError
from skerry.engine.expressions.expression import MAX_SIZE, SIZE_LIMIT_MESSAGE
from skerry.engine.regressions.registry import GRAMMARS

MAX_TEXT_LENGTH = 2_000_000
MAX_TERMS = 2_000
TERM_LIMIT_MESSAGE = f"a statement has more terms than the limit of {MAX_TERMS:,}"
NAME_PATTERN = r"[^\W\d]\w*"


def _list_keywords(is_single_term: bool) -> str:
    return "|".join(
        grammar.keyword for grammar in GRAMMARS.values() if grammar.is_single_term == is_single_term
    )


_GRAMMAR = rf"""
    text: body ";"? | line (";" line)* ";"?
    line: NAME "=" body
    body: SINGLE_TERM_KEYWORD term -> statement
        | KEYWORD "(" (term ("," term)*)? ")" -> statement
        | term -> bare
    term: choice
    ?choice: disjunction | disjunction QUESTION choice ":" choice -> infix
    ?disjunction: conjunction | disjunction OR conjunction -> infix
    ?conjunction: comparison | conjunction AND comparison -> infix
    ?comparison: sum | sum COMPARISON sum -> infix
    ?sum: product | sum (PLUS | MINUS) product -> infix
    ?product: unary | product (TIMES | OVER) unary -> infix
    ?unary: power | MINUS unary -> negation | PLUS unary -> group
    ?power: atom | atom POWER unary -> infix
    ?atom: NUMBER -> number | (NAME | QUOTED) -> column | "(" choice ")" -> group
         | NAME "(" choice ("," choice)* ")" -> call
    QUESTION: "?"
    OR.2: /or\b|\|\|?/
    AND.2: /and\b|&&?/
    COMPARISON.2: /[<>]=?|[=!]=/
    PLUS: "+"
    MINUS: "-"
    TIMES: "*"
    OVER: "/"
    POWER.2: /\^|\*\*/
    SINGLE_TERM_KEYWORD.2: /({_list_keywords(is_single_term=True)})\b/
    KEYWORD.2: /({_list_keywords(is_single_term=False)})\b/
    NAME: /\$?{NAME_PATTERN}(\.{NAME_PATTERN})?/
    QUOTED: /"([^"\\\n]|\\.)*"|'[^'\n]*'|`[^`\n]*`/
    NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
    %ignore /\s+/
"""


@cache
def _build_parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", start="text")


def make_syntax_error(
    text: str, position: int, problem: str, error_class: type[SkerryError] = SkerryError
) -> SkerryError:
    """Return an error that states `problem` and marks the character at `position` in the formula `text`."""
    before, after = text[max(0, position - 40) : position], text[position : position + 30]
    excerpt = "".join(character if character.isprintable() else " " for character in before + after)
    return error_class(
        f"{problem} at position {position + 1} of the formula:\n  {excerpt}\n  {' ' * len(before)}^"
    )


def parse_syntax_tree(text: str) -> Any:
    """Return the syntax tree of `text`, or raise an error with the position of the first invalid token."""
    from lark import UnexpectedInput

    if not isinstance(text, str):
        raise SkerryError(f"a formula must be text, not {type(text).__name__}")
    if len(text) > MAX_TEXT_LENGTH:
        raise SkerryError(f"the formula has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}")
    try:
        parser = _build_parser().parse_interactive(text)
        _check_size_limits(text, parser.iter_parse())
        return parser.feed_eof()
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            raise make_syntax_error(text, len(text.rstrip()), "unexpected end") from None
        position = error.pos_in_stream or 0
        raise make_syntax_error(text, position, f"unexpected {str(token or text[position])[:30]!r}") from None


def _check_size_limits(text: str, lexemes: Iterable[Any]) -> None:
    """Consume `lexemes`, and stop as soon as a term or a statement must exceed its limit."""
    depth = term_length = comma_count = 0
    for lexeme in lexemes:
        depth += (lexeme == "(") - (lexeme == ")")
        term_length += lexeme != ")"
        if lexeme == ";" or (lexeme == "," and depth == 1):
            term_length, comma_count = 0, comma_count + 1
        comma_count *= depth > 0
        if term_length > 3 * MAX_SIZE:
            raise make_syntax_error(text, lexeme.start_pos, SIZE_LIMIT_MESSAGE)
        if comma_count > MAX_SIZE:
            raise make_syntax_error(text, lexeme.start_pos, TERM_LIMIT_MESSAGE)
