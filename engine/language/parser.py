"""Syntax trees to expressions, statements and assignments over a table's columns."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from skerry.engine.errors import SkerryError, suggest_name
from skerry.engine.expressions.expression import (
    Expression,
    Token,
    build_expression,
    check_parameters,
    make_variable,
    parse_token,
)
from skerry.engine.expressions.opcodes import CODES, CONSTANT, VARIABLE, get_operator
from skerry.engine.language.dialects import NATIVE, Dialect
from skerry.engine.language.syntax import MAX_TERMS, TERM_LIMIT_MESSAGE, make_syntax_error, parse_syntax_tree
from skerry.engine.panel_operators.registry import PanelOperator
from skerry.engine.regressions.registry import GRAMMARS_BY_KEYWORD

XTIME = "xtime"


class UnknownColumnError(SkerryError):
    """A formula reads a column that the table lacks."""


@dataclass(frozen=True)
class Wff:
    """A well-formed formula: one statement over terms."""

    grammar: str
    terms: tuple[Expression, ...]


class Assignment(NamedTuple):
    """A line at the text offset `position`, with a statement or one term. Earlier lines are columns."""

    position: int
    grammar: str | None
    terms: tuple[Expression, ...]


class _SyntaxTreeConverter:
    """Converts the syntax trees of one `text`. `column_indices` maps each accepted name to its column."""

    def __init__(
        self, text: str, names: Sequence[str], column_indices: dict[str, int], dialect: Dialect
    ) -> None:
        self.text, self.names, self.column_indices, self.dialect = text, names, column_indices, dialect

    def convert_body(self, body: Any) -> tuple[str | None, tuple[Expression, ...]]:
        """Return the grammar, which is None for a bare term, and the terms."""
        if body.data != "statement":
            return None, (self.convert_term(body.children[0]),)
        keyword, *terms = body.children
        grammar = GRAMMARS_BY_KEYWORD[keyword].name
        if not terms and grammar != "svm":
            raise make_syntax_error(self.text, keyword.start_pos, f"{keyword} needs at least one term")
        if len(terms or self.names) > MAX_TERMS:
            raise make_syntax_error(self.text, keyword.start_pos, TERM_LIMIT_MESSAGE)
        if terms:
            return grammar, tuple(map(self.convert_term, terms))
        xtime_first = sorted(range(len(self.names)), key=lambda index: self.names[index] != XTIME)
        return grammar, tuple(map(make_variable, xtime_first))

    def convert_assignments(self, trees: list[Any]) -> list[Assignment]:
        assignments: list[Assignment] = []
        for label, body in (tree.children for tree in trees):
            if label in self.column_indices:
                raise make_syntax_error(
                    self.text, label.start_pos, f"{label[:60]!r} already names a column or a line"
                )
            assignments.append(Assignment(label.start_pos, *self.convert_body(body)))
            self.column_indices[str(label)] = len(self.names) + len(assignments) - 1
        return assignments

    def convert_term(self, term: Any) -> Expression:
        """Emit the tokens from the root down, without recursion."""
        reversed_tokens: list[Token] = []
        pending = list(term.children)
        while pending:
            node = pending.pop()
            operands = [child for child in node.children if not isinstance(child, str)]
            if node.data != "group":
                lexeme = next(child for child in node.children if isinstance(child, str))
                try:
                    reversed_tokens += reversed(self._convert_node(node, lexeme, operands))
                except ValueError as error:
                    error_class = UnknownColumnError if isinstance(error, UnknownColumnError) else SkerryError
                    raise make_syntax_error(self.text, lexeme.start_pos, str(error), error_class) from None  # type: ignore[attr-defined]
            pending += operands
        return build_expression(reversed_tokens[::-1])

    def _convert_node(self, node: Any, lexeme: Any, operands: list[Any]) -> list[Token]:
        """Return the tokens that follow those of `operands`, and remove the operands that they absorb."""
        match node.data:
            case "column":
                return self._convert_column(lexeme)
            case "negation" if operands[0].data != "number":
                return [(CODES["neg"], 0)]
            case "number" | "negation":
                operands.clear()
                return [(CONSTANT, _read_number(node))]
            case "infix" if lexeme not in self.dialect.infix:
                hint = "a power is written expt(a, b)" if lexeme.type == "POWER" else "it needs a dialect"
                raise ValueError(f"unexpected {str(lexeme)!r} ({hint})")
            case "infix":
                return [parse_token(self.dialect.infix[lexeme])]
            case _:
                return self._convert_call(str(lexeme), operands)

    def _convert_call(self, written_name: str, operands: list[Any]) -> list[Token]:
        dialect = self.dialect
        name = written_name.lower() if dialect.ignores_case else written_name
        if name not in dialect.functions:
            hint = suggest_name(name[:60], [*dialect.functions, *GRAMMARS_BY_KEYWORD])
            raise ValueError(f"unknown function {written_name[:60]!r} ({hint})")
        is_rolling = name in dialect.rolling_functions and not math.isnan(_read_number(operands[-1]))
        postfix = (dialect.rolling_functions if is_rolling else dialect.functions)[name]
        (code, window), *suffix = map(parse_token, postfix.split())
        operator = get_operator(code)
        argument_count = operator.arity + (isinstance(operator, PanelOperator) and operator.has_window)
        if len(operands) != argument_count:
            raise ValueError(
                f"{written_name} takes {argument_count} argument{'s' * (argument_count > 1)}, "
                f"not {len(operands)},"
            )
        if isinstance(operator, PanelOperator) and operator.has_window:
            if math.isnan(window := _read_number(operands.pop(operator.window_position))):
                raise ValueError(f"the window of {written_name} must be an integer literal")
            window = math.floor(window) if dialect.floors_windows else window
            check_parameters(operator, window, (CONSTANT, _read_number(operands[-1])))
        return [(code, abs(window)), *suffix]

    def _convert_column(self, lexeme: Any) -> list[Token]:
        name = _read_column_name(lexeme, self.dialect)
        index = self.column_indices.get(name, self.column_indices.get(_get_caseless_key(name)))
        if index is not None:
            return [(VARIABLE, index)]
        if formula := self.dialect.expand_derived_input(name):
            converter = _SyntaxTreeConverter(formula, self.names, self.column_indices, NATIVE)
            try:
                return list(
                    converter.convert_body(parse_syntax_tree(formula).children[0])[1][0].iterate_tokens()
                )
            except SkerryError as error:
                raise type(error)(f"{name} is {formula}: {str(error).partition(' at position')[0]}") from None
        hint = "it needs the dialect qlib" if name[:1] == "$" else suggest_name(name[:60], self.names)
        raise UnknownColumnError(f"unknown column {name[:60]!r} ({hint})")


def _read_column_name(lexeme: Any, dialect: Dialect) -> str:
    text, prefix = str(lexeme), dialect.column_prefix
    if lexeme.type == "QUOTED":
        return str(json.loads(text)) if text[0] == '"' else text[1:-1]
    return text[len(prefix) :] if text.lower().startswith(prefix) else text


def list_column_names(text: str, dialect: Dialect) -> list[str]:
    """Return the names that `text` reads as columns, or none if it is invalid. It needs no table."""
    try:
        lexemes = (node.children[0] for node in parse_syntax_tree(text).find_data("column"))
        return list(dict.fromkeys(_read_column_name(lexeme, dialect) for lexeme in lexemes))
    except ValueError:
        return []


def _read_number(node: Any) -> float:
    """Return the value of a literal with optional signs and brackets, or NaN if `node` is anything else."""
    sign = 1
    while node.data in ("negation", "group"):
        sign, node = -sign if node.data == "negation" else sign, node.children[-1]
    if node.data != "number":
        return math.nan
    if math.isinf(value := float(node.children[0])):
        raise ValueError("too large a number")
    return sign * value


def _get_caseless_key(name: str) -> str:
    return f"\0{name.casefold()}"


def index_columns(names: Sequence[str], ignores_case: bool) -> dict[str, int]:
    """Map each of `names` to its index. If `ignores_case`, names that are unique up to case match in any."""
    indices = {name: index for index, name in enumerate(names)}
    if ignores_case:
        counts = Counter(map(_get_caseless_key, names))
        indices |= {
            key: index for name, index in indices.items() if counts[key := _get_caseless_key(name)] == 1
        }
    return indices


def parse_text(text: str, names: Sequence[str], dialect: Dialect = NATIVE) -> Wff | list[Assignment]:
    """Parse a statement or assignments over the columns `names`. A bare expression means `regress` on it.

    `xN` is the Nth feature, unless a column has that name.
    """
    feature_indices = (index for index, name in enumerate(names) if name != XTIME)
    column_indices = {f"x{number}": index for number, index in enumerate(feature_indices, 1)}
    column_indices |= index_columns(names, ignores_case=dialect is not NATIVE)
    converter, trees = (
        _SyntaxTreeConverter(text, names, column_indices, dialect),
        parse_syntax_tree(text).children,
    )
    if trees[0].data == "line":
        return converter.convert_assignments(trees)
    grammar, terms = converter.convert_body(trees[0])
    return Wff(grammar or "reg", terms)


def parse_factor(
    text: str, names: Sequence[str], column_indices: dict[str, int], dialect: Dialect
) -> Expression:
    """Parse one bare expression. `column_indices` is `index_columns` of `names`, which formulas share."""
    body = parse_syntax_tree(text).children[0]
    if body.data != "bare":
        raise make_syntax_error(text, 0, "a factor is one expression, not a statement or an assignment,")
    return _SyntaxTreeConverter(text, names, column_indices, dialect).convert_term(body.children[0])
